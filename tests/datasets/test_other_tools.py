"""Sets as other tools export them."""

import base64
import json
import os
import shlex
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from samples import photo, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.writing import FORMS

BOX = "1 .5 .5 .2 .2\n"
STORED = Path(__file__).parent.parent / "stored"


def coco(names=("weed",), file="a.jpg", **extra):
    boxes = [{"image_id": 1, "category_id": index, "bbox": [6, 4, 24, 16], **extra} for index in range(len(names))]
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    images = [{"id": 1, "file_name": file, "width": 60, "height": 40}]
    return json.dumps({"images": images, "categories": categories, "annotations": boxes})


@pytest.mark.parametrize("own", ["train/_darknet.labels", "train/classes.txt", "obj.names", "data.yaml"])
@pytest.mark.parametrize("path", ["darknet/set", "darknet/set/train"])
def test_a_sets_own_names_win_and_check_says_whose_they_are(bindweed, own, path):
    photo("darknet/set/train/a.jpg", label=BOX), write("darknet/other.names", "cat\ndog")
    write("darknet/set/coco.names", "person\nbicycle\ncar")
    write(f"darknet/set/{own}", "names: [beet, weed]" if own.endswith("yaml") else "beet\nweed")
    assert Reader().load([path]).names == ("beet", "weed")
    assert own in bindweed("data", "check", path).stderr


def test_names_from_above_the_set_are_noted_and_darknets_own_are_not_taken(bindweed):
    photo("data/sets/obj/a.jpg", label=BOX), write("data/coco.names", "person\nbicycle\ncar")
    assert Reader().load(["data/sets/obj"]).names == ("class_0", "class_1")
    write("data/obj.names", "beet\nweed")
    assert "obj.names" in bindweed("data", "convert", "data/sets/obj", "--to", "voc", "--out", "out").stderr


def test_names_can_be_given_by_a_data_file():
    photo("set/a.jpg", label=BOX), write("cfg/a/b.txt", "beet\nweed"), write("cfg/obj.data", "names = a/b.txt")
    assert Reader("cfg/obj.data").load(["set"]).names == ("beet", "weed")


@pytest.mark.parametrize("path", ["set", "set/data.yaml", "set/images/train"])
@pytest.mark.parametrize(("shape", "points"), [("1, 2", ".42 .45"), ("1, 3", ".42 .45 2"), ("2, 3", "0 0 0 .4 .4 1")])
def test_keypoints_leave_the_box_as_it_is(path, shape, points):
    photo("set/images/train/a.jpg"), write("set/labels/train/a.txt", f"0 .4 .4 .2 .2 {points}\n0 .4 .4 .2 .2\n")
    write("set/labels/classes.txt", "weed")
    write("set/data.yaml", f"train: images/train\nkpt_shape: [{shape}]\nnames: [weed]")
    dataset = Reader().load([path])
    np.testing.assert_allclose(dataset.labels.xyxy, [[0.3, 0.3, 0.5, 0.5]] * 2)
    assert not dataset.has_masks
    assert dataset.labels.scores.tolist() == [1, 1]


def test_brush_masks_marked_as_crowds_can_be_taken_as_plants(bindweed):
    photo("set/images/default/a.jpg"), write("set/annotations/instances_default.json", coco(iscrowd=1))
    write("found/a.txt", "0 .3 .3 .4 .4 .9")
    assert [fault["kind"] for fault in bindweed.json("data", "check", "set", status=1)["faults"]] == ["crowd"]
    advice = bindweed.error("map", "--gt", "set", "--pred", "found").split()[-1]
    assert bindweed.json("map", "--gt", "set", "--pred", "found", advice)["map"] == 1


@pytest.mark.parametrize(
    ("photos", "labels"),
    [
        ("images/{}", "annotations/instances_{}.json"),
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images", "{}.json"),
    ],
)
def test_a_coco_file_for_each_split(photos, labels):
    for split in ("train", "val"):
        (
            photo(f"set/{photos.format(split)}/{split}1.jpg"),
            write(f"set/{labels.format(split)}", coco(file=f"{split}1.jpg")),
        )
    parts = Reader().train_and_valid(["set"])
    assert [[Path(one.path).name for one in part.photos if one.exists] for part in parts] == [
        ["train1.jpg"],
        ["val1.jpg"],
    ]


def test_labelme_shapes(bindweed):
    brush = base64.b64encode(cv2.imencode(".png", np.full((4, 6), 255, np.uint8))[1]).decode()
    shapes = [
        {"label": "weed", "points": [[30, 20], [6, 4]], "shape_type": "rectangle"},
        {"label": "weed", "points": [[48, 8], [48, 14]], "shape_type": "circle"},
        {"label": "beet", "points": [[0, 30], [6, 30], [6, 34], [0, 34]], "group_id": 1},
        {"label": "beet", "points": [[12, 36], [17, 39]], "shape_type": "mask", "mask": brush, "group_id": 1},
        {"label": "stem", "points": [[9, 9]], "shape_type": "point"},
        {"label": "row", "points": [[3, 3], [9, 9]], "shape_type": "line"},
    ]
    document = {"shapes": shapes, "imagePath": "..\\images\\a.jpg", "imageWidth": 60, "imageHeight": 40}
    photo("set/images/a.jpg"), write("set/labels/a.json", json.dumps(document))
    for path in ("set", "set/labels/a.json"):
        dataset = Reader().load([path])
        assert (dataset.names, dataset.photos[0].exists) == (("beet", "weed"), True)
        np.testing.assert_allclose(dataset.labels.pixels(60, 40), [[6, 4, 30, 20], [42, 2, 54, 14], [0, 30, 18, 40]])
    assert (read_mask(dataset, 0, (60, 40)) == 1).sum() == 48
    assert "shape 6, a line" in bindweed("data", "check", "set").stdout


@pytest.mark.parametrize("form", FORMS)
def test_a_zip_of_any_form(bindweed, form):
    for split in ("train", "valid"):
        photo(f"set/{split}/é {split}.jpg", label=BOX)
    write("set/obj.names", "beet\nweed")
    balance = bindweed.json("data", "convert", "set", "--to", form, "--out", "wrapper/export")["splits"]
    shutil.make_archive("export", "zip", "wrapper")
    shutil.rmtree("wrapper")
    assert bindweed.json("data", "check", "export.zip") == {"splits": balance, "faults": []}


def test_a_zip_stays_in_its_folder_and_a_bomb_or_a_broken_one_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("../../../a.txt", BOX)
    assert len(Reader().load(["a.zip"]).labels) == 1
    assert not Path("a.txt").exists()
    data = Path("a.zip").read_bytes()
    size = data.index(b"PK\1\2") + 24
    with pytest.raises(BindweedError, match="past the limit"):
        Reader().load([write("b.zip", data[:size] + b"\0\0\0\x70" + data[size + 4 :])])
    with pytest.raises(BindweedError, match="cut short"):
        Reader().load([write("c.zip", data[:-30])])


@pytest.mark.parametrize(
    ("file", "form"),
    [("bboxes/a.csv", "as CSV"), ("via.json", "neither COCO nor"), ("a.tfrecord", "TFRecord"), ("x", "no labels")],
)
def test_a_set_without_labels_fails_check_and_names_the_form_it_has(bindweed, file, form):
    photo("set/images/a.jpg"), write(f"set/{file}", "20,16,60,48,1")
    assert form in bindweed("data", "check", "set", status=1).stdout
    assert form in bindweed.error("anchors", "set")


@pytest.mark.parametrize(
    ("names", "given", "counts"),
    [
        (("weed: galium aparine", "crop: beta vulgaris"), (), [1, 1]),
        (("caruru_weed", "grassy_weed", "soy"), (), [0, 2]),
        (("Weeds", "SugarBeet", "it's, a=b $x"), (), [1, 1]),
        (("bindweed", "weed beet", "wild beet"), (), [0, 2]),
        (("galium", "poa"), (), [0, 2]),
        (("bv", "weed"), ("--class-map", "bv=beet"), [1, 1]),
    ],
)
def test_class_map_advice_works_when_pasted_and_never_makes_a_weed_the_crop(bindweed, names, given, counts):
    photo("ours/b.jpg", label=""), write("ours/classes.txt", "sugar_beet\nweed\nunused_weed\nrare_weed")
    photo("theirs/a.jpg"), write("theirs/labels.json", coco(names))
    call = "data", "convert", "ours", "theirs", "--to", "voc", "--out", "out", *given
    message = bindweed.error(*call)
    advice = shlex.split(message[message.index("--class-map") :])
    assert list(bindweed.json(*call, *advice)["splits"]["all"]["boxes"].values())[:2] == counts


def test_check_finds_grey_deep_and_holed_photos(bindweed):
    data = photo("set/holed.jpg", (200, 200), "0 .5 .5 .2 .2").read_bytes()
    pixels = cv2.imread("set/holed.jpg")
    write("set/holed.jpg", data[:5000] + data[9000:])
    for name, values in (("grey", pixels[..., 0]), ("deep", pixels.astype(np.uint16) * 16)):
        cv2.imwrite(str(write(f"set/{name}.txt").with_suffix(".png")), values)
    faults = bindweed.json("data", "check", "set", status=1)["faults"]
    assert [(one["kind"], Path(one["path"]).stem) for one in faults] == [
        ("unreadable photo", "holed"),
        ("bit depth", "deep"),
        ("grey photo", "grey"),
        ("unusable photo", "deep"),  # it is only noise
    ]


def test_results_inside_a_set_are_not_read_back(bindweed):
    photo("set/a.jpg", label=BOX)
    for form in (*FORMS, "darknet"):
        balance = bindweed.json("data", "convert", "set", "--to", form, "--out", f"set/{form}")["splits"]["all"]
        assert (balance["photos"], balance["unlabelled"]) == (1, 0)


@pytest.mark.parametrize("form", FORMS)
def test_names_in_latin_1_or_with_a_line_end_convert_and_read_back(bindweed, form):
    data = photo("a.jpg").read_bytes()
    for stem in (os.fsdecode(b"S\xfcd"), os.fsdecode(b"S\xe4d"), "a\nb"):
        write(f"set/{stem}.jpg", data), write(f"set/{stem}.txt", BOX)
    out = os.fsdecode(b"\xe9t\xe9")
    bindweed("data", "convert", "set", "--to", form, "--out", out)
    dataset = Reader().load([Path(out, "obj.data" if form == "darknet" else "")])
    assert [one.exists for one in dataset.photos] == [True] * 3


@pytest.mark.slow
def test_odd_names_go_through_detect_map_and_synth(bindweed, scenes):
    for index, stem in enumerate((os.fsdecode(b"S\xfcd"), "a\nb")):
        for suffix in (".jpg", ".txt"):
            write(f"set/{stem}{suffix}", (scenes / f"drawn_{index}{suffix}").read_bytes())
    for again in ((), ("--resume",), ()):
        bindweed("detect", "set", "--out", "found", *again)
    assert bindweed.json("map", "--gt", "set", "--pred", "found", "--report", "report")["photos"] == 2
    bindweed("synth", "set", "--out", "made", "--count", 3)
    assert "leak" in [one["kind"] for one in bindweed.json("data", "check", "made", "set", status=1)["faults"]]


def test_predictions_for_a_latin_1_name_are_read_back(bindweed):
    stem = os.fsdecode(b"set/S\xfcd")
    write(f"{stem}.jpg", photo("a.jpg").read_bytes()), write(f"{stem}.txt", BOX)
    box = {"center_x": 0.5, "center_y": 0.5, "width": 0.2, "height": 0.2}
    found = {"class_id": 1, "name": "class_1", "relative_coordinates": box, "confidence": 0.9}
    write("found.json", json.dumps([{"frame_id": 1, "filename": f"{stem}.jpg", "objects": [found]}]))
    assert bindweed.json("map", "--gt", "set", "--pred", "found.json")["map"] == 1


def test_a_lost_validation_list_does_not_stop_those_who_read_only_training():
    photo("a.jpg", label=BOX), write("list.txt", "a.jpg"), write("obj.data", "train=list.txt\nvalid=gone.txt")
    assert len(Reader().load(["obj.data"], "train").photos) == 1
    with pytest.raises(BindweedError, match=r"gone\.txt"):
        Reader().train_and_valid(["obj.data"])


def test_a_manifest_of_version_1_opens_whole():
    write("made/manifest.json", (STORED / "synth-manifest-1.json").read_bytes())
    sources = json.loads(Path("made/manifest.json").read_text())["sources"]
    for name in sources:
        photo(f"made/{name}", label=BOX)
    shown = photos_shown(Reader().load(["made"]))
    assert [paths[1:] for paths in shown] == list(sources.values())
    assert all(len(paths) > 1 for paths in shown)
