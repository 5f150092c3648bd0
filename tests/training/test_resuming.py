import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from draw_scenes import write_scenes
from samples import ROOT, SMALL_CFG, write

from bindweed_cli import load
from bindweed_cli.training import run

pytestmark = pytest.mark.slow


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
    call = (*small, "--valid", drawn[2], "--steps", 110, *more)
    bindweed(*call, "--out", "whole")
    with killed_at(105):
        bindweed(*call, "--out", "parts", status=1)
    resumed = ("train", drawn[1], "--out", "parts", "--resume")
    assert "step 100" not in bindweed(*resumed).stderr
    assert_same_tensors("whole", "parts")
    assert "finished" in bindweed(*resumed).stderr


def test_a_run_resumes_with_the_same_photos_held_out_though_the_set_has_moved(bindweed, drawn, killed_at, monkeypatch):
    monkeypatch.setattr(run, "_CHECKPOINT_SECONDS", 0)
    call = ("train", shutil.copytree(drawn[0], "set"), "--size", 64, "--steps", 4)
    whole = bindweed.json(*call, "--out", "whole")
    with killed_at(2):
        bindweed(*call, "--out", "parts", status=1)
    assert facts("parts")["step"] >= 1
    parts = bindweed.json("train", shutil.move("set", "moved"), "--out", "parts", "--resume")
    assert parts["accuracy"] == whole["accuracy"] is not None
    assert_same_tensors("whole", "parts")


@pytest.mark.parametrize("more", [(), ("--resume",)])
def test_a_full_disk_at_the_first_checkpoint_locks_nobody_out(bindweed, small, more):
    resource = pytest.importorskip("resource")
    call, limits = (*small, "--steps", 1, "--out", "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # the model's files fit, and the checkpoint does not
    try:
        assert "Cannot write" in bindweed.error(*call)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert bindweed.json(*call, *more)["step"] == 1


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
        (("--arch", "tiny"), "with another --arch: swift"),
        (("--size", 96), "with another --size: 64x64"),
        (("--no-synth",), "with another --synth"),
        (("--seed", 1), "with another --seed: 0"),
        (("--recipe", "paper"), "with another --recipe: quick"),
        (("--crop", "weed"), "with another --crop"),
        (("--mm-per-pixel", 2), "with another --mm-per-pixel"),
        (("--class-map", "weed=dock"), "with another --class-map"),
        (("--valid", drawn[0]), "with other photos"),
        (("--borrow", drawn[0]), "with other photos"),
    ):
        assert f"began {named}" in bindweed.error(*call, *flags)
    bindweed(*call, "--arch", "swift", "--size", 64, "--synth", "--seed", 0, "--steps", 2)
    assert facts("run")["step"] == 2


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_checkpoint_resumes(bindweed, version):
    """The stored runs took 40 steps of SMALL_CFG on these scenes. The second had --unlabelled and --mm-per-pixel 2."""
    shutil.copytree(ROOT / f"tests/stored/checkpoint-{version}", "run")
    stored, weights = facts("run"), np.load("run/checkpoint.npz")["module/4"]
    call = ("train", write_scenes(Path("set"), 3 * version + 1, 96, 64, seed=7), "--out", "run", "--resume")
    assert "finished" in bindweed(*call).stderr
    bindweed(*call, "--steps", 41)
    assert (stored["version"], facts("run")["version"], facts("run")["step"]) == (version, 3, 41)
    assert facts("run")["progress"]["log"][:-1] == stored["progress"]["log"]
    assert 0 < np.abs(np.load("run/checkpoint.npz")["module/4"] - weights).max() < 0.001
    record = load("run").record
    assert (record.names, record.mm_per_pixel) == (("sugar_beet", "weed"), {1: None, 2: 2}[version])
