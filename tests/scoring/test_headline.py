"""A score says what it rests on."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from samples import blob_model, photo, stamped, write

from bindweed_cli import load
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.pipeline import detect_dataset
from bindweed_cli.evaluation.evaluating import Rules, evaluate_model
from bindweed_cli.model.provenance import fingerprint


def said(bindweed, *call):
    """Return the score's line, having checked that the report has it too, and the JSON."""
    (line,) = (line for line in bindweed("map", *call, "--report", "out").stdout.splitlines() if "mAP50" in line)
    assert line in Path("out/report.html").read_text()
    return line, bindweed.json("map", *call)


@pytest.fixture
def labelled(scenes):
    for name in ("drawn_0.jpg", "drawn_0.txt", "drawn_1.jpg", "drawn_1.txt"):
        write(f"set/{name}", (scenes / name).read_bytes())
    write("set/obj.names", "beet\nweed\n")
    return "set"


@pytest.mark.parametrize("source", [("--model", "blobs.cfg"), ("--pred", "predictions")])
def test_the_cut_and_the_learned_photos_are_in_the_scores_line(bindweed, labelled, source):
    write("blobs.cfg", stamped(blob_model().read_text(), 0.4, trained_on=(fingerprint("set/drawn_1.jpg"),)))
    bindweed("detect", labelled, "--model", "blobs.cfg")
    line, document = said(bindweed, "--gt", labelled, *source)
    cut = 0.4 if "--pred" in source else 0.005
    assert f"above score {cut}. The model was trained on 1 of them" in line
    assert (document["min_score"], document["learned_photos"], document["training_split"]) == (cut, 1, False)


@pytest.mark.parametrize(
    ("spoiled", "why"),
    [(lambda pixels: pixels // 12, "is too dark"), (lambda pixels: cv2.GaussianBlur(pixels, None, 40), "shows only")],
)
def test_a_photo_that_detect_refuses_is_named_and_has_no_detections(bindweed, scenes, spoiled, why):
    shutil.copytree(scenes, "set")
    cv2.imwrite("set/drawn_1.jpg", spoiled(cv2.imread("set/drawn_1.jpg")))
    bindweed("detect", "set", "--thresh", 0.005, status=1)
    direct, saved = ("map", "--gt", "set", "--model", "beet-int8"), ("map", "--gt", "set", "--pred", "predictions")
    assert f"drawn_1.jpg {why}" in bindweed(*direct).stderr
    assert bindweed.json(*direct)["map"] == pytest.approx(bindweed.json(*saved)["map"], abs=1e-6)
    validated = detect_dataset(load(), Reader().load(["set"]), 0.005)
    assert 1 not in validated.photos and 0 in validated.photos
    assert "unusable photo" in [fault["kind"] for fault in bindweed.json("data", "check", "set")["faults"]]


def test_saved_predictions_take_no_tile(bindweed, labelled):
    assert "need --model" in bindweed("map", "--gt", labelled, "--pred", labelled, "--tile", 512, status=2).stderr


def test_a_networks_own_cut_is_told(labelled):
    detector = load(blob_model())
    detector.record = replace(detector.record, score_floor=0.25)
    assert "above score 0.25." in evaluate_model(detector, Reader().load([labelled]), {}, Rules()).headline


@pytest.mark.parametrize("index", ["train: set\n", "train: set\nval: set\n"])
def test_a_training_split_is_called_one(bindweed, labelled, index):
    write("data.yaml", index + "names: [beet, weed]\n"), write("pred/drawn_0.txt", "0 .5 .5 .1 .1 .3")
    document = bindweed.json("map", "--gt", "data.yaml", "--pred", "pred")
    assert (document["training_split"], document["learned_photos"], document["min_score"]) == (True, None, 0.3)
    assert "2 photos of a training split" in bindweed("map", "--gt", "data.yaml", "--pred", "pred").stdout


def test_detects_own_folder_is_never_guessed_at(bindweed):
    photo("gt/a.jpg", label="0 .2 .3 .2 .2")
    write("pred/a.txt", "0 .2 .3 .2 .2 1.02"), write("pred/predictions.names", "weed\n")
    assert bindweed.json("map", "--gt", "gt", "--pred", "pred")["map"] == 1
    write("pred/a.txt", "0 .9 .2 .3 .2 .2")  # another tool's order would fit better
    assert bindweed.json("map", "--gt", "gt", "--pred", "pred")["map"] == 0


def test_an_int8_models_own_results_score_as_the_model_does(bindweed, shared):
    folder = shutil.copytree(shared / "faults/score-above-one", "fault")
    bindweed("detect", f"{folder}/set", "--model", f"{folder}/int8.onnx")
    assert bindweed.json("map", "--gt", f"{folder}/set", "--pred", "predictions")["map"] == 1
