import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from draw_scenes import write_scenes
from samples import ROOT, SMALL_CFG, write

from bindweed_cli import load


def facts(folder):
    return json.loads(str(np.load(f"{folder}/checkpoint.npz")["facts"]))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same_tensors(first, second):
    one, other = (np.load(f"{folder}/checkpoint.npz") for folder in (first, second))
    assert all((one[key] == other[key]).all() for key in one if key != "facts")


@pytest.fixture
def small(drawn):
    return "train", drawn[1], "--model", write("small.cfg", SMALL_CFG)


@pytest.mark.parametrize("more", [("--no-synth",), ("--borrow", "lent", "--seed", 3)])
def test_a_killed_run_resumes_to_the_same_weights_with_its_own_settings(bindweed, drawn, small, killed_at, more):
    shutil.copytree(drawn[0], "lent")
    call = (*small, "--valid", drawn[2], "--steps", 60, *more)
    bindweed(*call, "--out", "whole")
    with killed_at(55):
        bindweed(*call, "--out", "parts", status=1)
    resumed = ("train", drawn[1], "--out", "parts", "--resume")
    assert "step 50" not in bindweed(*resumed).stderr
    assert_same_tensors("whole", "parts")
    assert "finished" in bindweed(*resumed).stderr


def test_a_run_resumes_after_it_took_on_the_other_photos_though_the_set_has_moved(bindweed, drawn, killed_at):
    shutil.copytree(drawn[0], "set")
    for labels in Path("set").glob("drawn_[23]?.txt"):
        labels.unlink()
    call = ("train", "set", "--unlabelled", "--size", 128, "--steps", 16)
    bindweed(*call, "--out", "whole")
    with killed_at(12):
        bindweed(*call, "--out", "parts", status=1)
    assert facts("parts")["progress"]["drafts"]
    bindweed("train", shutil.move("set", "moved"), "--out", "parts", "--resume")
    assert_same_tensors("whole", "parts")


def test_an_earlier_run_is_never_replaced(bindweed, drawn, small):
    call = (*small, "--valid", drawn[2], "--steps", 1, "--out", "run")
    bindweed(*call)
    before = contents("run")
    assert "--resume" in bindweed.error(*call)
    assert contents("run") == before
    Path("run/checkpoint.npz").unlink()
    for flags in ((), ("--resume",)):
        assert "holds a trained model" in bindweed.error(*call, *flags)
    assert Path("run/best.weights").read_bytes() == before["best.weights"]


def test_a_resume_that_contradicts_its_run_is_refused(bindweed, drawn):
    call = ("train", drawn[1], "--out", "run", "--resume")
    bindweed(*call, "--valid", drawn[2], "--size", 64, "--steps", 1)
    for flags, named in (
        (("--arch", "tiny"), "with --arch swift"),
        (("--size", 96), "with --size 64x64"),
        (("--no-synth",), "with --synth"),
        (("--seed", 1), "with --seed 0"),
        (("--recipe", "paper"), "with --recipe quick"),
        (("--mm-per-pixel", 2), "without --mm-per-pixel"),
        (("--class-map", "weed=dock"), "without --class-map"),
        (("--valid", drawn[0]), "with other photos"),
        (("--borrow", drawn[0]), "with other photos"),
    ):
        assert f"began {named}" in bindweed.error(*call, *flags)
    bindweed(*call, "--arch", "swift", "--size", 64, "--synth", "--seed", 0, "--steps", 2)
    assert facts("run")["step"] == 2


def test_a_checkpoint_of_format_1_resumes(bindweed):
    """The stored run took 40 steps of SMALL_CFG on these scenes."""
    shutil.copytree(ROOT / "tests/stored/checkpoint-1", "run")
    stored, weights = facts("run"), np.load("run/checkpoint.npz")["module/4"]
    call = ("train", write_scenes(Path("set"), 4, 96, 64, seed=7), "--valid", "set", "--out", "run", "--resume")
    assert "finished" in bindweed(*call).stderr
    bindweed(*call, "--steps", 41)
    assert (stored["version"], facts("run")["version"], facts("run")["step"]) == (1, 2, 41)
    assert facts("run")["progress"]["log"][:-1] == stored["progress"]["log"]
    assert 0 < np.abs(np.load("run/checkpoint.npz")["module/4"] - weights).max() < 0.001
    assert load("run").names == ("sugar_beet", "weed")
