import json
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks
from samples import photo, write
from skimage.measure import points_in_poly

from bindweed_cli.core.boxes import iou
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.formats.coco import outline_of
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.outlines import bridged, drawn
from bindweed_cli.datasets.writing import FORMS

SIZE = (60, 40)
MASK = np.zeros((40, 60), np.uint8)
MASK[4:20, 6:30], MASK[8:12, 10:14], MASK[30:34, 40:50] = 1, 0, 2  # a beet with a hole, and a weed
BOXES = "0 .3 .3 .4 .4\n1 .75 .8 .166667 .1\n"
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 16)], np.uint8)


def mask_of(path, **settings):
    return read_mask(Reader(**settings).load([path]), 0, SIZE)


def save(path, pixels, palette=None):
    picture = PIL.Image.fromarray(pixels)
    if palette is not None:
        picture.putpalette(palette.tobytes())
    picture.save(write(path))


def encoded(pixels):
    return {"size": pixels.shape, "counts": coco_masks.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()}


def write_coco(segmentations):
    plants = [{"image_id": 1, "category_id": index, "segmentation": one} for index, one in enumerate(segmentations)]
    categories = [{"id": 0, "name": "beet"}, {"id": 1, "name": "weed"}]
    photo("set/a.jpg")
    write(
        "set/a.json",
        json.dumps({"images": [{"id": 1, "file_name": "a.jpg"}], "categories": categories, "annotations": plants}),
    )


@given(st.integers(0, 9999))
def test_a_polygon_holds_the_pixels_that_scikit_image_finds_in_it(seed):
    polygon = np.random.default_rng(seed).uniform(-0.3, 1.3, (3 + seed % 6, 2))
    centres = (np.argwhere(np.ones(SIZE[::-1]))[:, ::-1] + 0.5) / SIZE
    assert (drawn([polygon], SIZE).ravel() == points_in_poly(centres, polygon)).all()


@given(st.integers(0, 9999), st.floats(0, 1), st.integers(1, 4))
def test_run_lengths_give_back_exactly_what_pycocotools_encoded(seed, share, grain):
    pixels = (np.random.default_rng(seed).random((9, 13)) < share).repeat(grain, 0).repeat(grain, 1)
    pixels = np.pad(pixels, [(seed % 3, seed % 5), (seed % 7, seed % 2)])
    outline, size = outline_of(encoded(pixels)), pixels.shape[::-1]
    assert (drawn(outline, size) == pixels).all()
    assert not outline or (drawn([bridged(outline).round(6)], size) == pixels).all()


@pytest.mark.parametrize("counts", [[5, 5], [2401, -1], "~~~~~~~~~~~~~~~", None, [[1], 2], [2**70]])
def test_runs_that_do_not_fill_their_size_give_no_outline(counts):
    assert outline_of({"size": [40, 60], "counts": counts}) is None


def test_a_box_without_an_outline_is_unknown_and_boxes_alone_give_no_mask():
    photo("set/a.jpg", label=BOXES)
    assert mask_of("set") is None
    write("set/a.txt", "0 .3 .3 .4 .4\n1 .1 .1 .2 .1 .2 .2 .1 .2")
    assert dict(zip(*np.unique(mask_of("set"), return_counts=True), strict=True)).keys() == {0, 2, 255}
    assert (mask_of("set") == 2).sum() == 24


@pytest.mark.parametrize("has_boxes", [True, False])
@pytest.mark.parametrize(
    ("file", "pixels", "palette", "table"),
    [
        ("masks/a.png", MASK, None, None),
        ("masks/a.png", MASK.astype(np.uint16).repeat(2, 0).repeat(2, 1), None, None),
        ("masks/a.png", np.dstack([MASK] * 3), None, None),
        ("masks/a.png", MASK, COLOURS, None),
        ("masks/a.png", COLOURS[MASK], None, ("colours.txt", "beet 0 255 0\nweed #FF0010")),
        (
            "masks/a.png",
            COLOURS[MASK],
            None,
            ("class_dict.csv", 'name,r,g,b\r\nsoil,0,0,0\r\n"beet",0,255,0\r\nweed,255,0,16'),
        ),
        ("masks/a.png", COLOURS[MASK], None, ("colors.csv", "id;B;G;R;Class;note\n1;0;255;0;beet;\n2;16;0;255;weed;x")),
        ("masks/a.png", 2 - MASK, COLOURS[::-1], ("label_colors.txt", "0 255 0\tbeet\n255 0 16\tweed")),
        (
            "SegmentationClass/a.png",
            COLOURS[MASK],
            None,
            ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nbeet:0,255,0::\nweed:255,0,16::"),
        ),
        ("images/a_mask.png", MASK * 7, None, ("_classes.csv", "Pixel Value, Class\n0, background\n7, beet\n14, weed")),
    ],
)
def test_mask_files_in_every_coding_with_boxes_or_alone(bindweed, has_boxes, file, pixels, palette, table):
    photo("set/images/a.jpg"), save(f"set/{file}", pixels, palette)
    write(f"set/{table[0]}", table[1]) if table else write("set/classes.txt", "beet\nweed")
    if has_boxes:
        write("set/labels/a.txt", BOXES)
    dataset = Reader().load(["set"])
    assert (dataset.names, dataset.unlabelled, dataset.labels.classes.tolist()) == (("beet", "weed"), [], [0, 1])
    np.testing.assert_allclose(dataset.labels.pixels(*SIZE), [[6, 4, 30, 20], [40, 30, 50, 34]], atol=1e-3)
    assert (read_mask(dataset, 0, SIZE) == MASK).all()
    assert not bindweed.json("data", "check", "set")["faults"]


def test_a_black_and_white_mask_shows_the_one_class():
    photo("set/images/a.jpg"), save("set/masks/a.png", (MASK > 0) * np.uint8(255))
    assert (mask_of("set") == (MASK > 0)).all()


def test_masks_follow_renamed_ignored_and_joined_classes():
    photo("set/a.jpg", label=BOXES), save("set/masks/a.png", MASK), write("set/classes.txt", "beet\nweed")
    assert (mask_of("set", class_map={"beet": None}) == (MASK == 2)).all()
    assert (mask_of("set", class_map={"beet": "weed"}) == (MASK > 0)).all()
    photo("other/b.jpg", label=BOXES), write("other/classes.txt", "weed\nbeet")
    assert (read_mask(Reader().load(["other", "set"]), 1, SIZE) == np.array([0, 2, 1])[MASK]).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", ["run lengths", "file"])
def test_convert_keeps_every_pixel_and_counts_the_polygons_it_cannot_keep(bindweed, form, source):
    if source == "file":
        photo("set/a.jpg", label=BOXES), save("set/masks/a.png", MASK)
    else:
        write_coco([encoded(MASK == 1), encoded(MASK == 2)])
    told = bindweed("data", "convert", "set", "--to", form, "--out", "out").stderr
    assert (mask_of("out") == MASK).all()
    assert ("2 polygons" in told) == (source != "file" and form in ("darknet", "voc"))
    np.testing.assert_allclose(
        Reader().load(["out"]).labels.pixels(*SIZE), [[6, 4, 30, 20], [40, 30, 50, 34]], atol=1e-3
    )


@pytest.mark.parametrize(
    ("pixels", "status", "message"),
    [
        (MASK * 4, 1, "the value 4, which is no class"),
        (COLOURS[MASK], 1, "colours.txt"),
        (MASK.T.copy(), 1, "is 40x60, but its photo is 60x40"),
        (MASK * (MASK == 1), 0, "has no weed in this box"),
        (np.maximum(MASK, MASK[::-1] == 1), 0, "50% of its beet is in no box"),
    ],
)
def test_check_finds_bad_masks(bindweed, pixels, status, message):
    photo("set/a.jpg", label=BOXES), save("set/masks/a.png", pixels), write("set/classes.txt", "beet\nweed")
    assert message in bindweed("data", "check", "set", status=status).stdout


def test_a_colour_outside_the_table_is_named():
    photo("set/images/a.jpg"), save("set/masks/a.png", COLOURS[MASK]), write("set/colors.txt", "beet 0 255 0")
    with pytest.raises(BindweedError, match="#ff0010"):
        mask_of("set")


def test_boxes_from_real_masks_are_the_sets_own(shared):
    for folder in ("images", "masks"):
        for path in sorted((shared / "data/bonn" / folder).iterdir())[:8]:
            write(f"set/{folder}/{path.name}", path.read_bytes())
    found, truth = Reader().load(["set"]).labels, Reader().load([shared / "data/bonn"]).labels
    truth = truth[truth.photos < 8]
    assert len(found) == len(truth)
    assert (iou(truth.xyxy[:, None], found.xyxy) * (truth.photos[:, None] == found.photos)).max(axis=1).min() > 0.95


def green_pixels(image, boxes):
    return [image[..., 1].astype(np.float32) - 140] * len(boxes)


def field_with_boxes(size, plants):
    image = np.full((size[1], size[0], 3), (80, 100, 120), np.uint8)
    for x, y, radius in plants:
        cv2.circle(image, (x, y), radius, (40, 180, 60), -1)
    cv2.imwrite(str(write("set/a.png")), image)
    rows = [(0, *(np.array([x, y, 2 * r + 6, 2 * r + 6]) / (size * 2))) for x, y, r in [*plants, (30, 30, 9)]]
    np.savetxt("set/a.txt", rows)
    return image[..., 1] == 180


@pytest.mark.parametrize("form", ["coco", "darknet"])
def test_outlines_are_drawn_in_windows_and_stay_marked_as_model_labelled(bindweed, monkeypatch, form):
    monkeypatch.setattr("bindweed_cli.datasets.outlining._segmenter", lambda model, device: green_pixels)
    plants = field_with_boxes((2000, 1100), [(500, 500, 200), (770, 780, 10), (1985, 1085, 10)])
    assert "Outlined 3 of 4 boxes" in bindweed("data", "outline", "set", "--out", "out", "--to", form).stderr
    assert "model-labelled" in bindweed("data", "convert", "out", "--to", "coco", "--out", "again").stderr
    dataset = Reader().load(["again"])
    assert dataset.photos[0].outlined_by == "facebook/sam2.1-hiera-tiny"
    assert ((read_mask(dataset, 0, (2000, 1100)) == 1) == plants).all()
    np.testing.assert_allclose(dataset.labels.xyxy, Reader().load(["set"]).labels.xyxy, atol=1e-5)


def test_an_outline_of_the_soil_around_a_plant_is_rejected(bindweed, monkeypatch):
    def soil(image, boxes):
        return [-one for one in green_pixels(image, boxes)]

    monkeypatch.setattr("bindweed_cli.datasets.outlining._segmenter", lambda model, device: soil)
    field_with_boxes((200, 100), [(120, 50, 20)])
    bindweed("data", "outline", "set", "--out", "out")
    assert Reader().load(["out"]).labels.outlines[0] is None


@pytest.mark.slow
def test_segment_anything_outlines_real_soy_as_its_labellers_did(bindweed, shared):
    pytest.importorskip("transformers")
    truth = Reader().load([shared / "data/soy/valid"])
    labels = truth.labels.of_photo(0)
    write("set/a.jpg", Path(truth.photos[0].path).read_bytes())
    np.savetxt("set/a.txt", np.column_stack([labels.classes, labels.cxcywh]))
    bindweed("data", "outline", "set", "--out", "out", "--device", "cpu")
    found, wanted = (read_mask(one, 0, (640, 640)) for one in (Reader().load(["out"]), truth))
    assert ((found == wanted) & (wanted > 0)).sum() / ((found > 0) | (wanted > 0)).sum() > 0.75
