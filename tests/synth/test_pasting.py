from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.datasets.dataset import UNKNOWN, Photo
from bindweed_cli.imaging.vegetation import clear_vegetation, excess_green
from bindweed_cli.synth.camera import other_leaves
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.synth.originals import mask_from_boxes
from bindweed_cli.synth.pasting import Sun, paste, scatter_litter
from bindweed_cli.synth.plants import CutOut
from bindweed_cli.synth.scene import Scene, move_plant, turning, view
from bindweed_cli.synth.supply import Supply

SOIL, LEAF = (70, 100, 120), (40, 170, 70)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def bare(side=96):
    return Scene(np.full((side, side, 3), SOIL, np.uint8), Boxes.of(), mask=np.zeros((side, side), np.uint8))


def plant(colour=LEAF):
    mask = cv2.ellipse(np.zeros((40, 40), np.uint8), (20, 20), (18, 8), 0, 0, 360, 255, -1)
    return CutOut(np.full((40, 40, 3), colour, np.uint8), mask, (0, 0), 1, 0, 0, 100, None)


def agreement(first, second):
    return (first & second).sum() / (first | second).sum()


@given(generators, st.integers(0, 7))
def test_a_pasted_plants_mask_and_box_follow_its_pixels_through_any_view(rng, turn):
    scene = bare()
    assert paste(scene, plant(), rng.uniform(0.8, 1.5), Sun.random(rng), 0, rng)
    scene = view(scene, (128, 128), np.array([-5, -9]), np.array([1.1, 1.2]), turn)
    assert agreement(scene.mask == 2, excess_green(scene.pixels) > 0.4) > 0.8
    left, top, width, height = cv2.boundingRect(scene.mask)
    assert scene.boxes.pixels(128, 128)[0] == pytest.approx([left, top, left + width, top + height], abs=2.5)


def test_a_plants_own_green_says_little_once_it_is_pasted_anywhere():
    def greenness(colour, seed):
        scene, rng = bare(), np.random.default_rng(seed)
        paste(scene, plant(colour), 1, Sun.random(rng), 1, rng)
        return excess_green(scene.pixels)[scene.mask > 0].mean()

    vivid, grey = (np.array([greenness(colour, seed) for seed in range(60)]) for colour in (LEAF, (140, 170, 130)))
    assert (vivid[:, None] > grey).mean() < 0.7  # 0.5 is chance, and their own colours give 1


def test_a_weed_is_pasted_between_a_larger_plants_leaves_and_not_on_them():
    scene, rng = bare(200), np.random.default_rng(0)
    scene.boxes = Boxes.of([0, 0, 1, 1], [0])
    scene.mask[:, :100] = 1
    assert sum(paste(scene, plant(), 0.5, Sun.random(rng), 0, rng) for _ in range(5)) == 5
    assert (scene.mask[:, :97] == 1).all()
    assert not paste(replace(scene, mask=None), plant(), 0.5, Sun.random(rng), 0, rng)  # a box alone shows no gaps


def test_a_tiny_cut_out_is_not_pasted_on_other_ground():
    def square(side, photo):
        pixels = np.full((side, side, 3), LEAF, np.uint8)
        return replace(plant(), pixels=pixels, mask=np.full((side, side), 255, np.uint8), photo=photo)

    store = SimpleNamespace(dataset=SimpleNamespace(photos=[Photo("tiny.jpg", None), Photo("large.jpg", None)]))
    recipe = FieldRecipe(Supply(store, [square(20, 0)] * 50 + [square(60, 1)] * 10, [], np.array([])))
    scenes, rng = [bare(256) for _ in range(10)], np.random.default_rng(0)
    for scene in scenes:
        recipe.add_any_plants(scene, rng)
    assert {source for scene in scenes for source in scene.sources} == {"large.jpg"}
    assert min(scene.boxes.sizes.max(axis=1).min() for scene in scenes) * 256 < 20  # yet small plants are shown


@given(generators)
def test_other_leaves_leave_the_soil_alone(rng):
    assert other_leaves(rng) @ SOIL == pytest.approx(SOIL, abs=5)


def test_litter_is_never_green_and_never_on_a_plant():
    scene, rng = bare(), np.random.default_rng(0)
    scene.boxes = Boxes.of([0, 0, 0.5, 1], [0])
    for _ in range(30):
        scatter_litter(scene, Sun.random(rng), rng)
    assert (scene.pixels[:, :48] == SOIL).all()
    assert (scene.pixels[:, 48:] != SOIL).mean() > 0.1
    assert not clear_vegetation(scene.pixels).any()


def test_boxes_alone_name_the_leaves_that_they_can():
    image = bare(120).pixels
    for x in (20, 60, 100):
        cv2.circle(image, (x, 20), 10, LEAF, -1)
    boxes = Boxes.of(np.array([(5, 5, 35, 35), (45, 5, 75, 35), (44, 4, 76, 36), (5, 80, 35, 110)]) / 120, [1, 0, 1, 0])
    mask = mask_from_boxes(image, boxes)
    assert mask[20, [20, 60, 100]].tolist() == [2, UNKNOWN, UNKNOWN]  # in one box, in two of two classes, and in none
    assert (mask[7, 7], mask[60, 60], mask[95, 20]) == (0, 0, UNKNOWN)  # the last box holds nothing green


@given(st.floats(0, 360), st.floats(0.3, 2), st.integers(0, 12))
def test_a_moved_plant_keeps_its_colour_to_its_edges_in_a_window_that_just_holds_it(degrees, zoom, margin):
    square = replace(plant(), mask=np.full((40, 40), 255, np.uint8))
    moved = move_plant(square, turning(degrees, zoom), np.array([100, 90]), (200, 200), margin=margin)
    assert np.abs(moved.pixels[moved.alpha > 0] - np.array(LEAF)).max() <= 1
    assert moved.visible == pytest.approx(1, abs=0.02)
    (rows, columns), (left, top, width, height) = moved.window, cv2.boundingRect(moved.alpha)
    assert ((columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2) == pytest.approx((100, 90), abs=1)
    assert (left, top, *np.subtract(moved.alpha.shape, (top + height, left + width))) == pytest.approx(
        (margin,) * 4, abs=1
    )
