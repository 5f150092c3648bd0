import json
import os
import re
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from samples import SMALL_CFG, assert_same_rows, blob_model, json_table, write

from bindweed_cli.darknet.weights import Weights
from bindweed_cli.model import fitting

PHOTOS = "photos/dog.png\r\nphotos/person.png\nphotos/horses.png\nphotos/scream.png\n"


def model_files(shared, name):
    stem = shared / "darknet/models" / name / name
    return write("obj.data", f"names = {stem}.names\n"), f"{stem}.cfg", f"{stem}.weights"


def without_times(text):
    return re.sub(r"in [\d.]+ milli", "", text)


@pytest.mark.parametrize("name", ["mobilenetv2-yolov3-nano-voc", "yolo-fastest-1.1", "yoloface-500k-v2"])
@pytest.mark.parametrize("mode", ["resize", "letterbox"])
def test_test_prints_darknets_text_and_json(shared, bindweed, name, mode):
    shutil.copytree(shared / "darknet/photos", "photos")
    flags = ["-ext_output", "-dont_show", "-out", "result.json", *(["-letter_box"] if mode == "letterbox" else [])]
    printed = bindweed("detector", "test", *model_files(shared, name), *flags, stdin=PHOTOS).stdout
    recorded = shared / "darknet/real" / name
    assert without_times(printed) == without_times((recorded / f"{mode}.ext_output.txt").read_text())
    ours, theirs = Path("result.json").read_text(), (recorded / f"{mode}.out.json").read_text()
    for found, expected in zip(json.loads(ours), json.loads(theirs), strict=True):
        assert_same_rows(json_table(found), json_table(expected), 1e-4)
    layout = [re.sub(r'\d+|"name":"[^"]*"', "", text) for text in (ours, theirs)]
    assert layout[0] == layout[1]
    assert Path("predictions.jpg").exists()


def test_labels_are_saved_but_never_overwritten_and_json_is_escaped(shared, bindweed):
    shutil.copyfile(shared / "darknet/photos/dog.png", path := 'a\\"b.png')
    call = ("detector", "test", *model_files(shared, "yolo-fastest-1.1"), path, "-save_labels", "-out", "result.json")
    bindweed(*call), bindweed(*call)
    assert json.loads(Path("result.json").read_text())[0]["filename"] == path
    assert "2 0.7410 0.2235 0.3059 0.1828\n" in Path(path).with_suffix(".txt").read_text()
    labels = write(Path(path).with_suffix(".txt"), "mine")
    assert "never overwritten" in bindweed.error(*call)
    assert labels.read_text() == "mine"


@pytest.mark.parametrize(("iou", "points"), [("0.5", 0), ("0.5", 101), ("0.75", 11)])
@pytest.mark.slow
def test_map_prints_darknets_report(shared, bindweed, monkeypatch, iou, points):
    _, cfg, weights = model_files(shared, "mobilenetv2-yolov3-nano-voc")
    monkeypatch.chdir(shared / "darknet/map")
    printed = bindweed("detector", "map", "set.data", cfg, weights, "-iou_thresh", iou, "-points", points).stdout
    recorded = Path(f"stdout/map-resize-iou{iou}-points{points}.txt").read_text()
    # Darknet darkens the last row of four of these photos, which moves a few faint detections.
    number = r"\d+(?:\.\d+)?"
    assert re.sub(number, "#", printed) == re.sub(number, "#", recorded)
    ours, theirs = (list(map(float, re.findall(number, text))) for text in (printed, recorded))
    assert ours == pytest.approx(theirs, rel=0.015)


@pytest.mark.slow
def test_calc_anchors_writes_darknets_files_and_beats_its_runs(shared, bindweed):
    recorded = json.loads((shared / "darknet/map/anchors.json").read_text())
    for run in recorded["runs"]:
        sizes = ("-num_of_clusters", run["num_of_clusters"], "-width", run["width"], "-height", run["height"])
        printed = bindweed("detector", "calc_anchors", shared / "darknet/map/set.data", *sizes).stdout
        assert float(re.search(r" avg IoU = ([\d.]+) % ", printed)[1]) >= run["avg_iou_percent"]
        assert re.sub(r" *\d+", "#", Path("anchors.txt").read_text()) == re.sub(r" *\d+", "#", run["anchors_txt"])
    assert Path("counters_per_class.txt").read_text().split() == recorded["counters_per_class_txt"].split()
    assert " read labels from 30 images \n loaded \t image: 28 \t box: 154\n" in printed


def test_what_darknet_left_or_tolerated_does_not_stop_a_script(shared, bindweed):
    _, cfg, weights = model_files(shared, "yolo-fastest-1.1")
    (
        write("predictions.jpg", "Darknet's own"),
        write("few.names", "person\nbicycle\ndont_show car\n"),
        write("empty.json"),
    )
    call = ("detector", "test", write("obj.data", "names=few.names"), cfg, weights, shared / "darknet/photos/dog.png")
    result = bindweed(*call, "-thresh", ".4", "-i", 0, "-nogpu", "-out", "empty.json")
    assert result.stdout.splitlines()[3:] == ["class_15: 61%", "class_16: 66%", "bicycle: 47%"]
    assert Path("predictions.jpg").read_text() == "Darknet's own"
    assert "names 3 classes" in result.stderr


@pytest.fixture
def recorded_four(shared, monkeypatch):
    """The files that `valid` and `recall` were recorded on. Darknet's resize darkened the third photo's last row."""
    resize = fitting.darknet_resize

    def with_darknets_defect(image, size):
        pixels, rows = resize(image, size), np.float32(size[1] - 1)
        pixels[-1] *= 1 - (rows * (np.float32(len(image) - 1) / rows)) % 1
        return pixels

    monkeypatch.setattr(fitting, "darknet_resize", with_darknets_defect)
    folder, (_, *model) = shared / "darknet/map", model_files(shared, "mobilenetv2-yolov3-nano-voc")
    write("four.txt", "".join(f"{folder / line}\n" for line in (folder / "valid.txt").read_text().split()[:4]))
    return write("four.data", f"valid = four.txt\nnames = {folder}/voc.names\nresults = found\n"), *model


def assert_same_numbers(ours, theirs, tolerance):
    assert len(ours) == len(theirs)
    assert (np.abs(np.array(ours)[:, None] - theirs) <= tolerance).all(axis=2).any(axis=0).all()


def test_valid_writes_darknets_files_in_both_forms(shared, bindweed, recorded_four):
    bindweed("detector", "valid", *recorded_four)
    recorded = sorted((shared / "darknet/map/valid").glob("comp4_*"))
    assert sorted(path.name for path in Path("found").glob("[!.]*")) == [path.name for path in recorded]
    for path in recorded:
        ours = Path("found", path.name)
        rows = [np.array(one.read_text().split(), float).reshape(-1, 6) for one in (ours, path)]
        assert_same_numbers(*rows, (0, 1e-4, 0.01, 0.01, 0.01, 0.01))
        assert re.fullmatch(r"(\d{3}( \d+\.\d{6}){5}\n)*", ours.read_text())

    write("four.data", recorded_four[0].read_text() + "eval = coco\n")
    bindweed("detector", "valid", *recorded_four)
    texts = [(folder / "coco_results.json").read_text() for folder in (Path("found"), recorded[0].parent)]
    rows = [[[one["image_id"], one["category_id"], one["score"], *one["bbox"]] for one in json.loads(t)] for t in texts]
    assert_same_numbers(*rows, (0, 0, 1e-4, 0.01, 0.01, 0.01, 0.01))
    assert re.sub(r"\d+", "", texts[0]) == re.sub(r"\d+", "", texts[1])


def test_recall_prints_darknets_totals(shared, bindweed, recorded_four):
    printed = bindweed("detector", "recall", *recorded_four).stderr
    assert printed == (shared / "darknet/map/valid/recall.txt").read_text()


@pytest.fixture
def blobs():
    """A model that finds one weed in `a.png`."""
    pixels = np.zeros((256, 256, 3), np.uint8)
    pixels[64:72, 32:40, 1] = 255
    cv2.imwrite("a.png", pixels)
    write("a.txt", "1 0.140625 0.265625 0.0625 0.0625\n")
    write("list.txt", "a.png\n")
    return write("obj.data", "train=list.txt\nvalid=list.txt\nnames=blobs.names\n"), blob_model(), "blobs.weights"


def test_valid_keeps_photos_apart_and_leaves_other_files_alone(bindweed, blobs):
    bindweed("detector", "valid", *blobs, "-out", "run_")
    assert Path("results/run_weed.txt").read_text().split()[2:] == ["29.000000", "61.000000", "45.000000", "77.000000"]
    mine = write("results/comp4_det_test_weed.txt", "a 0.9 1 1 2 2\n")
    assert "Move it" in bindweed.error("detector", "valid", *blobs)
    assert mine.read_text() == "a 0.9 1 1 2 2\n"

    write("obj.data", "valid=list.txt\neval=coco\n")
    shutil.copy("a.png", "COCO_val2014_000000000042.png")
    write("list.txt", "a.png\nCOCO_val2014_000000000042.png\n")
    bindweed("detector", "valid", *blobs)
    assert [one["image_id"] for one in json.loads(Path("results/coco_results.json").read_text())] == ["a", 42]
    write("list.txt", "a.png\nother/a.png\n")
    assert "several photos" in bindweed.error("detector", "valid", *blobs)
    write("obj.data", "valid=list.txt\neval=kitti\n")
    assert "obj.data:2: eval=kitti" in bindweed.error("detector", "valid", *blobs)


def test_flags_go_anywhere(bindweed, blobs):
    plain = bindweed("detector", "test", *blobs, "a.png", "-ext_output").stdout
    assert "weed: 100%\t(left_x:   28   top_y:   60   width:   16   height:   16)" in plain
    for call in (
        ["-i", 0, "detector", "-out", "map", "-ext_output", "-map", "test", *blobs, "-dont_show", "a.png"],
        ["-nogpu", "-ext_output", "detect", *blobs[1:], "a.png"],
    ):
        assert without_times(bindweed(*call).stdout) == without_times(plain)
    assert json.loads(Path("map").read_text())[0]["filename"] == "a.png"
    assert "weed" not in bindweed("detect", *blobs[1:], "a.png", "-thresh", 1).stdout
    assert "-points has no effect" in bindweed("detector", "recall", *blobs, "-points", 11).stderr
    assert "-save_labels" in bindweed("detector", "test", *blobs, "a.png", "-sav_labels", status=2).stderr
    for wrong in ((blobs[0], blobs[2], blobs[1]), blobs[1:]):
        assert "order of the arguments" in bindweed("detector", "test", *wrong, "a.png", status=2).stderr
    bindweed("-i", 0, "partial", *blobs[1:], "blobs.conv.1", 1)


def test_flags_go_before_train_too(bindweed, blobs):
    pytest.importorskip("torch")
    write("small.cfg", SMALL_CFG.replace("max_batches=6", "max_batches=1"))
    printed = bindweed("-i", 0, "detector", "-map", "-dont_show", "train", blobs[0], "small.cfg").stdout
    assert "mean average precision" in printed
    assert Path("backup/small_final.weights").exists()


@pytest.mark.parametrize("call", ["classifier predict a", "-i 0 ops a.cfg", "speed", "yolo", "imtest", "detector draw"])
def test_darknets_other_commands_say_what_to_use(bindweed, call):
    message = bindweed(*call.split(), status=2).stderr
    assert "does not have Darknet's" in message
    for advised in re.findall(r"`bindweed ([a-z ]+)", message):
        bindweed(*advised.split(), "--help")


def test_errors_advise_no_option_that_map_lacks(bindweed, blobs):
    write("a.txt", "5 .5 .5 .1 .1")
    assert re.search("a.txt:1: class 5 [^-]*$", bindweed.error("detector", "map", *blobs))
    assert re.search("b.weights[^-]*$", bindweed.error("detector", "map", *blobs[:2], "b.weights"))
    write("blobs.names", "weed")
    assert re.search("blobs.names names 1[^-]*$", bindweed.error("detector", "map", *blobs))


@pytest.mark.parametrize(
    ("call", "name", "content"),
    [
        ("detector calc_anchors obj.data -num_of_clusters 1 -width 64 -height 64", "anchors.txt", "10,14, 23,27"),
        ("detector test obj.data blobs.cfg blobs.weights a.png -out r.json", "r.json", '[{"frame_id":1}]'),
        ("cfg -o net.cfg", "net.cfg", SMALL_CFG),
        ("partial blobs.cfg blobs.weights net.conv.1 1", "net.conv.1", Weights({}).to_bytes() + b"mine"),
    ],
    ids=["anchors", "json", "cfg", "partial"],
)
def test_only_a_commands_own_unedited_file_is_replaced(bindweed, blobs, call, name, content):
    bindweed(*call.split())
    bindweed(*call.split())
    mine = write(name, content).read_bytes()
    assert name in bindweed.error(*call.split())
    assert Path(name).read_bytes() == mine


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_latin_1_name_comes_through_standard_input_and_a_list(bindweed, blobs):
    shutil.copy("a.png", os.fsdecode(b"s\xfcd.png"))
    assert "weed: 100%" in bindweed("detector", "test", *blobs, stdin=b"s\xfcd.png\n").stdout
    write("list.txt", b"s\xfcd.png\n")
    bindweed("detector", "valid", *blobs)
    assert Path("results/comp4_det_test_weed.txt").read_bytes().startswith(b"s\xfcd ")
