import json
import re
import shutil
from pathlib import Path

import pytest
from samples import assert_same_rows, json_table, write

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
