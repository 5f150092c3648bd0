import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from draw_scenes import draw_scene, soil
from hypothesis import given
from hypothesis import strategies as st
from samples import write

from bindweed_cli.core import parallel
from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.vegetation import excess_green
from bindweed_cli.synth import paper
from bindweed_cli.synth.plants import cut_plants
from bindweed_cli.synth.scene import Scene, view

GREEN, TEAL, RED = (30, 200, 30), (130, 200, 20), (40, 40, 170)


def disc(colour, radius=30, side=240):
    image = soil(np.random.default_rng(0), side, side).clip(0, 255).astype(np.uint8)
    return cv2.circle(image, (side // 2, side // 2), radius, colour, -1) if colour else image


def test_excess_green():
    np.testing.assert_allclose(
        excess_green(np.uint8([[(0, 255, 0), (100, 100, 100), (0, 0, 0), (50, 100, 50), (0, 0, 200)]])),
        [[2, 0, 0, 0.5, -1]],
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("colour", "rejection"), [(GREEN, None), (None, "no green plant in the box"), (RED, "no green plant in the box")]
)
def test_a_box_gives_a_cut_out_without_soil_or_is_rejected(colour, rejection):
    (plant,) = cut_plants(disc(colour), Annotations.gather([Boxes.of([0.3, 0.3, 0.7, 0.7], [0])]), 0)
    assert plant.rejection == rejection
    assert rejection or np.count_nonzero(plant.mask) == pytest.approx(np.pi * 30**2, rel=0.08)


@pytest.mark.slow
def test_masks_from_boxes_agree_with_the_soy_outlines(shared):
    store, agreement = PhotoStore(Reader().load([shared / "data/soy/valid"]), lambda size: size), []
    for index in range(len(store)):
        image, labels = store.pixels(index), store.labels(index)
        for drawn, found in zip(
            cut_plants(image, labels, 0), cut_plants(image, Annotations.gather([labels]), 0), strict=True
        ):
            if not found.rejection and not drawn.rejection:
                agreement.append(np.count_nonzero(drawn.mask & found.mask) / np.count_nonzero(drawn.mask | found.mask))
    print(f"median IoU {np.median(agreement):.2f} for {len(agreement)} plants")
    assert len(agreement) > 60
    assert np.median(agreement) > 0.65


def test_the_papers_grids():
    grids = [paper.OBJECT_ANGLES, paper.OBJECT_ZOOMS, paper.OBJECT_SHIFTS, paper.BASE_ZOOMS, paper.GAMMAS]
    found = [(grid[0], grid[-1], grid[1] - grid[0]) for grid in grids]
    np.testing.assert_allclose(found, [(0, 345, 15), (0.5, 1.5, 0.1), (-100, 95, 15), (1, 1.8, 0.1), (0.5, 1.5, 0.2)])


def test_the_papers_sources_give_the_papers_pairs():
    classes = np.array([0] * 51 + [1] * 26)
    pairs = paper.balanced_pairs(classes, None, np.random.default_rng(0))
    assert Counter(classes[pairs].sum(axis=1).tolist()) == {0: 269, 1: 1326, 2: 676}
    assert len({tuple(sorted(pair)) for pair in pairs.tolist() if classes[pair].sum() == 1}) == 1326


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20), st.integers(1, 300))
def test_any_count_is_met_exactly(classes, count):
    assert paper.balanced_pairs(np.array(classes), count, np.random.default_rng(0)).shape == (count, 2)


@given(st.integers(0, 7), st.floats(0.4, 2.2), st.floats(0.1, 0.9))
def test_a_view_moves_boxes_with_their_pixels(turn, zoom, place):
    image = np.zeros((120, 200, 3), np.uint8)
    image[30:50, 120:160] = 255
    corner = np.array([140, 40]) * zoom - np.array([128, 96]) * place
    scene = view(Scene(image, Boxes.of([0.6, 0.25, 0.8, 50 / 120], [0])), (128, 96), corner, np.full(2, zoom), turn)
    x, y, width, height = cv2.boundingRect((scene.pixels[..., 0] > 160).astype(np.uint8))
    np.testing.assert_allclose(
        scene.boxes.pixels(*scene.pixels.shape[1::-1]), [[x, y, x + width, y + height]], atol=1.5
    )


def test_paper_labels_fit_what_is_visible(bindweed):
    for name, colour, radius in (("beet", GREEN, 30), ("bindweed", TEAL, 45)):
        cv2.imwrite(str(write(f"plants/{name}/1.png")), disc(colour, radius))
    cv2.imwrite("plants/beet/bare.png", disc(None))
    assert "Rejected 1 photo" in bindweed("synth", "plants", "--out", "out", "--recipe", "paper", "--count", 80).stderr
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["recipe"], manifest["seed"]) == ("paper", 0)
    made, sources, checked = Reader().load(["out"]), manifest["sources"], 0
    assert made.names == ("beet", "bindweed")
    for index, one in enumerate(made.photos):
        if len(sources[Path(one.path).name]) == 2:  # one plant of each colour, so pixels tell them apart
            hue, saturation, _ = cv2.split(cv2.cvtColor(cv2.imread(one.path), cv2.COLOR_BGR2HSV))
            labels = made.labels.of_photo(index)
            for class_id, box in zip(labels.classes, labels.pixels(240, 240), strict=True):
                coloured = (saturation > 110) & (np.abs(hue - (60.0, 78.0)[class_id]) < 7)
                x, y, width, height = cv2.boundingRect(
                    cv2.morphologyEx(coloured.astype(np.uint8), cv2.MORPH_OPEN, np.ones((4, 4)))
                )
                checked += iou(box, np.array([x, y, x + width, y + height])) > 0.75
                checked -= 0.9
    assert checked > 0, "nine labels in ten must hug their plant's visible pixels"


def test_the_papers_recipe_leaves_no_green_without_a_box(bindweed):
    image = disc(GREEN)
    cv2.circle(image, (190, 60), 14, GREEN, -1)  # which has no label
    cv2.circle(image, (45, 150), 24, GREEN, -1)  # which a zoom pushes out of the frame, bit by bit
    cv2.imwrite(str(write("set/a.png")), image)
    write("set/a.txt", "0 0.5 0.5 0.27 0.27\n0 0.1875 0.625 0.22 0.22\n")
    bindweed("synth", "set", "--out", "out", "--recipe", "paper", "--count", 60)
    made = Reader().load(["out"])
    for index, one in enumerate(made.photos):
        blue, green, red = cv2.split(cv2.imread(one.path).astype(np.int32))
        unlabelled = green > np.maximum(blue, red) + 60
        for left, top, right, bottom in made.labels.of_photo(index).pixels(240, 240).round().astype(int):
            unlabelled[max(0, top - 2) : bottom + 2, max(0, left - 2) : right + 2] = False
        assert unlabelled.sum() < 20


def test_a_cut_out_keeps_its_pale_stalk():
    image = cv2.line(disc(None), (70, 120), (170, 120), (110, 165, 135), 4)
    for centre in (70, 170):
        cv2.circle(image, (centre, 120), 22, GREEN, -1)
    (plant,) = cut_plants(image, Annotations.gather([Boxes.of([0.18, 0.38, 0.82, 0.62], [0])]), 0)
    assert cv2.connectedComponents(plant.mask)[0] == 2  # the soil, and one plant


def test_a_box_that_a_view_cuts_shrinks_to_its_leaves_or_goes():
    mask = np.zeros((100, 100), np.uint8)
    mask[10:20, 10:90] = mask[10:90, 80:90] = 1
    plant = Scene(cv2.merge([mask] * 3), Boxes.of([0.1, 0.1, 0.9, 0.9], [0]), mask=mask)
    top_left, bottom_left = (view(plant, (60, 60), np.array([0, top]), np.ones(2), 0) for top in (0, 40))
    np.testing.assert_allclose(top_left.boxes.pixels(60, 60), [[10, 10, 60, 20]])
    assert len(bottom_left.boxes) == 0


def test_field_labels_cover_every_plant_and_nothing_else(bindweed, scenes):
    counts = bindweed.json("synth", scenes, "--out", "out", "--count", 24)["boxes"]
    made = Reader().load(["out"])
    assert sum(counts.values()) == len(made.labels) > 2 * len(Reader().load([scenes]).labels)
    for index, one in enumerate(made.photos):
        green = excess_green(cv2.blur(cv2.imread(one.path), (3, 3))) > 0.3
        unlabelled = green.copy()
        for left, top, right, bottom in made.labels.of_photo(index).pixels(288, 192).round().astype(int):
            unlabelled[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = False
        assert unlabelled.sum() < 0.1 * green.sum()  # slivers at the edge have no label


def test_a_photo_with_unlabelled_plants_is_not_used_as_ground(bindweed):
    for name, kept in (("whole", slice(None)), ("partly", slice(1))):
        pixels, labels = draw_scene(np.random.default_rng(0), 288, 192)
        np.savetxt(write(f"set/{name}.txt"), labels[kept])
        cv2.imwrite(f"set/{name}.jpg", pixels)
    bindweed("synth", "set", "--out", "out", "--count", 6)
    assert {
        Path(photos[0]).stem for photos in json.loads(Path("out/manifest.json").read_text())["sources"].values()
    } == {"whole"}


@pytest.mark.parametrize("recipe", ["field", "paper"])
def test_the_same_seed_gives_the_same_files_for_any_worker_count(bindweed, scenes, monkeypatch, recipe):
    def made(workers, *options):
        monkeypatch.setattr(parallel, "cores", lambda: workers)
        bindweed("synth", scenes, "--out", "out", "--recipe", recipe, *options)
        return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}

    other = made(2, "--count", 9, "--seed", 1)
    first = made(1, "--count", 5)
    assert first == made(4, "--count", 5)
    assert len(first) == 2 * 5 + 4
    assert first["synth_000000.jpg"] != other["synth_000000.jpg"]
    assert len(Reader().load(["out/train.txt"]).photos) == 5
    assert not Reader().load(["out"]).unlabelled


@pytest.mark.parametrize("recipe", ["field", "paper"])
def test_transparent_cut_outs_go_on_the_users_bare_soil(bindweed, recipe):
    cv2.imwrite(
        str(write("plants/red dock/1.png")), cv2.circle(np.zeros((80, 80, 4), np.uint8), (40, 40), 25, (*RED, 255), -1)
    )
    cv2.imwrite(str(write("soil/1.txt").with_suffix(".png")), disc(None))
    bindweed("synth", "plants", "soil", "--out", "out", "--recipe", recipe, "--count", 3)
    made = Reader().load(["out"])
    assert made.names == ("red dock",)
    assert len(made.labels) >= 3
    for index, one in enumerate(made.photos):
        image = cv2.imread(one.path).astype(int)
        x, y = (made.labels.of_photo(index).cxcywh[:, :2] * 240).astype(int).T
        assert (image[y, x, 2] > 1.5 * image[y, x, 1]).all()
        assert image.max(axis=2).min() > 15


@pytest.mark.parametrize("recipe", ["field", "paper"])
def test_a_crowd_never_becomes_one_plants_label(bindweed, recipe):
    cv2.imwrite(str(write("set/a.jpg")), disc(GREEN))
    boxes = [([84, 84, 72, 72], 1, 0), ([160, 60, 40, 120], 2, 1)]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 240, "height": 240}],
        "categories": [{"id": 1, "name": "beet"}, {"id": 2, "name": "grass"}],
        "annotations": [
            {"image_id": 1, "bbox": box, "category_id": kind, "iscrowd": mark} for box, kind, mark in boxes
        ],
    }
    write("set/labels.json", json.dumps(coco))
    bindweed("synth", "set", "--out", "out", "--recipe", recipe, "--count", 6)
    assert set(Reader().load(["out"]).labels.classes) == {0}
