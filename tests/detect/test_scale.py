import cv2
import numpy as np
import pytest
from samples import ROOT, assert_same_rows, blob_model, json_table, mosaic_of

from bindweed_cli import TiledDetector, load, read_photo, score, tiled
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.scale import Scale
from bindweed_cli.model.runner import Runner

SCENE = ROOT / "examples/drawn/drawn_0.jpg"


@pytest.fixture(scope="module")
def detector():
    return load()


@pytest.fixture(scope="module")
def valid(shared):
    return Reader().load([shared / "data/beet/valid"])


@pytest.fixture
def looks(monkeypatch):
    shapes, run = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda one, pixels: shapes.append(pixels[0].shape) or run(one, pixels))
    return shapes


@pytest.mark.parametrize(("rows", "columns"), [(4, 5), (6, 8)])
def test_a_wide_photo_scores_as_with_the_right_tile(detector, valid, rows, columns):
    image, labels = mosaic_of(valid, rows, columns)
    whole, given, found = (
        score([labels], [one(image, 0.005)], valid.names).map
        for one in (detector, TiledDetector(detector, 512), tiled(detector))
    )
    assert whole + 0.15 < found > given - 0.05


def test_a_close_photo_of_many_pixels_is_not_cut_up(detector, valid):
    photos = [cv2.resize(read_photo(photo.path), (1536, 1536)) for photo in valid.photos]
    labels = [valid.labels.of_photo(index) for index in range(len(photos))]
    whole, found = (score(labels, one.batch(photos, 0.005), valid.names).map for one in (detector, tiled(detector)))
    assert found > whole - 0.02


@pytest.mark.parametrize(
    ("whole", "closer", "is_kept"), [(0.5, 0.53, False), (0.5, 0.6, True), (0.02, 0.05, True), (0, 0.01, True)]
)
def test_a_closer_look_must_be_clearly_surer(detector, monkeypatch, whole, closer, is_kept):
    wide = np.tile(read_photo(SCENE), (3, 3, 1))
    first = len(detector(wide))
    monkeypatch.setattr(Scale, "sureness", lambda _, boxes: whole if len(boxes) == first else closer)
    assert (len(tiled(detector)(wide)) != first) == is_kept


def test_large_plants_bare_soil_and_small_photos_cost_one_look(detector, looks):
    scene = read_photo(SCENE)
    soil = np.random.default_rng(0).normal((70, 95, 120), 4, (1000, 1500, 3)).astype(np.uint8)
    tiled(detector).batch([cv2.resize(scene[128:384, 192:576], (3000, 2000)), soil, cv2.resize(scene, (600, 400))])
    assert len(looks) == 3


def test_a_photos_result_depends_on_neither_its_neighbours_nor_the_threshold(bindweed, detector):
    cv2.imwrite("wide.jpg", np.tile(read_photo(SCENE), (3, 3, 1)))
    alone = json_table(bindweed.json("detect", "wide.jpg", "--no-images")[0])
    assert len(alone) > 1.3 * len(detector(read_photo("wide.jpg")))
    among_others = json_table(bindweed.json("detect", SCENE, "wide.jpg", "--thresh", 0.7)[1])
    assert_same_rows(among_others, alone[alone[:, 1] > 0.7], 0)


def test_other_peoples_models_are_run_as_they_are():
    cfg = blob_model()
    image = np.zeros((2048, 2048, 3), np.uint8)
    image[1000:1032, 1000:1032, 1] = 255
    assert len(tiled(load(cfg))(image)) > len(load(cfg)(image)) == 0
    cfg.write_text(cfg.read_text().partition("\n")[2])
    assert len(tiled(load(cfg))(image)) == 0
