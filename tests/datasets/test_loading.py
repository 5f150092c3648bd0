import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import photo, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import format_names, read_names
from bindweed_cli.datasets.formats.yolo import darknet_label_path
from bindweed_cli.datasets.loading import Reader

BOX = "0 .5 .5 .2 .2\n"
VOC = """<annotation><filename>a.png</filename><size><width>60</width><height>40</height></size>
<object><name>weed</name><difficult>1</difficult><bndbox><xmin>6</xmin><ymin>4</ymin><xmax>30.0</xmax><ymax>20</ymax></bndbox>
<part><name>leaf</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part></object></annotation>"""
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 60, "height": 40}],
    "categories": [
        {"id": 9, "name": "weed", "supercategory": "plants"},
        {"id": 0, "name": "plants", "supercategory": "none"},
        {"id": 4, "name": "beet", "supercategory": "plants"},
    ],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 9, "bbox": [6, 4, 24, 16]}],
}


def load(path, split=None, **settings):
    return Reader(**settings).load([path], split)


def names_of(dataset):
    return [Path(one.path).name for one in dataset.photos]


@pytest.mark.parametrize("path", ["mön champ", "mön champ/images"])
def test_images_and_labels_folders_with_awkward_names(path):
    photo("mön champ/images/images_01.v2.JPG", format="JPEG")
    write("mön champ/images/._a.jpg", "macOS")
    write("mön champ/labels/images_01.v2.txt", BOX)
    write("mön champ/labels/classes.txt", "beet\nweed\n")
    write("mön champ/README.txt", "Exported in 2024.")
    dataset = load(path)
    assert (names_of(dataset), dataset.names, len(dataset.labels), dataset.unlabelled) == (
        ["images_01.v2.JPG"],
        ("beet", "weed"),
        1,
        [],
    )


def test_empty_and_missing_label_files_are_counted_apart(bindweed):
    photo("set/a.jpg", label=BOX), photo("set/b.jpg", label=""), photo("set/c.jpg")
    assert bindweed.json("data", "check", "set")["splits"]["all"] == {
        "photos": 2,
        "empty": 1,
        "unlabelled": 1,
        "boxes": {"class_0": 1},
    }
    assert len(load("set", missing_is_empty=True).photos) == 3


@pytest.mark.parametrize(
    "line",
    [
        "set/obj/a b.jpg",
        "obj/a b.jpg",
        "./obj/a b.jpg",
        r"obj\a b.jpg",
        r"C:\darknet\data\obj\a b.jpg",
        "/moved/obj/a b.jpg",
        '"obj/a b.jpg"',
    ],
)
def test_a_list_finds_its_photos(line):
    photo("set/obj/a b.jpg", label=BOX)
    dataset = load(write("set/train.txt", f"\ufeff{line}\r\n\r\n"))
    assert Path(dataset.photos[0].path).samefile("set/obj/a b.jpg")
    assert len(dataset.labels) == 1


def test_a_list_never_mixes_up_folders_with_the_same_file_names():
    (
        photo("set/a/1.jpg", label=BOX),
        photo("set/b/1.jpg", label=BOX * 2),
        photo("set/1.jpg", label=BOX * 3),
        photo("set/2.jpg", label=BOX * 4),
    )
    labels = load(write("set/list.txt", "D:/set/2.jpg\nD:/set/a/1.jpg\nD:/set/b/1.jpg\n")).labels
    assert np.bincount(labels.photos).tolist() == [4, 1, 2]


def test_label_paths_are_darknets(shared):
    for image, label in json.loads((shared / "darknet/label-paths.json").read_text()).items():
        assert label in (image, darknet_label_path(image))


@pytest.fixture
def two_splits():
    for split, name in (("train", "a"), ("val", "b")):
        photo(f"set/images/{split}/{name}.jpg")
        write(f"set/labels/{split}/{name}.txt", BOX)
        write(f"set/{split}.txt", f"images/{split}/{name}.jpg\n")
    write("set/obj.names", "no\nyes\n")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("set", None),
        (
            "set/obj.data",
            "classes = 2\ntrain  = data/train.txt\nvalid = set/val.txt\nnames = obj.names # two\nbackup = backup/\n",
        ),
        ("set/data.yaml", "train: images/train\nval: [val.txt]\ntest: gone\nnames: [no, yes]\n"),
        (
            "set/data.yaml",
            "path: ../datasets/set\ntrain: ../images/train\nval: images/val\ntest:\nnames:\n  0: no\n  1: yes\n",
        ),
        ("other/data.yaml", "path: ../set\ntrain: images/train\nval: images/val\nnames: [no, yes]\n"),
    ],
)
def test_splits_are_never_mixed(two_splits, path, text):
    if text:
        write(path, text)
    assert [names_of(load(path, split)) for split in ("train", "valid", None)] == [
        ["a.jpg"],
        ["b.jpg"],
        ["a.jpg", "b.jpg"],
    ]
    assert load(path).names == ("no", "yes")


def test_coco_classes_are_matched_by_name_without_the_parent():
    photo("set/val2017/a.jpg")
    write("set/annotations/instances_val2017.json", json.dumps(COCO))
    for path in ("set", "set/annotations/instances_val2017.json"):
        dataset = load(path)
        assert (dataset.names, dataset.labels.classes.tolist(), dataset.photos[0].exists) == (
            ("beet", "weed"),
            [1],
            True,
        )
        np.testing.assert_allclose(dataset.labels.xyxy, [[0.1, 0.1, 0.5, 0.5]])


@pytest.mark.parametrize("path", ["set", "set/Annotations"])
def test_voc_with_a_stale_file_name_and_parts(path):
    photo("set/JPEGImages/a.jpg"), write("set/Annotations/a.xml", VOC), write("set/obj.names", "beet\nweed")
    dataset = load(path)
    assert (names_of(dataset), dataset.labels.classes.tolist(), dataset.labels.difficult.tolist()) == (
        ["a.jpg"],
        [1],
        [True],
    )
    np.testing.assert_allclose(dataset.labels.xyxy, [[0.1, 0.1, 0.5, 0.5]])


def test_the_real_voc_files_equal_their_darknet_labels(shared):
    voc, text = (
        load(shared / "data/beet/valid-voc", class_map={"sugarbeet": "sugar_beet"}),
        load(shared / "data/beet/valid"),
    )
    assert (voc.names, [one.path for one in voc.photos]) == (text.names, [one.path for one in text.photos])
    np.testing.assert_allclose(voc.labels.xyxy, text.labels.xyxy, atol=1e-5)
    assert (voc.labels.classes == text.labels.classes).all()


def test_labels_drawn_on_a_sideways_photo_are_refused(bindweed):
    photo("set/a.jpg", (40, 60)), write("set/a.xml", VOC)
    assert "EXIF orientation" in bindweed.error("synth", "set", "--out", "out")


def test_sets_are_joined_by_name_and_a_mismatch_names_its_cure():
    for folder, names in (("a", "beet\nweed"), ("b", "weed\nbeet"), ("c", "crop\nweed")):
        photo(f"{folder}/1.jpg", label=BOX), write(f"{folder}/classes.txt", names)
    assert Reader().load(["a", "b"]).labels.classes.tolist() == [0, 1]
    with pytest.raises(BindweedError, match="--class-map crop=beet"):
        Reader().load(["a", "c"])
    assert Reader(class_map={"crop": "weed"}).load(["a", "c"]).labels.classes.tolist() == [0, 1]
    assert Reader(class_map={"crop": None}).load(["a", "c"]).labels.photos.tolist() == [0]


def test_a_blank_line_among_names_is_not_guessed_at():
    assert read_names(write("a.names", "\ufeffsugar beet \r\nweed\r\n\r\n")) == ("sugar beet", "weed")
    with pytest.raises(BindweedError, match=r"a\.names: name 2 is blank"):
        read_names(write("a.names", "beet\n\nweed"))


@given(st.lists(st.from_regex(r"[a-zé草<&=#]+( [0-9'$]+)?", fullmatch=True), min_size=1, max_size=5).map(tuple))
@pytest.mark.slow
def test_names_round_trip(names):
    assert read_names(write("a.names", format_names(names))) == names


SAMPLES = {
    "a.xml": VOC,
    "a.json": json.dumps(COCO),
    "a.data": "train=list.txt\nnames=a.names\n",
    "a.yaml": "train: list.txt\nnames: [a, b]\n",
    "b.txt": "a.jpg\n",
}


@pytest.mark.parametrize("name", SAMPLES)
@given(
    place=st.floats(0, 1),
    cut=st.integers(0, 6),
    text=st.sampled_from(["", "0", "-", "null", "[]", "{}", '"', "<", "\n", "\0", "1e999", ": "]),
)
def test_a_damaged_file_loads_or_gives_our_error(name, place, cut, text):
    photo("a.jpg", label=BOX), write("list.txt", "a.jpg"), write("a.names", "a\nb")
    start = int(place * len(SAMPLES[name]))
    with contextlib.suppress(BindweedError):
        dataset = load(write(name, SAMPLES[name][:start] + text + SAMPLES[name][start + cut :]))
        assert np.isfinite(dataset.labels.xyxy).all()
        assert (dataset.labels.classes < len(dataset.names)).all()


def test_sub_folders_that_number_their_classes_differently_are_not_mixed():
    for folder, names in (("set/may", "beet\nweed"), ("set/june", "weed\nbeet")):
        photo(f"{folder}/1.jpg", label=BOX), write(f"{folder}/classes.txt", names)
    with pytest.raises(BindweedError, match="a set of its own"):
        load("set")


def test_predictions_inside_a_set_are_not_taken_for_labels(bindweed):
    photo("set/a.jpg", label=BOX)
    bindweed("detect", "set", "--out", "set/predictions")
    assert (names_of(load("set")), load("set").names) == (["a.jpg"], ("class_0",))


def test_a_validation_list_that_is_the_training_list_is_no_split():
    photo("a.jpg", label=BOX), write("list.txt", "a.jpg"), write("obj.data", "train=list.txt\nvalid=list.txt")
    assert Reader().train_and_valid(["obj.data"])[1] is None
    assert names_of(load("obj.data")) == names_of(load("obj.data", "valid")) == ["a.jpg"]


@pytest.mark.parametrize("keys", [("train", "valid", "test"), ("Train", "Validation", "Test")])
def test_every_split_of_a_data_file_is_read(keys):
    for key in keys:
        photo(f"{key}.jpg", label=BOX), write(f"{key}_list.txt", f"{key}.jpg")
    write("obj.data", "".join(f"{key} = {key}_list.txt\n" for key in keys))
    assert list(Reader().splits("obj.data")) == ["train", "valid", "test"]
    Path(f"{keys[2]}_list.txt").unlink()
    assert list(Reader().splits("obj.data")) == ["train", "valid"]
