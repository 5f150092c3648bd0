"""Files that earlier releases wrote: models with seeded weights, their best boxes on a drawn scene, and a ledger."""

import json
import shutil
from pathlib import Path

import pytest
from samples import ROOT, assert_same_rows, table

from bindweed_cli import load, read_photo
from bindweed_cli.darknet.network import read_network
from bindweed_cli.model.record import Record

MODELS = ROOT / "tests/stored/model-records"


@pytest.mark.parametrize(
    ("file", "facts"),
    [
        ("1-ours.onnx", ("bindweed", 0.2, 1.5, 1)),
        ("1-darknet.onnx", ("darknet", 0.25, None, 1)),
        ("3-ours.onnx", ("bindweed", 0.3, 1.1, 1)),
        ("2-twostage.onnx", ("twostage", 0.1, 2, 3)),
    ],
)
def test_an_old_export_opens_whole_and_finds_its_boxes(file, facts):
    detector = load(MODELS / file)
    record = detector.record
    assert (record.family, record.threshold, record.mm_per_pixel, record.wiener) == facts
    assert record.names == ("beet", "weed")
    assert Record.from_json(record.to_json(), file) == record
    expected = json.loads((MODELS / "best-boxes.json").read_text())[file]
    assert_same_rows(table(detector(read_photo(MODELS / "scene.png")))[:3], expected, 1e-3)


def test_an_old_cfgs_comment_gives_its_exports_record():
    assert Record.of(read_network(MODELS / "ours.cfg"), ("beet", "weed")) == load(MODELS / "1-ours.onnx").record


def test_a_cfg_of_format_3_finds_what_its_export_found():
    detector = load(MODELS / "3-ours.cfg", MODELS / "3-ours.weights")
    assert detector.record == load(MODELS / "3-ours.onnx").record
    assert (detector.record.crops, detector.record.weeds, detector.record.accuracy) == (None, [1], None)
    expected = json.loads((MODELS / "best-boxes.json").read_text())["3-ours.onnx"]
    assert_same_rows(table(detector(read_photo(MODELS / "scene.png")))[:3], expected, 1e-3)


def test_an_old_ledger_tells_its_results_from_the_users_edits(bindweed):
    for folder in ("kept", "edited"):
        shutil.copytree(ROOT / "tests/stored/ledger-1", folder)
    Path("edited/scene.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    call = ("detect", MODELS / "scene.png", "--model", MODELS / "1-ours.onnx", "--out")
    assert "replaces 2 files" in bindweed(*call, "kept").stderr
    assert "not this command's earlier output" in bindweed.error(*call, "edited")
