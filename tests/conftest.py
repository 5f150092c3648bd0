import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from draw_scenes import write_scenes
from hypothesis import HealthCheck, settings

from bindweed_cli.commands.main import main

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"  # httpcore2 overflows on a timeout of years, which some machines set
ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        assert not os.environ.get("CI"), "CI must have ../shared"
        pytest.skip("needs the reference photos and Darknet recordings in ../shared")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Twelve drawn, labelled scenes. Tests must not change them."""
    return write_scenes(tmp_path_factory.mktemp("drawn") / "scenes", 12, 288, 192, seed=5)


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Small drawn sets to train, validate and test on."""
    folder = tmp_path_factory.mktemp("sets")
    return [
        write_scenes(folder / name, count, 128, 128, seed)
        for seed, (name, count) in enumerate((("a", 40), ("b", 8), ("c", 12)))
    ]


@pytest.fixture
def killed_at(monkeypatch):
    """Give a context in which training is interrupted once it has taken a number of steps."""
    from bindweed_cli.training.trainer import Trainer  # other tests run without torch

    learn = Trainer.learn

    @contextmanager
    def context(step):
        def dies(trainer, *arguments):
            if trainer.step == step:
                raise KeyboardInterrupt
            return learn(trainer, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "learn", dies)
            yield

    return context


class Bindweed:
    """Calls the command line in this process."""

    def __call__(self, *arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, [str(one) for one in arguments], input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def error(self, *arguments):
        """Return the message of a call that must fail on its input."""
        last = self(*arguments, status=1).stderr.splitlines()[-1]
        assert last.startswith("Error: ")
        return last


@pytest.fixture(scope="session")
def bindweed():
    return Bindweed()
