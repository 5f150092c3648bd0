import csv
import json
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from samples import assert_same_rows, photo, process, table, without, write
from sklearn.metrics import matthews_corrcoef, recall_score

from bindweed_cli import TiledDetector, load, read_photo
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.training import run
from bindweed_cli.training.recipes.twostage import elm_stage

pytestmark = pytest.mark.slow
OFFLINE = ("--backbone", "paper", "--size", 128)


@pytest.fixture(scope="module")
def trained(bindweed, drawn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twostage")
    call = ("twostage", "train", drawn[0], "--valid", drawn[1], *OFFLINE, "--wiener", 3, "--mm-per-pixel", 2)
    return folder, bindweed.json(*call, "--steps", 250, "--out", folder)


def test_it_learns_and_map_agrees_with_its_summary(bindweed, drawn, trained):
    model, summary = trained
    assert bindweed.json("map", "--gt", drawn[2], "--model", model)["map"] > 0.6
    assert bindweed.json("map", "--gt", drawn[1], "--model", model)["map"] == pytest.approx(summary["map"], abs=1e-3)
    detector = load(model)
    assert (detector.record.threshold, detector.record.wiener) == (summary["threshold"], 3)
    assert json.loads(detector.metadata["elm"])["units"] == summary["elm"]["units"]
    assert "2 classes" in bindweed("info", model).stdout


def test_score_classifies_every_labelled_box_without_torch(drawn, trained):
    call = ("twostage", "score", drawn[2], "--model", trained[0], "--json")
    result = json.loads(process(*call, before=without("torch", "torchvision", "sklearn")).stdout)
    truth, predicted = ([box[key] for box in result["boxes"]] for key in ("truth", "predicted"))
    assert truth == Reader().load([drawn[2]]).labels.classes.tolist()
    assert result["mcc"] == pytest.approx(matthews_corrcoef(truth, predicted))
    assert result["sensitivity"] == pytest.approx(recall_score(truth, predicted))
    assert result["mcc"] > 0.6  # a constant answer scores 0, and one box in these few moves it by 0.04


def test_weed_is_positive_whatever_its_number(bindweed, drawn, trained):
    swapped = shutil.copytree(drawn[2], "swapped")
    for labels in Path(swapped).glob("drawn_*.txt"):
        labels.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in labels.read_text().splitlines()))
    call = ("twostage", "score", "--model", trained[0])
    plain = bindweed.json(*call, drawn[2])
    turned = bindweed.json(*call, swapped, "--names", write("turned.names", "weed\nsugar_beet\n"))
    assert {**turned, "boxes": None} == {**plain, "boxes": None}
    assert bindweed.json(*call, drawn[2], "--weed", "sugar_beet")["specificity"] == plain["sensitivity"]
    assert "Positive: weed" in bindweed(*call, drawn[2]).stdout


def test_it_detects_without_torch_or_onnx(drawn, trained):
    call = ("detect", drawn[2] / "drawn_0.jpg", "--model", trained[0], "--json")
    (found,) = json.loads(process(*call, before=without("torch", "torchvision", "onnx", "sklearn")).stdout)
    assert len(found["objects"]) == len(load(trained[0])(read_photo(call[1]))) > 0


def test_batches_and_a_clusters_copy_give_the_same_boxes(drawn, trained):
    detector, images = load(trained[0]), [read_photo(drawn[2] / f"drawn_{index}.jpg") for index in range(3)]
    for image, boxes in zip(images, pickle.loads(pickle.dumps(detector)).batch(images), strict=True):
        assert_same_rows(table(boxes), table(detector(image)), 1e-5)


def test_the_field_commands_take_it(bindweed, drawn, trained):
    images = [read_photo(drawn[2] / f"drawn_{index}.jpg") for index in range(12)]
    detector, strip = load(trained[0]), np.hstack(images * 2)
    plants = len(TiledDetector(detector, 128)(strip))
    assert plants > 24
    assert plants == pytest.approx(2 * sum(len(detector(image)) for image in images), rel=0.25)
    place = "EPSG:32631", Affine(0.002, 0, 612345, 0, -0.002, 5654321)
    with rasterio.open("field.tif", "w", "GTiff", *strip.shape[1::-1], 3, *place, "uint8") as file:
        file.write(strip[..., ::-1].transpose(2, 0, 1))
    counts = bindweed.json("survey", "field.tif", "--model", trained[0], "--out", "survey")["counts"]
    assert sum(counts.values()) == pytest.approx(plants, rel=0.1)

    video = cv2.VideoWriter("pass.avi", cv2.VideoWriter.fourcc(*"MJPG"), 20, (128, 128))
    for top in range(600, 0, -6):
        video.write(np.vstack(images)[top : top + 128])
    video.release()
    events = bindweed("spray", "pass.avi", "--model", trained[0], "--nozzles", 4, "--width", 0.5, "--offset", 0.4)
    assert sum(json.loads(line)["event"] == "open" for line in events.stdout.splitlines()) >= 3
    bindweed("count", drawn[2], "--model", trained[0], "--out", "counts.csv")
    rows = list(csv.DictReader(Path("counts.csv").read_text(encoding="utf-8-sig").splitlines()))
    counted = sum(int(row[f"{name}_count"]) for row in rows for name in detector.names)
    assert counted == pytest.approx(len(Reader().load([drawn[2]]).labels), rel=0.3)


def test_a_killed_run_is_usable_and_resumes_to_the_same_model(bindweed, drawn, killed_at, monkeypatch):
    monkeypatch.setattr(run, "_LEAST_STEPS_BETWEEN", 4)
    monkeypatch.setattr(run, "_STEPS_PER_VALID_PHOTO", 0)
    call = ("twostage", "train", drawn[1], "--valid", drawn[2], *OFFLINE, "--steps", 10, "--out")
    bindweed(*call, "whole")
    with killed_at(6):
        bindweed(*call, "parts", status=1)
    assert "no ELM" in bindweed("twostage", "score", drawn[2], "--model", "parts").stderr
    assert "step 4" not in bindweed(*call, "parts", "--resume").stderr
    assert Path("parts/best.onnx").read_bytes() == Path("whole/best.onnx").read_bytes()
    assert "finished" in bindweed(*call, "parts", "--resume").stderr
    assert Path("parts/best.onnx").read_bytes() == Path("whole/best.onnx").read_bytes()


def test_one_box_of_one_class_is_enough_to_run(bindweed):
    photo("set/a.jpg", (64, 64), "0 .5 .5 .3 .3")
    write("set/a.names", "dock\n")
    bindweed("twostage", "train", "set", "--valid", "set", *OFFLINE, "--steps", 1, "--out", "run")
    assert "--crop" in bindweed.error("twostage", "score", "set", "--model", "run")
    assert bindweed.json("twostage", "score", "set", "--model", "run", "--crop", "dock")["specificity"] == 1
    result = bindweed.json("twostage", "score", "set", "--model", "run", "--weed", "dock")
    assert (result["sensitivity"], result["specificity"], result["mcc"]) == (1, None, 0)


def test_a_large_set_gives_the_elm_a_share_with_its_rare_classes(monkeypatch):
    for index in range(100):
        photo(f"set/{index}.jpg", (8, 8), f"{int(index >= 4)} .5 .5 .3 .3\n" * 2)
    monkeypatch.setattr(elm_stage, "_MOST_BOXES", 50)
    assert elm_stage._affordable(Reader().load(["set"]), np.random.default_rng(0)).class_counts.tolist() == [8, 42]


def test_mistakes_are_named_and_nothing_is_lost(bindweed, drawn, trained):
    for model in ("beet", write("a.cfg")):
        assert "not a two-stage model" in bindweed.error("twostage", "score", drawn[2], "--model", model)
    assert "not an ONNX model" in bindweed.error("twostage", "score", drawn[2], "--model", write("a.onnx", "text"))
    assert "two-stage" in bindweed.error("export", trained[0], "-o", "b.onnx")
    photo("bare/a.jpg", label="")
    write("bare/a.names", "sugar_beet\nweed\n")
    assert "no boxes" in bindweed.error("twostage", "score", "bare", "--model", trained[0])
    write("mine/best.onnx", "mine")
    assert "Move it" in bindweed.error("twostage", "train", drawn[0], "--out", "mine")
    assert "Move it" in bindweed.error("train", drawn[0], "--out", trained[0], "--resume")
    assert Path("mine/best.onnx").read_text() == "mine"
