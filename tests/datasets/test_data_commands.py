import csv
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from samples import photo, table, write

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.splitting import split
from bindweed_cli.datasets.writing import FORMS


@settings(max_examples=15)
@given(st.permutations(FORMS), st.integers(0, 999))
def test_round_trips_keep_every_box(bindweed, tmp_path_factory, forms, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("trip")
    source = folder / "start/set"
    write(source / "obj.names", 'z<b>&"beet"\nnever seen\nälg: 1\n')
    for name, count in (("a/1.jpg", 3), ("b/1.jpg", 0), ("c d.v2.png", 5)):
        boxes = Boxes.of(
            np.hstack([rng.uniform(0, 0.4, (count, 2)), rng.uniform(0.5, 1, (count, 2))]), rng.choice([0, 2], count)
        )
        photo(source / name, tuple(rng.integers(20, 300, 2)), format_labels(boxes))
    first = Reader().load([source])
    for form in forms:
        bindweed("data", "convert", source, "--to", form, "--out", source := folder / form / "set")
        again = Reader().load([source])
        assert again.names == first.names
        assert [Path(one.path).read_bytes() for one in again.photos] == [
            Path(one.path).read_bytes() for one in first.photos
        ]
        assert (again.labels.photos == first.labels.photos).all()
        np.testing.assert_allclose(table(again.labels), table(first.labels), atol=1e-4)


@pytest.mark.parametrize(
    ("form", "entry"),
    [
        ("darknet", ""),
        ("darknet", "obj.data"),
        ("darknet", "all.txt"),
        ("yolo", ""),
        ("yolo", "data.yaml"),
        ("voc", "Annotations"),
        ("coco", ""),
        ("coco", "_annotations.coco.json"),
    ],
)
@pytest.mark.slow
def test_every_form_works_in_every_command(bindweed, scenes, form, entry):
    bindweed("data", "convert", scenes, "--to", form, "--out", "set")
    dataset = Path("set", entry)
    assert bindweed.json("anchors", dataset)["avg_iou"] == pytest.approx(
        bindweed.json("anchors", scenes)["avg_iou"], abs=0.01
    )
    assert bindweed.json("map", "--gt", dataset, "--pred", scenes)["map"] == 1
    assert bindweed.json("map", "--gt", dataset, "--model", "beet")["photos"] == 12
    assert bindweed.json("synth", dataset, "--out", "made", "--count", 2)["images"] == 2
    assert not bindweed.json("data", "check", dataset)["faults"]
    assert (
        sum(one["photos"] for one in bindweed.json("data", "split", dataset, "--out", "parts")["splits"].values()) == 12
    )
    assert bindweed.json("train", dataset, "--out", "run", "--steps", 1, "--size", 64)["step"] == 1


def test_pycocotools_reads_what_convert_writes(bindweed, scenes):
    bindweed("data", "convert", scenes, "--to", "coco", "--out", "set")
    first = COCO("set/_annotations.coco.json").loadAnns(1)[0]
    class_id, x, y, width, height = np.loadtxt(scenes / "drawn_0.txt")[0]
    assert first["bbox"] == pytest.approx(
        [(x - width / 2) * 288, (y - height / 2) * 192, width * 288, height * 192], abs=0.01
    )
    assert first["category_id"] == class_id + 1


def test_convert_never_overwrites_the_users_files(bindweed):
    photo("set/a.jpg", label="0 .5 .5 .2 .2")
    assert "not this command's" in bindweed.error("data", "convert", "set", "--to", "darknet", "--out", "set")
    assert sorted(os.listdir("set")) == ["a.jpg", "a.txt"]


def test_check_reports_every_fault_with_its_file_and_line(bindweed, scenes):
    photo(
        "set/train/a.jpg",
        label="0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n0 .5 .5\n0 .2 .2 .004 .004\n0 .2 .2 .1 0\n0 1 .5 .2 .2\n0 40 40 9 9",
    )
    (
        photo("set/train/unlabelled.jpg"),
        write("set/train/orphan.txt", "0 .5 .5 .2 .2"),
        write("set/train/broken.jpg", "text"),
        write("set/train/broken.txt"),
    )
    image = cv2.imread(str(scenes / "drawn_0.jpg"))
    for path, pixels in (
        ("train/first", image),
        ("valid/mirrored", image[10:, :30:-1]),
        ("valid/other", cv2.imread(str(scenes / "drawn_1.jpg"))),
    ):
        cv2.imwrite(str(write(f"set/{path}.txt").with_suffix(".jpg")), pixels)
    faults = bindweed.json("data", "check", "set", "--size", 608, status=1)["faults"]
    assert {(one["kind"], Path(one["path"]).name, one["line"]) for one in faults} == {
        ("duplicate box", "a.txt", 2),
        ("bad label", "a.txt", 3),
        ("too small", "a.txt", 4),
        ("empty box", "a.txt", 5),
        ("box over the edge", "a.txt", 6),
        ("bad label", "a.txt", 7),
        ("unlabelled photo", "unlabelled.jpg", 0),
        ("orphan labels", "orphan.txt", 0),
        ("unreadable photo", "broken.jpg", 0),
        ("near-duplicate", "mirrored.jpg", 0),
    }
    assert "a.txt:3: this line has too few values" in bindweed("data", "check", "set", status=1).stdout
    assert os.listdir() == ["set"]
    assert "too small" not in bindweed("data", "check", "set", "--sheet", "samples.jpg", status=1).stdout
    assert cv2.imread("samples.jpg").shape[1] > 1000


def test_check_catches_a_validation_plant_in_a_synthetic_image(bindweed, scenes):
    bindweed("synth", scenes, "--out", "made", "--count", 2)
    assert [
        one["kind"] for one in bindweed.json("data", "check", "made", scenes, "--labels-only", status=1)["faults"]
    ] == ["leak"] * 2


def test_split_is_seeded_and_keeps_copies_together(bindweed, scenes):
    shutil.copytree(scenes, "set")
    for index in range(12):
        cv2.imwrite(
            str(write(f"set/copy_{11 - index}.txt").with_suffix(".jpg")),
            cv2.imread(f"set/drawn_{index}.jpg")[::-1, 20:],
        )
    for out in ("a", "b"):
        bindweed("data", "split", "set", "--out", out, "--valid", 0.25)
    chosen = {path.stem for path in Path("a/valid").glob("*.jpg")}
    assert chosen == {path.stem for path in Path("b/valid").glob("*.jpg")}
    assert len(chosen) == 6
    assert all((f"drawn_{index}" in chosen) == (f"copy_{11 - index}" in chosen) for index in range(12))


@pytest.mark.parametrize(("name", "most_leaked"), [("sesame", 0.05), ("sudars", 0.05)])
@pytest.mark.slow
def test_split_keeps_the_recorded_groups_and_the_class_shares(shared, name, most_leaked):
    folder = shared / "data" / name
    groups = {
        str(folder / row["image"]): row["group"]
        for row in csv.DictReader((folder / "groups.csv").read_text().splitlines())
    }
    whole = Reader().load([folder])
    parts = split(whole, {"train": 0.8, "valid": 0.2})
    trained = {groups[one.path] for one in parts["train"].photos}
    leaked = [groups[one.path] in trained for one in parts["valid"].photos]
    print(f"{name}: {sum(leaked)} of {len(leaked)} validation photos share a group with training")
    assert np.mean(leaked) <= most_leaked
    np.testing.assert_allclose(parts["valid"].class_counts / whole.class_counts, 0.2, atol=0.04)
