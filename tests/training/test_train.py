import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from samples import ROOT, SMALL_CFG, photo, process, write

from bindweed_cli import load
from bindweed_cli.darknet.architectures import write_cfg
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.training.recipes.quick import recipe as quick_recipe
from bindweed_cli.training.recipes.yolo import starting_weights
from bindweed_cli.training.settings import Settings

pytestmark = pytest.mark.slow


def test_a_network_learns_from_scratch_and_its_export_finds_unseen_plants(bindweed, drawn):
    train, valid, test = drawn
    summary = bindweed.json("train", train, "--valid", valid, "--out", "run", "--init", "none", "--steps", 300)
    bindweed("export", "run/best.cfg", "-o", "again.onnx")
    bindweed("detect", test, "--model", "again.onnx", "--thresh", 0.005)
    assert bindweed.json("map", "--gt", test, "--pred", "predictions")["map"] > 0.6
    assert bindweed.json("map", "--gt", valid, "--model", "run/best.onnx")["map"] == pytest.approx(
        summary["map"], abs=1e-3
    )
    assert load("run").record.threshold == load("run/best.cfg").record.threshold == summary["threshold"]
    log = {int(row["step"]): row["valid_map50"] for row in csv.DictReader(Path("run/log.csv").read_text().splitlines())}
    assert [step for step, score in log.items() if score] == [100, 200, 300]
    assert (summary["step"], summary["map"]) == (300, pytest.approx(float(log[300]), abs=1e-5))
    assert cv2.imread("run/training.png").shape[1] > 1000


def test_a_proposed_model_trained_here_gives_the_same_detections_in_darknet(bindweed, drawn):
    if not shutil.which("darknet"):
        pytest.skip("needs Debian's darknet package")
    train, valid, test = drawn
    bindweed("train", train, "--valid", valid, "--out", "run", "--arch", "proposed", "--size", 128, "--steps", 100)
    # Debian's build reads its font from the working folder, and writes its picture there.
    shutil.copytree("/usr/share/darknet/data/labels", "data/labels")
    write("obj.data", "classes=2\nnames=run/best.names\n")
    compared = 0
    for index in range(3):
        cv2.imwrite("a.png", cv2.imread(str(test / f"drawn_{index}.jpg")))
        call = ["darknet", "detector", "test", "obj.data", "run/best.cfg", "run/best.weights", "a.png"]
        call += ["-thresh", "0.1", "-out", "picture"]  # without -out, it opens a window
        theirs = re.findall(
            r"^(\w+): (\d+)%", subprocess.run(call, capture_output=True, text=True, check=True).stdout, re.M
        )
        bindweed(*call[1:-1], "ours.json")
        ours = json.loads(Path("ours.json").read_text())[0]["objects"]
        exported = bindweed.json("detect", "a.png", "--model", "run/best.onnx", "--thresh", 0.1)[0]["objects"]
        assert exported
        for one in exported:  # it keeps one class of each plant, where Darknet keeps all
            assert min(abs(100 * one["confidence"] - int(said)) for name, said in theirs if name == one["name"]) <= 1
        # It prints whole percents, and the 2018 build adds batch norm's epsilon outside the root.
        for name in ("sugar_beet", "weed"):
            expected = sorted(int(percent) for found, percent in theirs if found == name)
            assert sorted(100 * one["confidence"] for one in ours if one["name"] == name) == pytest.approx(
                expected, abs=1
            )
        compared += len(ours)
    assert compared >= 3


def test_a_loss_that_turns_nan_keeps_the_best_weights(bindweed, drawn, monkeypatch):
    loss, steps = quick_recipe.detection_loss, iter(range(999))
    monkeypatch.setattr(
        quick_recipe, "detection_loss", lambda *given: loss(*given) * (torch.nan if next(steps) == 210 else 1)
    )
    assert "diverged at step 106" in bindweed.error(
        "train", drawn[0], "--valid", drawn[1], "--model", write("a.cfg", SMALL_CFG), "--steps", 120, "--out", "run"
    )
    assert load("run/best.cfg").names == ("sugar_beet", "weed")


@pytest.mark.parametrize(("photos", "said"), [(3, "too few photos"), (8, "(a 90% range)")])
def test_a_score_says_what_it_rests_on(bindweed, drawn, scenes, photos, said):
    valid = write("valid.txt", "".join(f"{drawn[1]}/drawn_{index}.jpg\n" for index in range(photos)))
    call = ("train", scenes, "--valid", valid, "--names", scenes / "obj.names", "--size", 128, "--steps", 1)
    assert re.search(f"on {photos} photos.*{re.escape(said)}", bindweed(*call, "--out", "run").stdout)
    accuracy = load("run/best.cfg").record.accuracy
    assert (accuracy, accuracy.photos) == (load("run").record.accuracy, photos)
    detector, labels = load("run"), Reader().load([valid])
    found = [np.bincount(detector(cv2.imread(one.path)).classes, minlength=2) for one in labels.photos]
    assert accuracy.count_bias == pytest.approx(np.mean(found, axis=0) - labels.class_counts / photos, abs=1e-3)


def test_minutes_end_a_run(bindweed, scenes):
    assert bindweed.json("train", scenes, "--out", "run", "--minutes", 0.01, "--size", 96)["seconds"] >= 0.6
    assert load("run").record.size == (96, 96)


def test_the_bundled_model_starts_any_class_count(bindweed, scenes):
    write("three.names", "beet\nbindweed\nthistle\n")
    bindweed("train", scenes, "--out", "run", "--names", "three.names", "--steps", 1, "--size", 96)
    ours, bundled = (
        read_weights(stem.with_suffix(".weights"), read_network(stem.with_suffix(".cfg")))
        for stem in (Path("run/best"), ROOT / "weights/beet")
    )
    np.testing.assert_allclose(ours.convolutions[3].kernel, bundled.convolutions[3].kernel, atol=0.01)
    assert load("run").names == ("beet", "bindweed", "thistle")


def test_a_start_keeps_its_heads_and_gives_each_class_its_namesakes_weights():
    network = read_network(ROOT / "weights/beet.cfg")
    three = parse_network(write_cfg("swift", 3, (64, 64)))
    ours = starting_weights(Settings(()), three, ("weed", "maize", "sugar_beet")).convolutions
    theirs = read_weights(ROOT / "weights/beet.weights", network).convolutions
    for index in (*(head.sources[0] for head in network.heads.values()), network.mask_layer):
        slots = 1 if index == network.mask_layer else 3
        new, old = (one[index].bias.reshape(slots, -1) for one in (ours, theirs))
        beet, weed = old[:, -2:].T
        np.testing.assert_allclose(new, np.column_stack([old[:, :-2], weed, (beet + weed) / 2, beet]), atol=1e-6)


def test_the_papers_recipe_runs(bindweed, drawn):
    bindweed(
        "train",
        drawn[0],
        "--valid",
        drawn[1],
        "--model",
        write("a.cfg", SMALL_CFG),
        "--recipe",
        "paper",
        "--steps",
        3,
        "--out",
        "run",
    )
    assert read_weights("run/best.weights", read_network("a.cfg")).seen == 3 * 64


@pytest.mark.parametrize(("side", "expected"), [(0.02, 1216), (0.05, 480), (0.4, 320)])
def test_the_working_size_follows_the_boxes(bindweed, side, expected):
    photo("set/a.jpg", (1500, 1000), f"0 .5 .5 {side} {side}")
    bindweed("train", "set", "--valid", "set", "--out", "run", "--steps", 1)
    assert load("run").record.size == (expected, expected)


def test_bad_input_leaves_no_output(bindweed, scenes):
    bindweed("detect", scenes)
    assert "boxes drawn on it" in bindweed.error("train", "predictions", "--valid", scenes, "--out", "run")
    assert "classes=3" in bindweed.error(
        "train", scenes, "--model", write("a.cfg", bindweed("cfg", "--classes", 3).stdout), "--out", "run"
    )
    assert "cut short" in bindweed.error("train", scenes, "--init", write("half.weights", bytes(1000)), "--out", "run")
    assert not Path("run").exists()


def test_a_whole_process_ends_with_its_own_words(scenes):
    result = process("train", scenes, "--out", "run", "--size", 64, "--steps", 1)
    assert result.stderr.splitlines()[-1].startswith("Try it: ")
