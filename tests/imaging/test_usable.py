"""Real photos must pass, and generated blind pictures must not."""

import cv2
import numpy as np
import pytest
from draw_scenes import draw_scene, soil

from bindweed_cli import read_photo
from bindweed_cli.imaging.images import read_small
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.imaging.video import Video

HEIGHT, WIDTH = 240, 320
SCENE = draw_scene(np.random.default_rng(0), 384, 256)[0]


def saved(pixels, quality=None):
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).clip(0, 255).astype(np.uint8)
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1) if quality else pixels


def blotches(rng, across):
    return cv2.resize(rng.normal(size=(across, across)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]


def noise(rng):
    grain = rng.normal(0, rng.choice([2, 8, 30]), (HEIGHT, WIDTH, rng.choice([1, 3])))
    return rng.choice([5, 14, 30, 60, 128, 240]) * rng.uniform(0.8, 1.1, 3) + grain


def striped_noise(rng):
    return noise(rng) + rng.normal(0, 4, (HEIGHT, 1, 1))


def noise_with_a_time_stamp(rng):
    return cv2.putText(saved(noise(rng)), "2026-05-04 12:00", (5, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)


def mud(rng):
    shade = rng.uniform(40, 140) * (1 + rng.uniform(0.02, 0.2) * blotches(rng, rng.integers(2, 9)))
    return shade * (0.55, 0.78, 1) + rng.normal(0, rng.choice([0, 2, 5]), (HEIGHT, WIDTH, 3))


def sky(rng):
    cloud = (sum(blotches(rng, 2**octave) / 2**octave for octave in range(1, 7)) * 2 + rng.uniform(-2, 2)).clip(0, 1)
    blue = (230, 160, 100) + np.linspace(0, 1, HEIGHT)[:, None, None] * (10, 40, 70)
    return (blue * (1 - cloud) + 235 * cloud) * rng.uniform(0.6, 1)


def darkness(rng):
    return SCENE * rng.uniform(0, 0.1) + rng.normal(0, 2, SCENE.shape)


def glare(rng):
    return SCENE * rng.uniform(0.02, 0.15) + rng.uniform(230, 255)


@pytest.mark.parametrize("blind", [noise, striped_noise, noise_with_a_time_stamp, mud, sky, darkness, glare])
def test_a_blind_picture_is_not_ground(blind):
    rng = np.random.default_rng(100)
    assert [number for number in range(40) if not why_unusable(saved(blind(rng), [None, 90, 50][number % 3]))] == []


@pytest.mark.parametrize("tint", [(1, 1, 1), (0.8, 0.95, 1), (1.1, 1, 0.85), (0.8, 1, 0.8), (1, 0.85, 1)])
@pytest.mark.parametrize("quality", [None, 75])
def test_grey_with_a_tint_is_ground_only_to_a_model_that_needs_no_colour(tint, quality):
    grey = cv2.cvtColor(SCENE, cv2.COLOR_BGR2GRAY)
    assert why_unusable(grey) == why_unusable(saved(grey[..., None] * np.array(tint), quality)) == "has no colour"
    assert not why_unusable(grey, needs_colour=False)


@pytest.mark.parametrize("size", [(288, 192), (768, 512)])
def test_drawn_scenes_and_their_bare_soil_are_ground(size):
    for rng in map(np.random.default_rng, range(100, 104)):
        assert not why_unusable(draw_scene(rng, *size)[0])
        assert not why_unusable(saved(soil(rng, *size)))


def test_the_blind_photos_are_named(shared):
    reasons = [why_unusable(read_photo(path)) for path in sorted((shared / "faults/blind-photos").glob("*.jpg"))]
    assert reasons == ["is too dark", "shows only sky or glare", "has no colour"]


@pytest.mark.slow
def test_every_real_photo_is_ground(shared):
    photos = [*(shared / "data").rglob("*.jpg"), *(shared / "field").glob("*.[jJt][pPi][gGf]")]
    assert len(photos) > 3000
    assert [path for path in photos if why_unusable(read_small(path, 256))] == []
    assert not any(why_unusable(frame.pixels) for frame in Video(str(shared / "field/maize-rows.mp4")).frames())


@pytest.mark.parametrize("name", ["bonn", "peanut/valid"])
def test_real_bare_soil_is_ground_at_any_size(shared, name):
    windows = []
    for path in sorted((shared / "data" / name / "images").glob("*.jpg"))[::5]:
        photo, mask = read_photo(path), cv2.imread(str(path.parents[1] / "masks" / f"{path.stem}.png"), 0)
        places = [np.s_[y : y + 120, x : x + 160] for y in (0, 120, 240, 360) for x in (0, 160, 320, 480)]
        windows += [photo[place] for place in places if not mask[place].any()][-2:]
    assert len(windows) > 10
    assert not any(why_unusable(cv2.resize(one, None, fx=zoom, fy=zoom)) for one in windows for zoom in (1, 2, 6))
