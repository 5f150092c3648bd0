"""All that a set holds is used, or named in a refusal."""

import json
import shutil
import struct
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import photo, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.datasets.writing import FORMS, splits_to_copy, write_splits

BOX = "1 .3 .3 .4 .4\n"
BNDBOX = "<bndbox><xmin>6</xmin><ymin>4</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
MASK = np.zeros((40, 60), np.uint8)
MASK[4:20, 6:30], MASK[30:34, 40:50] = 1, 2


def voc(inside=BNDBOX, name="weed", count=1):
    return "<annotation>" + f"<object><name>{name}</name>{inside}</object>" * count + "</annotation>"


def coco(file="a.jpg", **extra):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [6, 4, 24, 16], **extra}]
    images = [{"id": 1, "file_name": file, "width": 60, "height": 40}]
    return json.dumps({"images": images, "categories": [{"id": 1, "name": "weed"}], "annotations": boxes})


def labelme(kind="rectangle", points=((6, 4), (30, 20))):
    return json.dumps({"shapes": [{"label": "weed", "shape_type": kind, "points": points}]})


def make(files):
    for name, content in files.items():
        if content is None:
            photo(f"set/{name}")
        elif isinstance(content, np.ndarray):
            PIL.Image.fromarray(content).save(write(f"set/{name}"))
        else:
            write(f"set/{name}", content)


def load(path="set"):
    return Reader().load([path])


def named_boxes(dataset):
    corners = dataset.labels.pixels(60, 40).round().astype(int).tolist()
    return sorted(
        (dataset.names[class_id], *box) for class_id, box in zip(dataset.labels.classes, corners, strict=True)
    )


SHARED_SETS = {
    "background-name/set": {"crop": 2, "weed": 4},
    "class-map-advice/set": ...,
    "coco-brush-crowd/set": None,
    "coco-split-folders/set": ...,
    "csv-boxes/set": None,
    "cvat-rotated-box/set": {"weed": 1},
    "darkmark-cache/project": ...,
    "darknet-labels-file/set": ...,
    "labelme-json/set": ...,
    "labels-in-own-folder/set": ...,
    "labels-txt-names/set": {"crop": 3, "weed": 3},
    "phenobench-layout/set": None,
    "pose-labels/xy": ...,
    "pose-labels/xyv": ...,
    "quadrilateral-shape/set": {"crop": 3, "weed": 3},
    "voc-boxes-and-masks/set": {"crop": 3, "weed": 3},
    "zip-names/windows.zip": ...,
    "zip-names/winrar.zip": ...,
    "zipped-set/export.zip": ...,
}


@pytest.mark.parametrize(("name", "boxes"), SHARED_SETS.items())
def test_check_passes_exactly_what_train_and_convert_read(bindweed, shared, name, boxes):
    """`boxes` is None for a set that is refused, and ... where any count will do."""
    path, status = shared / "faults" / name, int(boxes is None)
    checked = bindweed.json("data", "check", path, status=status)
    bindweed("data", "convert", path, "--to", "coco", "--out", "out", status=status)
    if status:
        with pytest.raises(BindweedError):
            Reader().train_and_valid([path])
        return
    parts = [PhotoStore(one.with_pixels(), tuple).dataset for one in Reader().train_and_valid([path]) if one]
    assert bindweed.json("data", "check", "out")["splits"] == checked["splits"]
    assert [dict(zip(one.names, one.class_counts, strict=True)) for one in parts] == [
        split["boxes"] for split in checked["splits"].values()
    ]
    assert not any(one.unlabelled for one in parts)
    assert boxes in (..., checked["splits"].get("all", {}).get("boxes"))


ROTATION = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
WEED, TURNED = [("weed", 6, 4, 30, 20)], [("weed", 10, 0, 26, 24)]
BOTH = [("crop", 6, 4, 30, 20), ("weed", 40, 30, 50, 34)]


@pytest.mark.parametrize(
    ("files", "boxes"),
    [
        ({"a.json": coco(attributes={"occluded": False, "rotation": 90})}, TURNED),
        ({"a.xml": voc(BNDBOX + ROTATION)}, TURNED),
        ({"a.json": labelme("quadrilateral", [(6, 5), (30, 4), (29, 20), (7, 19)])}, WEED),
        ({"labels_x/a.txt": BOX, "labels.txt": "crop\nweed"}, WEED),
        ({"export/voc/a.xml": voc()[:12] + "<size><width>60</width><height>40</height></size>" + voc()[12:]}, WEED),
        ({"export/coco/labels.json": coco("upload/3/a.jpg")}, WEED),
        ({"a.txt": BOX, "a.xml": voc(), "a.json": '{"mark": []}', "classes.txt": "crop\nweed"}, WEED),
        ({"a.xml": voc(), "guesses/a.txt": BOX * 2}, WEED),
        ({"a.xml": voc(), "darkmark_image_cache/zoom/0.jpg": None, "darkmark_image_cache/zoom/0.txt": BOX}, WEED),
        ({"masks/a.png": MASK, "classes.txt": "background\ncrop\nweed"}, BOTH),
        ({"masks/a.png": MASK, "labels.txt": "__ignore__\n_background_\ncrop\nweed"}, BOTH),
        ({"masks/a.png": MASK, "a.txt": BOX, "classes.txt": "soil\ncrop\nweed"}, BOTH),
        ({"masks/a.png": MASK, "a.txt": "0" + BOX[1:], "classes.txt": "crop\nweed"}, BOTH),
        ({"SegmentationClass/a.png": MASK // 2, "a.xml": voc()}, [*WEED, BOTH[1]]),
    ],
)
def test_what_other_tools_write_is_read_whole(bindweed, files, boxes):
    make({"a.jpg": None, **files})
    dataset = load()
    assert (named_boxes(dataset), [photo.exists for photo in dataset.photos]) == (boxes, [True])
    assert set(dataset.names) <= {"crop", "weed"}
    bindweed("data", "convert", "set", "--to", "darknet", "--out", "out")
    assert named_boxes(load("out")) == boxes


def test_roboflows_voc_polygon_is_the_outline():
    corners = "<x1>6</x1><y1>4</y1><x2>30</x2><y2>4</y2><x3>30</x3><y3>20</y3><x4>6</x4><y4>20</y4>"
    make({"a.jpg": None, "a.xml": voc(f"{BNDBOX}<polygon>{corners}</polygon>")})
    assert (read_mask(load(), 0, (60, 40)) == (MASK == 1)).all()


def test_masks_that_never_show_the_last_class_are_doubted(bindweed):
    make({"a.jpg": None, "masks/a.png": MASK, "classes.txt": "Boden\ncrop\nweed"})
    assert "If Boden is value 0" in bindweed("data", "check", "set").stdout


def test_a_boxed_plant_that_the_mask_lacks_is_not_soil():
    make({"a.jpg": None, "masks/a.png": MASK * (MASK == 2), "a.txt": "0" + BOX[1:], "classes.txt": "crop\nweed"})
    assert (read_mask(load(), 0, (60, 40)) == np.where(MASK == 1, UNKNOWN, MASK)).all()


@pytest.mark.parametrize("form", FORMS)
def test_outlines_keep_their_classes_where_the_names_start_with_the_background(bindweed, form):
    make({"a.jpg": None, "a.txt": "1 .1 .1 .5 .1 .5 .5 .1 .5", "classes.txt": "background\ncrop\nweed"})
    bindweed("data", "convert", "set", "--to", form, "--out", "out")
    dataset = load("out")
    assert named_boxes(dataset) == BOTH[:1]
    assert dataset.names[read_mask(dataset, 0, (60, 40)).max() - 1] == "crop"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": BOX, "b.jpg": None, "b.xml": voc()}, "b.xml"),
        ({"a.txt": "", "a.json": labelme()}, "a.json: it marks 1 plants"),
        ({"a.txt": BOX, "b.jpg": None, "all.json": coco("b.jpg")}, "all.json"),
        ({"a.txt": BOX, "b.jpg": None, "ann/b.jpg.json": '{"objects": []}'}, "neither COCO nor LabelMe"),
        ({"a.txt": BOX, "b.jpg": None, "later/b.txt": BOX}, "later/b.txt"),
        ({"my_points.csv": "photo,x,y,class"}, "my_points.csv"),
        ({"train/b.jpg": None, "val/c.jpg": None, "x/d.jpg": None, "x/all.json": coco("d.jpg")}, "x/all.json"),
        ({"labels/0f3a-a.txt": BOX}, "none of its 1 photo"),
        ({"images/b.jpg": None, "semantics/b.png": MASK}, "a mask that is not read"),
        ({"images/b.jpg": None, "masks/b.tif": MASK}, "must be a PNG"),
        ({"masks/a.png": MASK, "classes.txt": "crop\nweed\nbackground"}, "values are unclear"),
        ({"a.json": labelme("spline", [(1, 2), (9, 3), (5, 8)])}, "'spline', which is not read"),
        ({"a.json": coco(angle=0.3)}, "upright bbox"),
        ({"a.json": coco(bbox=[0.1, 0.1, 0.4, 0.4])}, "fractions"),
        ({"a.xml": voc("<robndbox><cx>9</cx></robndbox>")}, "upright"),
        ({"a.xml": voc(BNDBOX * 2)}, "2 <bndbox>, but 1 <object>"),
        ({"a.txt": "0 .4 .4 .2 .2 .4 .4 2 .5 .5 2"}, "a.txt:1"),
        ({"a.txt": BOX, "train/b.jpg": None, "train/b.txt": BOX, "val/c.jpg": None}, "outside its split folders"),
    ],
)
def test_what_is_not_read_is_refused_by_every_command(bindweed, files, cause):
    make({"a.jpg": None, **files})
    assert cause in bindweed("data", "check", "set", status=1).output
    assert cause in bindweed.error("data", "convert", "set", "--to", "coco", "--out", "out")
    with pytest.raises(BindweedError, match=cause):
        Reader().train_and_valid(["set"])


@given(st.lists(st.sets(st.sampled_from(["txt", "xml", "json"])), min_size=1, max_size=4), st.booleans())
def test_any_mix_of_formats_gives_every_box_or_a_refusal(formats, is_apart):
    shutil.rmtree("set", ignore_errors=True)
    texts = {"txt": BOX, "xml": voc(), "json": labelme()}
    for number, suffixes in enumerate(formats):
        make({f"{number}.jpg": None} | {f"{one}/" * is_apart + f"{number}.{one}": texts[one] for one in suffixes})
    make({"classes.txt": "crop\nweed"})
    try:
        assert named_boxes(load()) == WEED * sum(map(bool, formats))
    except BindweedError:
        assert is_apart or len(set().union(*formats)) != 1


def test_both_spellings_of_a_split_are_read_and_a_stray_picture_hides_no_split():
    make({f"{name}/{name}.jpg": None for name in ("train", "val", "valid")} | {"chart.png": MASK})
    make({f"{name}/{name}.txt": BOX for name in ("train", "val", "valid")})
    assert [len(part.photos) for part in Reader().train_and_valid(["set"])] == [1, 2]


def test_a_class_that_only_validation_has_is_kept():
    make({"train/a.jpg": None, "train/a.xml": voc(), "val/b.jpg": None, "val/b.xml": voc()[:-13] + voc(name="a")[12:]})
    train, valid = Reader().train_and_valid(["set"])
    assert (train.names, valid.names, named_boxes(train)) == (("a", "weed"), ("a", "weed"), WEED)


def packed(members):
    with zipfile.ZipFile("set.zip", "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a name that is there twice
        for name, content in members:
            archive.writestr(name, content)
    return Path("set.zip")


@pytest.mark.parametrize(("code_page", "stems"), [("cp437", ["Rübe", "Räbe"]), ("cp866", ["свекла", "сорняк"])])
def test_zip_names_in_a_windows_code_page(code_page, stems):
    files = {
        stem + suffix: data for stem in stems for suffix, data in ((".jpg", photo("a.jpg").read_bytes()), (".txt", BOX))
    }
    members = {name: zipfile.ZipInfo(str(number) * len(name)) for number, name in enumerate(files, 5)}
    for name, member in members.items():
        if code_page != "cp437":  # as WinRAR does
            field = struct.pack("<BI", 1, zlib.crc32(name.encode(code_page))) + name.encode()
            member.extra = struct.pack("<HH", 0x7075, len(field)) + field
    data = packed((members[name], content) for name, content in files.items()).read_bytes()
    for name, member in members.items():
        data = data.replace(member.filename.encode(), name.encode(code_page))
    assert sorted(Path(one.path).stem for one in load(write("set.zip", data)).photos if one.exists) == sorted(stems)


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "two files"), ("./a.txt", "two files"), ("b.zip", "another")])
def test_no_member_of_a_zip_is_lost(name, cause):
    with pytest.raises(BindweedError, match=cause):
        load(packed([("a.txt", BOX), (name, BOX)]))


@pytest.mark.parametrize("step", ["write", "remove"])
def test_a_killed_convert_is_unfinished_until_it_is_run_again(bindweed, monkeypatch, step):
    make({f"train/{number}.{suffix}": text for number in range(4) for suffix, text in (("jpg", None), ("txt", BOX))})
    call = "data", "convert", "set", "--to", "yolo", "--out", "out"
    bindweed(*call)
    original = getattr(OutputFolder, step)

    def dies(folder, name, *arguments):
        if name.endswith("2.txt"):
            raise KeyboardInterrupt
        original(folder, name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, step, dies)
        with pytest.raises(KeyboardInterrupt):
            write_splits(splits_to_copy(["set"], Reader()), "yolo", OutputFolder("out", "data"))
    for path in ("out", "out/train", "out/train/images"):
        assert "unfinished" in bindweed.error("data", "check", path)
    bindweed(*call)
    assert len(load("out").labels) == 4


LOG = "1 0.52 0.31 0.2 0.1\n2 0.4 0.3 0.2 0.1\n"
CLUTTER = {"README.txt": "Field 3, 2024 05", "Thumbs.db": b"\xd0\0", "plan.xlsx": b"PK", "args.yaml": "task: detect"}


@pytest.mark.parametrize("log", [LOG, "1 7.5 3.2\n", "epoch loss map\n1 0.5 0.1\n", ""])
@pytest.mark.parametrize(
    "labels",
    [
        {"a.txt": BOX},
        {"mine/a.txt": BOX},
        {"a.xml": voc()},
        {"masks/a.png": MASK},
        {"Points.CSV": "photo,x,y,class\na.jpg,.5,.5,weed"},
    ],
)
def test_a_log_and_other_clutter_change_nothing(bindweed, labels, log):
    make({"a.jpg": None, **labels})
    clean = bindweed.json("data", "check", "set")["splits"]
    make({"train_log.txt": log, **CLUTTER})
    assert bindweed.json("data", "check", "set")["splits"]["all"]["boxes"] == clean["all"]["boxes"]
    assert bindweed.json("data", "convert", "set", "--to", "voc", "--out", "out")["splits"] == clean


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"a.txt": BOX, "log.txt": LOG}, "log.txt: no photo has its name"),
        ({"a.txt": BOX, "gone.txt": BOX}, "gone.jpg"),
        ({"a.txt": BOX, "Train.txt": "a.jpg", "Validation.txt": "b.jpg"}, "it lists a split"),
        ({"a.xml": voc(), "ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"}, "it lists a split"),
    ],
)
def test_what_is_passed_over_is_named(bindweed, files, warning):
    make({"a.jpg": None, **files})
    assert warning in bindweed("data", "check", "set").stdout
    assert warning in bindweed("data", "convert", "set", "--to", "coco", "--out", "out").stderr


def test_classes_that_differ_only_in_spelling_are_named(bindweed):
    make({"a.jpg": None, "a.xml": voc(name="Sugar beet"), "b.jpg": None, "b.xml": voc(name="sugar_beet")})
    assert "sugar_beet and Sugar beet are two classes" in bindweed("data", "check", "set").stdout


def test_a_coco_file_that_is_no_split_is_named(bindweed):
    for subset in ("Train", "Validation", "default"):
        make({f"images/{subset}/a.jpg": None, f"annotations/instances_{subset}.json": coco()})
    assert "instances_default.json" in bindweed.error("data", "check", "set")


def test_only_the_sets_own_yaml_may_have_any_name():
    make({"images/train/a.jpg": None, "labels/train/a.txt": BOX, **CLUTTER})
    write("coco.yaml", "names: [person, bicycle]")
    assert load().names == ("class_0", "class_1")
    make({"weeds.yml": "path: /content\nnames: [crop, weed]"})
    assert load().names == ("crop", "weed")


def test_the_temporary_folder_of_a_zip_is_in_no_name(bindweed):
    make({"a.jpg": None, "a.txt": BOX, "b.jpg": None})
    shutil.make_archive("set", "zip", "set")
    assert bindweed("data", "check", "set.zip").stdout.startswith("set.zip/b.jpg: ")
    bindweed("data", "convert", "set", "set.zip", "--to", "darknet", "--out", "out")
    assert sorted(path.name for path in Path("out").glob("*.jpg")) == ["set.zip_a.jpg", "set_a.jpg"]
