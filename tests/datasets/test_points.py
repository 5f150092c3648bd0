import json
import os
import shutil

import numpy as np
import PIL.Image
import pytest

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.datasets.formats.points import Point, format_points, points_of
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.writing import FORMS

READER = Reader(keeps_points=True)
POINTS = [Point("b.png", 0.25, 0.5, "weed"), Point("c.png", 0.75, 0.125, "soil"), Point("c.png", 0.5, 0.5, "crop")]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    for seed, name in enumerate("abc"):
        PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 255, (40, 80, 3), np.uint8)).save(
            folder / f"{name}.png"
        )
    (folder / "classes.txt").write_text("weed\ncrop\n")
    (folder / "points.csv").write_text(format_points(POINTS))
    return folder


def rows(dataset):
    return sorted(points_of(dataset, [photo.path[-5:] for photo in dataset.photos]))


def test_every_photo_is_part_of_a_set_of_points(folder):
    dataset = READER.load([folder])
    assert [photo.is_boxed for photo in dataset.photos] == [False] * 3
    assert dataset.points.classes.tolist() == [0, SOIL, 1]
    assert rows(dataset) == sorted(POINTS)


def test_points_follow_subsets_joins_and_renaming(folder):
    twice = Reader(keeps_points=True, class_map={"weed": None}).load([folder, folder])
    part = twice.subset(np.arange(6) == 4)
    assert (twice.names, rows(part)) == (("crop",), [Point("b.png", 0.25, 0.5, "soil")])


@pytest.mark.parametrize("reader", [Reader(), Reader(missing_is_empty=True)])
def test_points_alone_are_never_taken_for_bare_soil(folder, reader):
    with pytest.raises(BindweedError, match="only points"):
        reader.load([folder])


def test_boxes_stand_beside_points(folder):
    (folder / "c.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    both, boxed = READER.load([folder]), Reader().load([folder])
    assert rows(both) == sorted(POINTS)
    assert [photo.path[-5:] for photo in both.photos if photo.is_boxed] == ["c.png"]
    assert (len(boxed.photos), len(boxed.unlabelled), len(boxed.points)) == (1, 2, 0)


def test_labelme_points(folder):
    (folder / "points.csv").unlink()
    for name in ("b.png", "c.png"):
        shapes = [
            {"label": one.name, "points": [[one.x * 80, one.y * 40]], "shape_type": "point"}
            for one in POINTS
            if one.photo == name
        ]
        (folder / name).with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": name}))
    dataset = READER.load([folder])
    assert (dataset.names, len(dataset.photos), rows(dataset)) == (("weed", "crop"), 3, sorted(POINTS))
    assert not any(photo.is_boxed for photo in dataset.photos)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("boxes", ["", "1 0.5 0.5 0.2 0.2\n"])
def test_points_survive_check_and_convert(bindweed, folder, form, boxes):
    if boxes:
        (folder / "c.txt").write_text(boxes)
    checked = bindweed.json("data", "check", folder)
    assert (checked["faults"], checked["splits"]["all"]["points"]) == ([], {"weed": 1, "soil": 1, "crop": 1})
    bindweed("data", "convert", folder, "--to", form, "--out", "out")
    for path in ("out", {"darknet": "out/obj.data", "yolo": "out/data.yaml"}.get(form, "out/points.csv")):
        again = READER.load([path])
        assert (again.names, len(again.photos), rows(again)) == (("weed", "crop"), 3, sorted(POINTS))
        assert sum(photo.is_boxed for photo in again.photos) == len(again.labels) == bool(boxes)


def test_points_survive_a_split(bindweed, folder):
    bindweed("data", "split", folder, "--out", "out", "--valid", 0.4)
    train, valid = (READER.load([f"out/{name}"]) for name in ("train", "valid"))
    assert (len(train.photos) + len(valid.photos), sorted(rows(train) + rows(valid))) == (3, sorted(POINTS))


def test_a_split_without_labels_is_no_error(bindweed, folder):
    for name, split in (("a", "valid"), ("b", "train"), ("c", "train")):
        os.renames(folder / f"{name}.png", folder / split / f"{name}.png")
    train, valid = READER.train_and_valid([folder])
    assert (rows(train), len(train.photos), valid.boxed().photos) == (sorted(POINTS), 2, [])
    assert not bindweed.json("data", "check", folder)["faults"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy points;;;\r\n\r\nClass;Photo;X;Y;note\r\nWeed;B.PNG;0,25;0,5;big\r\n;;;;\r\n",
        'photo\tx\ty\tclass\n"D:\\trial\\set\\b.png"\t.25\t5E-1\t weed \n',
        "photo, x, y, class\nb, 0.25, 0.5, weed",
    ],
)
def test_points_as_spreadsheets_save_them(folder, text):
    (folder / "points.csv").write_text(text)
    assert rows(READER.load([folder])) == POINTS[:1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.png,20,30,weed", "not pixels"),
        ("b.png,0,2,0,3,weed", "more cells"),
        ("b.png,.2,.3,wed", "wed is none of"),
        ("b.png,.2,.3", "needs a photo, a class"),
        ("../a.png,.2,.3,weed", "outside the set"),
        ("other/b.png,.2,.3,weed", "not among"),
    ],
)
def test_a_bad_row_is_named(folder, row, cause):
    shutil.copy(folder / "a.png", folder.parent)
    (folder / "points.csv").write_text(f"photo,x,y,class\nc.png,.5,.5,crop\n{row}\n")
    with pytest.raises(BindweedError, match=rf"points\.csv:3: .*{cause}"):
        READER.load([folder])
