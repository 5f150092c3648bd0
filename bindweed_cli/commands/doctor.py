"""What is installed, what really works, and what is in conflict. It imports no library until asked."""

import pkgutil
import platform
import sys
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import get_args

import click

import bindweed_cli
from bindweed_cli import __version__
from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.commands.main import COMMANDS, EXTRAS
from bindweed_cli.commands.options import as_json
from bindweed_cli.core.errors import BindweedError

# Each module, with the packages that can provide it.
_MODULES = {
    "numpy": ("numpy",),
    "cv2": ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime", "onnxruntime-directml", "onnxruntime-openvino"),
    "onnx": ("onnx",),
    "PIL": ("pillow",),
    "simplejpeg": ("simplejpeg",),
    "sklearn": ("scikit-learn",),
    "matplotlib": ("matplotlib",),
    "jinja2": ("Jinja2",),
    "openpyxl": ("openpyxl",),
    "msgspec": ("msgspec",),
    "yaml": ("PyYAML",),
    "defusedxml": ("defusedxml",),
    "torch": ("torch",),
}
_OPTIONAL = ("torch",)


@click.command("doctor")
@as_json
def command(as_json: bool) -> None:
    """Load every command, and show versions, working devices and conflicts. Exits with 1 on a problem.

    \b
    Example:
      bindweed doctor
    """
    versions, problems = _versions_and_problems()
    versions = {"bindweed": __version__, "python": platform.python_version(), "system": platform.platform(), **versions}
    can_run = all(versions[module] for module in ("numpy", "cv2", "onnxruntime", "PIL", "simplejpeg"))
    devices = working_devices() if can_run else {}
    absent_extras = sorted({extra for module, extra in EXTRAS.items() if not find_spec(module)})
    problems += _unloadable_code() if can_run else []
    problems += filter(None, [devices.get("cpu")])
    if as_json:
        print_json(
            {
                "versions": versions,
                "devices": {name: {"works": not why, "reason": why} for name, why in devices.items()},
                "absent_extras": absent_extras,
                "problems": problems,
            }
        )
    else:
        print_table(
            ("package", "version"),
            [(name, version or "not available") for name, version in versions.items()],
            text_columns=2,
        )
        click.echo()
        print_table(("device", "state"), [(name, why or "works") for name, why in devices.items()], text_columns=2)
        if absent_extras:
            click.echo(f"\nThese extras are not installed: {', '.join(absent_extras)}. See docs/install.md.")
        click.echo("\n" + ("\n".join(f"Problem: {problem}" for problem in problems) or "No problems."))
    if problems:
        sys.exit(1)


def _versions_and_problems() -> tuple[dict[str, str | None], list[str]]:
    versions: dict[str, str | None] = {}
    problems = []
    for module, packages in _MODULES.items():
        installed = [package for package in packages if _is_installed(package)]
        if len(installed) > 1:
            problems.append(
                f"{' and '.join(installed)} overwrite each other's files. "
                f"Run: pip uninstall -y {' '.join(installed)}, then: pip install {installed[0]}"
            )
        try:
            versions[module] = str(import_module(module).__version__)
        except Exception as error:  # a broken binary package can raise anything
            versions[module] = None
            if installed or module not in _OPTIONAL:
                removal = f"pip uninstall -y {' '.join(installed)}, then: " if installed else ""
                problems.append(f"{module} does not load ({error}). Run: {removal}pip install {packages[0]}")
    return versions, problems


def _unloadable_code() -> list[str]:
    """Import every command, and all the code behind it. Return the problems; a missing extra is none."""
    problems = set()
    found = pkgutil.walk_packages(bindweed_cli.__path__, "bindweed_cli.", onerror=lambda name: None)
    modules = [module.name for module in found]
    for name in {*modules, *(f"bindweed_cli.commands.{command}" for command in COMMANDS)} - {"bindweed_cli.__main__"}:
        try:
            import_module(name)
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name in EXTRAS):
                problems.add(f"A part of bindweed does not load ({error}). Install bindweed again.")
    return sorted(problems)


def working_devices() -> dict[str, str | None]:
    """Run the bundled model on each device. Return None for one that works, and otherwise why not."""
    import numpy as np

    from bindweed_cli.detect.detector import load
    from bindweed_cli.model.session import Device

    devices: dict[str, str | None] = {}
    for device in get_args(Device)[1:]:
        try:
            load(device=device)(np.zeros((64, 64, 3), np.uint8))
            devices[device] = None
        except BindweedError as error:
            devices[device] = str(error)
    return devices


def _is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))
