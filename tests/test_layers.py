import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "bindweed_cli"
LAYERS = [
    "core", "imaging", "darknet", "twostage", "model", "datasets", "synth", "scoring", "detect", "tracking",
    "reports", "evaluation", "training", "compat", "labelling", "field", "counting", "spray", "commands",
]  # fmt: skip


def imported_by(layer):
    """Yield (file, dotted name) for every import, those inside functions and for type checking too."""
    for path in sorted((PACKAGE / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__", "DEFAULT_MODEL"}
    ours = [(path, name) for path, name in imported_by(layer) if name.startswith("bindweed_cli.")]
    assert ours
    assert [(path, name) for path, name in ours if name.split(".")[1] not in allowed] == []


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_only_commands_know_click(layer):
    assert [path for path, name in imported_by(layer) if name.split(".")[0] == "click"] == []
