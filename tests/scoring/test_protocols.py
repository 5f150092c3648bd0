import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from samples import write

from bindweed_cli import Boxes, score

FIRST, SECOND, NOWHERE = "0 .2 .2 .1 .1", "0 .7 .7 .1 .1", "0 .5 .2 .1 .1"


@pytest.mark.parametrize(("points", "expected"), [(0, 0.8333), (11, 0.8485), (101, 0.8350)])
def test_hit_miss_hit(bindweed, points, expected):
    write("gt/a.txt", f"{FIRST}\n{SECOND}"), write("pred/a.txt", f"{FIRST} .9\n{NOWHERE} .8\n{SECOND} .7")
    result = bindweed.json("map", "--gt", "gt", "--pred", "pred", "--points", points)
    assert result["map"] == pytest.approx(expected, abs=1e-4)
    assert (result["f1"], result["precision"], result["recall"]) == pytest.approx((0.8, 2 / 3, 1))
    assert result["best_threshold"] < 0.7
    assert "Protocol voc" in bindweed("map", "--gt", "gt", "--pred", "pred").stdout


@pytest.mark.parametrize("protocol", ["voc", "darknet", "coco"])
def test_150_perfect_boxes_score_one(protocol):
    boxes = Boxes.of([(index / 150, 0, (index + 1) / 150, 1) for index in range(150)], [0] * 150)
    assert score([boxes], [boxes], ["weed"], protocol).map == 1


def test_recorded_detections_give_darknets_map(shared, bindweed):
    folder = shared / "darknet/map"
    for run in json.loads((folder / "expected.json").read_text())["runs"]:
        rows = [line.split() for line in (folder / run["detections"]).read_text().splitlines()[1:]]
        for index in range(30):
            write(
                f"pred/{index:03d}.txt",
                "".join(
                    " ".join([row[1], *row[3:], row[2]]) + "\n" for row in rows if row[0] == f"images/{index:03d}.png"
                ),
            )
        call = (
            "map",
            "--gt",
            folder / "set.data",
            "--pred",
            "pred",
            "--iou",
            run["iou_thresh"],
            "--points",
            run["points"],
        )
        result = bindweed.json(*call, "--protocol", "darknet")
        assert result["map"] == pytest.approx(run["map"], abs=1e-6)
        assert [100 * one["ap"] for one in result["classes"]] == pytest.approx(run["ap_percent"], abs=0.006)
        assert bindweed.json(*call)["map"] == pytest.approx(
            run["not_from_darknet"]["map_over_labelled_classes_only"], abs=1e-4
        )


@settings(max_examples=25)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_coco_equals_pycocotools(bindweed, seed):
    rng, labels, results = np.random.default_rng(seed), [], []
    for number in range(1, 60):
        # Whole pixels on a coarse grid give exact ties in IoU and area, and rounded scores give ties in rank.
        box = [*(rng.integers(0, 20, 2) * 8).tolist(), *(rng.integers(1, 16, 2) * 8).tolist()]
        place = {"image_id": int(rng.choice([9, 2, 30])), "category_id": int(rng.choice([1, 5]))}
        labels.append(
            {
                **place,
                "id": number,
                "bbox": box,
                "area": box[2] * box[3] * float(rng.choice([1, 0.5])),
                "iscrowd": int(rng.random() < 0.1),
            }
        )
        for _ in range(rng.integers(0, 4)):
            near = (np.array(box) + rng.integers(-1, 2, 4) * rng.choice([1, 4], 4)).tolist()
            results.append(
                {
                    **place,
                    "category_id": int(rng.choice([place["category_id"]] * 5 + [1, 7])),
                    "bbox": near,
                    "score": round(rng.random(), 1),
                }
            )
    images = [{"id": one, "file_name": f"{one}.jpg", "width": 250, "height": 230} for one in (9, 2, 30, 4)]
    categories = [{"id": one, "name": f"plant {one}"} for one in (1, 5, 7)]
    (
        write("gt.json", json.dumps({"info": {}, "images": images, "annotations": labels, "categories": categories})),
        write("pred.json", json.dumps(results)),
    )
    truth = COCO("gt.json")
    reference = COCOeval(truth, truth.loadRes("pred.json"), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = bindweed.json("map", "--gt", "gt.json", "--pred", "pred.json", "--protocol", "coco")
    found = [
        -1 if ours[key] is None else ours[key] for key in ("map", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
    ]
    assert found == pytest.approx(reference.stats[:6], abs=1e-9)


@pytest.mark.parametrize("protocol", ["voc", "darknet", "coco"])
def test_a_difficult_object_is_neither_wanted_nor_wrong(bindweed, protocol):
    box = "<object><name>weed</name><difficult>{}</difficult>"
    box += "<bndbox><xmin>{}</xmin><ymin>0</ymin><xmax>{}</xmax><ymax>10</ymax></bndbox></object>"
    objects = box.format(0, 0, 10) + box.format(1, 40, 50) + box.format(1, 80, 90)
    write("gt/a.xml", f"<annotation><size><width>100</width><height>10</height></size>{objects}</annotation>")
    write("pred/a.txt", "0 .45 .5 .1 1 .9\n0 .05 .5 .1 1 .8")
    assert bindweed.json("map", "--gt", "gt", "--pred", "pred", "--protocol", protocol)["map"] == 1


def test_darknets_difficult_list(bindweed):
    write("a.txt", FIRST), write("difficult_a.txt", SECOND), write("pred/a.txt", f"{SECOND} .9\n{FIRST} .8")
    write("valid.txt", "a.jpg"), write("hard.txt", "difficult_a.jpg")
    assert bindweed.json("map", "--gt", write("obj.data", "valid=valid.txt"), "--pred", "pred")["map"] == 0.5
    assert (
        bindweed.json("map", "--gt", write("obj.data", "valid=valid.txt\ndifficult=hard.txt"), "--pred", "pred")["map"]
        == 1
    )


@given(st.integers(0, 10**6))
def test_the_best_threshold_beats_every_other(seed):
    rng = np.random.default_rng(seed)
    labels = Boxes.of([(index / 9, 0, (index + 1) / 9, 1) for index in range(9)], [0] * 9)
    rows = rng.integers(0, 9, 14)
    curve = score([labels], [Boxes.of(labels.xyxy[rows], [0] * 14, rng.integers(1, 9, 14) / 10)], ["weed"]).overall
    assert curve.at(curve.best_threshold()).f1 == max(curve.at(threshold).f1 for threshold in np.arange(0.05, 1, 0.1))


@pytest.mark.parametrize("cut", [0.3, 0.4])
def test_the_best_threshold_is_not_below_the_cut_and_keeps_the_lowest_hit(cut):
    boxes = Boxes.of([(0, 0, 0.5, 1), (0.5, 0, 1, 1)], [0, 0], [0.9, 0.4])
    curve = score([boxes], [boxes], ["weed"]).overall
    assert curve.best_threshold(cut) > cut - 1e-5
    assert curve.at(curve.best_threshold(cut)).recall == 1
