from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import ROOT, assert_same_rows, json_table, mosaic_of, table

import bindweed_cli
from bindweed_cli import Boxes
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.model import record

TWO = Tiling((1120, 640), 160, [(0, 640), (480, 1120)], [(0, 640)])


def merged(tiling, *found):
    """Merge each window's (corners in the picture's pixels, score)."""
    parts = []
    for (left, top, right, bottom), rows in zip(tiling.windows, found, strict=True):
        corners = (np.reshape([box for box, _ in rows], (-1, 4)) - (left, top) * 2) / ((right - left, bottom - top) * 2)
        parts.append(Boxes.of(corners, [0] * len(rows), [score for _, score in rows]))
    return sorted(tiling.merge(parts).pixels(*tiling.size).round().tolist())


def test_a_fragment_yields_to_the_whole_plant():
    assert merged(TWO, [((600, 100, 640, 180), 0.9)], [((600, 100, 700, 180), 0.8)]) == [[600, 100, 700, 180]]


def test_neighbours_far_from_a_seam_both_stay():
    assert merged(TWO, [((0, 0, 200, 200), 0.9), ((50, 50, 80, 80), 0.8)], []) == [[0, 0, 200, 200], [50, 50, 80, 80]]


def test_a_plant_that_two_windows_name_differently_has_one_class():
    found = [
        Boxes.of([500 / 640, 0.2, 600 / 640, 0.4], [0], [0.6]),
        Boxes.of([20 / 640, 0.2, 120 / 640, 0.4], [1], [0.7]),
    ]
    assert TWO.merge(found).classes.tolist() == [1]
    assert replace(TWO, one_class=False).merge(found).classes.tolist() == [1, 0]


@given(st.integers(1, 9000), st.floats(0.1, 4), st.booleans(), st.sampled_from([None, 128]))
def test_windows_cover_the_picture_and_fit_the_network(width, scale, fixed, overlap):
    model = record.Record(("a",), (640, 384), True, "bindweed", 32, fixed_input=fixed)
    spans = np.array(Tiling.over((width, 50), scale, model, overlap).columns)
    assert (spans[0, 0], spans[-1, 1]) == (0, width)
    assert (spans[1:, 0] < spans[:-1, 1]).all()
    assert 0 < np.diff(spans).min() <= np.diff(spans).max() <= model.window[0] / scale + 1


def test_nothing_found():
    assert merged(TWO, [], []) == []


@given(st.integers(0, 10**6))
def test_every_plant_comes_out_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    tiling = Tiling((1000, 700), 100, [(0, 400), (300, 700), (600, 1000)], [(0, 400), (300, 700)])
    cells = np.array([(x, y) for x in range(0, 1000, 250) for y in (0, 230, 460)])
    plants = np.hstack([cells + rng.integers(0, 110, cells.shape), cells + rng.integers(120, 230, cells.shape)])
    found = []
    for left, top, right, bottom in tiling.windows:
        parts = plants.clip((left, top) * 2, (right, bottom) * 2)
        found.append([(part, rng.random()) for part in parts if (part[2:] > part[:2]).all()])
    np.testing.assert_allclose(merged(tiling, *found), sorted(plants.tolist()), atol=3)


@pytest.mark.slow
def test_a_mosaic_scores_like_its_photos(shared, monkeypatch):
    valid, detector = Reader().load([shared / "data/beet/valid"]), bindweed_cli.load()
    image, labels = mosaic_of(valid, 2, 11)

    def tiled_map(window):
        monkeypatch.setattr(record, "_WINDOW", window)
        return bindweed_cli.score([labels], [bindweed_cli.TiledDetector(detector, 512)(image, 0.005)], valid.names).map

    singly = [bindweed_cli.tiled(detector, 512)(bindweed_cli.read_photo(photo.path), 0.005) for photo in valid.photos]
    expected = bindweed_cli.score([valid.labels.of_photo(index) for index in range(22)], singly, valid.names).map
    usual, many_seams, no_seams = tiled_map(record._WINDOW), tiled_map(1024), tiled_map(10_000)
    assert usual == pytest.approx(expected, abs=0.02)
    assert many_seams == pytest.approx(no_seams, abs=0.02)


def test_load_takes_the_commands_tile(bindweed):
    path = ROOT / "examples/drawn/drawn_1.jpg"
    tiled = json_table(bindweed.json("detect", path, "--tile", 768)[0])
    assert_same_rows(tiled, table(bindweed_cli.load(tile=768)(bindweed_cli.read_photo(path))), 1e-5)
