"""The ladder's rules, on looks that are written out here, and the bundled model on large photos."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from samples import ROOT, assert_same_rows, blob_model, json_table, mosaic_of, table

from bindweed_cli import Boxes, load, read_photo, score, tiled
from bindweed_cli.core.boxes import iou
from bindweed_cli.core.masks import Leaves
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect import ladder
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Look

SCENE = ROOT / "examples/drawn/drawn_0.jpg"
BEET, WEED = 0, 1
RECORD = Record(("beet", "weed"), (512, 512), True, "bindweed", 32)


@pytest.fixture(scope="module")
def detector():
    return load()


@pytest.fixture(scope="module")
def valid(shared):
    return Reader().load([shared / "data/beet/valid"])


def look(leaves, boxes, side):
    """Make a look from (corners, class) of leaves and (corners, class, score) of boxes, in a photo of 1,024 px."""
    kinds = np.zeros((1024, 1024), np.uint8)
    for (left, top, right, bottom), class_id in leaves:
        kinds[top:bottom, left:right] = class_id + 1
    kinds = cv2.resize(kinds, (side // 2, side // 2), interpolation=cv2.INTER_NEAREST)
    found = Boxes.of([np.divide(box[0], 1024) for box in boxes], [box[1] for box in boxes], [box[2] for box in boxes])
    return Look(found, Leaves(np.uint8(255) * (kinds > 0), kinds.clip(1), (side // 2, side // 2)))


def merged(leaves, boxes, close_leaves=None):
    """Merge three zooms that found the same boxes."""
    looks = [look(close_leaves or leaves, boxes, 1024), look(leaves, boxes, 512), look(leaves, boxes, 256)]
    return ladder.merge(looks, (1024, 1024), 0.3, 0.3)


def plants(result):
    rows = zip(result.boxes.pixels(1024, 1024).round().tolist(), result.boxes.classes.tolist(), strict=True)
    return sorted((tuple(corners), class_id) for corners, class_id in rows)


@pytest.mark.parametrize(
    ("photo", "zooms"), [((150, 150), [1, 0.5]), ((1200, 800), [2, 1, 0.5]), ((3000, 4000), [8, 4, 2, 1, 0.5])]
)
def test_the_whole_ladder_ends_near_the_photos_own_pixels(photo, zooms):
    assert ladder.zooms(RECORD, photo) == zooms
    assert ladder.zooms(RECORD, None) == [1, 0.5]


def test_a_model_looks_once_at_photos_like_its_own_unless_its_plants_are_large():
    own = RECORD.with_zooms([(4000, 3000)] * 3, [20, 60, 150])
    assert ladder.zooms(own, (3000, 4000)) == ladder.zooms(own, (800, 600)) == [1]
    assert ladder.zooms(own, (16000, 9000)) == [4, 2, 1]
    assert ladder.zooms(RECORD.with_zooms([(4000, 3000)], [60, 400]), (4000, 3000)) == [1, 0.5]


def test_zooms_that_agree_keep_their_score_and_a_zoom_has_no_say_on_what_it_cannot_see():
    small, large = ((100, 100, 140, 140), WEED), ((300, 300, 900, 900), WEED)
    assert merged([small, large], [(*small, 0.8), (*large, 0.6)]).boxes.scores == pytest.approx([0.8, 0.6], abs=0.02)
    looks = [look([], [(*large, 0.9)], 1024), look([], [], 512), look([], [(*small, 0.9)], 256)]
    assert not len(ladder.merge([one._replace(leaves=None) for one in looks], (1024, 1024), 0.05, 0.3).boxes)


def test_a_box_holds_leaves():
    assert plants(merged([], [((100, 100, 200, 200), WEED, 0.9)])) == []


def test_a_clear_patch_that_no_box_holds_is_a_plant_but_a_speck_is_not():
    vine, speck = ((200, 200, 800, 400), WEED), ((896, 896, 904, 904), WEED)
    assert plants(merged([vine, speck], [], close_leaves=[(vine[0], BEET), speck])) == [vine]


def test_leaves_get_a_box_when_doubtful_boxes_weaken_each_other():
    vine, half = ((200, 200, 800, 400), WEED), ((200, 200, 440, 400), WEED)
    result = merged([vine], [(*vine, 0.25), (*half, 0.35)])
    assert plants(result) == [vine]
    assert result.boxes.scores[0] > 0.7, "the doubtful box adds to its patch"


def test_a_plant_that_touches_a_boxed_one_gets_its_own_box():
    beet, vine = ((96, 96, 704, 704), BEET), ((704, 304, 896, 496), WEED)
    found = merged([beet, vine], [(*beet, 0.9)]).boxes
    assert found.classes.tolist() == [BEET, WEED]
    assert found.pixels(1024, 1024) == pytest.approx(np.array([beet[0], vine[0]]), abs=4)


def test_leaves_that_stick_out_of_boxes_are_no_plant():
    rosette, tip = ((96, 96, 704, 704), BEET), ((704, 304, 768, 400), BEET)
    assert plants(merged([rosette, tip], [(*rosette, 0.9)])) == [rosette]
    canopy = [((x, y, x + 112, y + 112), BEET) for x in range(0, 1000, 128) for y in range(0, 1000, 128)]
    assert plants(merged([((0, 0, 1024, 1024), BEET)], [(*one, 0.9) for one in canopy])) == sorted(canopy)


def test_a_seedling_that_only_the_closest_zoom_sees_is_kept():
    seedling = ((400, 400, 424, 424), WEED)
    assert plants(merged([], [(*seedling, 0.4)], close_leaves=[seedling])) == [seedling]


def test_a_rosette_is_one_plant_whatever_a_close_zoom_calls_its_leaves():
    whole, parts = ((200, 200, 800, 800), WEED), [((x, 400, x + 100, 500), BEET) for x in range(200, 800, 120)]
    result = merged([whole], [(*whole, 0.7), *[(*part, 0.7) for part in parts]], close_leaves=[whole, *parts])
    assert plants(result) == [whole]
    assert np.unique(result.leaves.class_map((64, 64))).tolist() == [0, WEED + 1]


@pytest.mark.parametrize("side", [48, 128], ids=["open", "closed canopy"])
@pytest.mark.parametrize("sure", [0.85, 0.5])
def test_a_field_is_not_a_plant(side, sure):
    seedlings = [((x, y, x + side, y + side), WEED) for x in range(0, 1000, 128) for y in range(0, 1000, 128)]
    boxes = [((0, 0, 1024, 1024), WEED, 0.95), *[(*one, sure) for one in seedlings]]
    assert plants(merged(seedlings, boxes)) == sorted(seedlings)


def test_a_box_around_a_field_hides_no_patch():
    seedlings, vine = [((x, 0, x + 96, 400), WEED) for x in range(0, 1000, 128)], ((200, 800, 400, 896), WEED)
    boxes = [((0, 0, 1024, 1024), WEED, 0.9), *[(*one, 0.9) for one in seedlings]]
    assert plants(merged([*seedlings, vine], boxes)) == sorted([*seedlings, vine])


def test_touching_crop_plants_and_a_weed_among_their_leaves_all_count():
    row = [((x, 400, x + 200, 600), BEET) for x in range(0, 800, 152)] + [((48, 448, 96, 496), WEED)]
    assert plants(merged(row, [(*one, 0.85) for one in row])) == sorted(row)


def test_every_call_gives_the_same_plants(bindweed, detector):
    cv2.imwrite("wide.jpg", np.tile(read_photo(SCENE), (2, 2, 1))[:800, :1200])
    photo = read_photo("wide.jpg")
    found = table(detector(photo))
    assert len(found) > 10
    assert_same_rows(json_table(bindweed.json("detect", "wide.jpg", "--no-images")[0]), found, 1e-5)
    for same in (detector.segment(photo).boxes, tiled(detector)(photo), pickle.loads(pickle.dumps(detector))(photo)):
        assert_same_rows(table(same), found, 1e-5)
    for threshold in (0.005, 0.8):
        other, least = table(detector(photo, threshold)), max(threshold, detector.record.threshold)
        assert_same_rows(other[other[:, 1] > least], found[found[:, 1] > least], 1e-9)


def test_only_our_own_models_climb_the_ladder():
    cfg, image = blob_model(), np.zeros((2048, 2048, 3), np.uint8)
    image[1000:1008, 1000:1008, 1] = 255
    assert iou(load(cfg)(image).pixels(2048, 2048), np.array([996, 996, 1012, 1012])).round(2).tolist() == [1]
    cfg.write_text(cfg.read_text().partition("\n")[2])
    assert len(load(cfg)(image)) == 0


def test_a_picture_of_known_scale_is_seen_at_that_scale(detector):
    detector = detector.at_size((900, 600))
    detector.record = replace(detector.record, min_zoom=0.5)
    assert detector.sizes((3000, 2000)) == [(900, 600), (450, 300)]


@pytest.mark.slow
def test_a_wide_photo_scores_as_with_the_right_tile(detector, valid):
    image, labels = mosaic_of(valid, 6, 8)
    once, right, found = (
        score([labels], [one(image, 0.005)], valid.names).map
        for one in (tiled(detector, 4096), tiled(detector, 512), detector)
    )
    assert once + 0.15 < found > right - 0.04


@pytest.mark.slow
def test_a_close_photo_of_many_pixels_is_not_cut_up(detector, valid):
    photos = [read_photo(photo.path) for photo in valid.photos[::3]]
    small, large = (detector.batch([cv2.resize(photo, (side, side)) for photo in photos]) for side in (512, 1600))
    beets = [sum(np.count_nonzero(one.classes == BEET) for one in found) for found in (small, large)]
    assert beets[1] == pytest.approx(beets[0], rel=0.25)
