import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import photo, write

from bindweed_cli.darknet.network import read_network
from bindweed_cli.datasets.anchors import average_iou, find_anchors


def test_anchors_are_at_least_as_good_as_darknets_best_run(shared, bindweed):
    for run in json.loads((shared / "darknet/map/anchors.json").read_text())["runs"]:
        if run["width"] > 32:
            found = bindweed.json(
                "anchors",
                shared / "darknet/map/set.data",
                "-k",
                run["num_of_clusters"],
                "--size",
                f"{run['width']}x{run['height']}",
            )
            assert 100 * found["avg_iou"] >= run["avg_iou_percent"]


def test_average_iou_is_darknets(shared):
    run = json.loads((shared / "darknet/map/anchors.json").read_text())["runs"][0]
    sizes = np.vstack(
        [
            np.loadtxt(path, ndmin=2)[:, 3:]
            for path in (shared / "darknet/map/images").glob("*.txt")
            if path.stat().st_size
        ]
    )
    anchors = np.array(run["anchors_txt"].split(","), float).reshape(-1, 2)
    assert 100 * average_iou(sizes * 416, anchors) == pytest.approx(run["avg_iou_percent"], abs=0.07)


@pytest.mark.parametrize("distance", ["iou", "euclidean"])
@given(seed=st.integers(0, 999))
def test_clear_clusters_are_found_smallest_first(distance, seed):
    centres = np.array([[10, 30], [60, 20], [150, 200]])
    sizes = centres.repeat(30, axis=0) * np.random.default_rng(seed).uniform(0.97, 1.03, (90, 2))
    np.testing.assert_allclose(find_anchors(sizes, 3, distance, 3, seed), centres, rtol=0.03)


def test_the_same_anchors_twice_beside_the_papers_with_a_plot(bindweed, scenes):
    first = bindweed.json("anchors", scenes, "--plot", "a.png")
    assert first == bindweed.json("anchors", scenes, "--plot", "a.png")
    assert len(first["anchors"]) == 6
    assert first["avg_iou"] > first["paper_avg_iou"]
    assert PIL.Image.open("a.png").width > 400
    assert "not this command's" in bindweed.error("anchors", scenes, "--plot", photo("mine.png"))


def test_too_few_distinct_boxes(bindweed):
    photo("set/a.jpg", label="0 .5 .5 .2 .2\n0 .3 .3 .2 .2\n0 .5 .5 .4 .2")
    assert "the labels have 2" in bindweed.error("anchors", "set")


def test_letterboxed_anchors_keep_the_photos_proportions(bindweed):
    photo("set/a.jpg", (200, 100), "0 .5 .5 .5 .5")
    assert bindweed.json("anchors", "set", "-k", 1)["anchors"] == [[304, 304]]
    assert bindweed.json("anchors", "set", "-k", 1, "--letterbox")["anchors"] == [[304, 152]]


@pytest.mark.parametrize("count", [6, 9])
def test_writing_changes_only_the_anchor_keys(bindweed, scenes, count):
    before = (
        b"# caf\xe9\r\n"
        + bindweed("cfg", "--size", 416).stdout.replace("\n", "\r\n").replace("num=6", "num = 6 # six").encode()
    )
    anchors = bindweed.json("anchors", scenes, "-k", count, "--write", write("a.cfg", before))["anchors"]
    assert anchors == bindweed.json("anchors", scenes, "-k", count, "--size", 416)["anchors"]
    coarse, fine = read_network("a.cfg").heads.values()
    assert [list(one) for one in fine.decoding.anchors + coarse.decoding.anchors] == anchors
    changed = {
        old.split(b"=")[0].strip()
        for old, new in zip(before.split(b"\n"), Path("a.cfg").read_bytes().split(b"\n"), strict=True)
        if old != new
    }
    assert changed == ({b"anchors"} if count == 6 else {b"anchors", b"mask", b"num", b"filters"})
