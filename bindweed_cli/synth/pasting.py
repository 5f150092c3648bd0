"""Laying things into a scene, with their shadows, and a plant with its box and its mask."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.core.boxes import Boxes, Floats, area, intersection
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.synth.camera import log_uniform
from bindweed_cli.synth.plants import CutOut
from bindweed_cli.synth.scene import LEAST_VISIBLE, Moved, Scene, extent, move_plant, turning

_MOST_OVERLAP = 0.3  # of either box; more would leave a label around a hidden plant
_PLACING_TRIES = 12
_MOST_LITTER = 12
_AROUND = np.array([turning(degrees, 1)[0] for degrees in range(0, 360, 30)])  # a stone's corners
_FAINT_SHARE, _FAINT_SIDE = 0.4, 48


class Sun(NamedTuple):
    reach: Floats  # of a shadow, across and down, as a share of its plant's side
    darkness: float

    @staticmethod
    def random(rng: Generator) -> "Sun":
        return Sun(turning(rng.uniform(0, 360), 1)[0] * log_uniform(rng, 0.02, 0.16), rng.uniform(0, 0.8))


def paste(scene: Scene, plant: CutOut, scale: float, sun: Sun, jitter: float, rng: Generator) -> bool:
    """Paste a plant where there is room, if any. `jitter`, from 0 to 1, is how far its looks may change."""
    frame, side = size_of(scene.pixels), scale * plant.side
    centres = rng.uniform(0.04, 0.96, (_PLACING_TRIES, 2)) * frame
    places = np.hstack([centres - side * 0.45, centres + side * 0.45])[:, None] / (*frame, *frame)
    others = scene.boxes.xyxy
    crowded = (intersection(places, others) > _MOST_OVERLAP * np.minimum(area(places), area(others))).any(axis=1)
    if scene.mask is not None and crowded.any():  # weeds also grow between a larger plant's leaves
        windows = Boxes.of(places, np.zeros(_PLACING_TRIES)).windows(*frame)
        crowded &= [scene.mask[window].any() for window in windows]
    if crowded.all():
        return False
    slant = log_uniform(rng, 0.8, 1.25) ** jitter
    matrix = turning(rng.uniform(0, 360), scale, (1 if rng.random() < 0.5 else -1, 1)) * [[slant], [1 / slant]]
    moved = move_plant(
        plant,
        matrix,
        centres[crowded.argmin()],
        frame,
        margin=1 + int(side * max(0.12 * (jitter == 1), *abs(sun.reach))),
    )
    if moved is None or moved.visible < LEAST_VISIBLE:
        return False
    if jitter == 1:
        moved = _bent(moved, side, rng)
    solid = (moved.alpha > 96).view(np.uint8)
    if not solid.any():
        return False
    ground = scene.pixels[moved.window]
    leaves, opacity = _leaves(moved.pixels, plant, ground, jitter, rng), moved.alpha
    if jitter == 1 and side < _FAINT_SIDE and rng.random() < _FAINT_SHARE:
        # Real seedlings are often soft and faint. If no pasted one were, that look would give their class away.
        leaves, opacity = (cv2.GaussianBlur(one, (3, 3), rng.uniform(0.5, 1)) for one in (leaves, opacity))
        opacity = cv2.convertScaleAbs(opacity, alpha=rng.uniform(0.55, 1))
        sun = sun._replace(darkness=sun.darkness * rng.random() ** 2)
    _blend(ground, leaves, opacity, sun, side)
    if scene.mask is not None:
        np.putmask(scene.mask[moved.window], moved.alpha > 127, plant.class_id + 1)
    # A plant that still looks like its set's is boxed as loosely as they are.
    label_margin = plant.label_margin * scale if jitter < 1 else 0
    label = Boxes.of(extent(solid, moved.window, frame, label_margin), [plant.class_id])
    scene.boxes = Boxes.merge([scene.boxes, label])
    return True


def scatter_litter(scene: Scene, sun: Sun, rng: Generator) -> None:
    """Lay stones and straws on bare soil, so that an edge with a shadow does not pass for a plant."""
    frame = np.array(size_of(scene.pixels))
    for _ in range(rng.integers(_MOST_LITTER + 1)):
        side = int(log_uniform(rng, 6, min(70, frame.min() / 2)))
        left, top = corner = rng.integers(frame - side)
        if intersection(np.append(corner, corner + side) / (*frame, *frame), scene.boxes.xyxy).any():
            continue
        width = rng.uniform(0.03, 0.25) if rng.random() < 0.3 else rng.uniform(0.5, 1)
        radii = 0.4 - rng.random(len(_AROUND))[:, None] * rng.uniform(0.02, 0.25)
        points = (_AROUND * radii * (1, width) @ turning(rng.uniform(0, 360), side)) + side / 2
        opacity = cv2.fillPoly(np.zeros((side, side), np.uint8), [points.astype(np.int32)], (255,), cv2.LINE_AA)
        ground, brown = scene.pixels[top : top + side, left : left + side], rng.uniform(-0.1, 0.5)
        tint = np.array([1 - brown, 1 - rng.uniform(0, 0.5) * brown, 1])
        mottle = cv2.resize(rng.normal(1, rng.uniform(0, 0.25), (6, 6)), (side, side), interpolation=cv2.INTER_CUBIC)
        stone = cv2.convertScaleAbs(mottle[..., None] * tint * rng.uniform(20, 290) + rng.uniform(0, 0.3) * ground)
        soft = cv2.GaussianBlur(opacity, (5, 5), log_uniform(rng, 0.3, 1.5))
        _blend(ground, stone, soft, sun._replace(darkness=sun.darkness * rng.random()), side)


def _bent(moved: Moved, side: float, rng: Generator) -> Moved:
    """Bend and swell a plant's leaves. A long run would otherwise learn a class's few plants by heart."""
    height, width = moved.alpha.shape
    shifts = rng.normal(0, side * rng.uniform(0.02, 0.075), (4, 4, 2)).astype(np.float32)
    places = cv2.resize(shifts, (width, height), interpolation=cv2.INTER_CUBIC)
    places[..., 0] += np.arange(width)
    places[..., 1] += np.arange(height)[:, None]
    pixels = cv2.remap(moved.pixels, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return moved._replace(pixels=pixels, alpha=cv2.remap(moved.alpha, places, None, cv2.INTER_LINEAR))


def _leaves(pixels: Image, plant: CutOut, ground: Image, jitter: float, rng: Generator) -> Image:
    """Light a plant more like the soil that it lands on, and move its mean colour towards any leaf's.

    Each camera has a green of its own, which would otherwise give an auxiliary plant's class away.
    """
    soil, light = sum(cv2.mean(ground)[:3]) / 3, 1.0
    if plant.soil_brightness:
        light = (soil / max(plant.soil_brightness, 20)) ** rng.uniform(0, 0.8)
    own = np.array(plant.colour) * min(max(light, 0.6), 1.7) * np.exp(rng.normal(0, 0.05, 3))
    green = min(max(1.25 * soil, 70), 170) * log_uniform(rng, 0.6, 1.5)
    any_leaf = green * np.array([rng.uniform(0.2, 0.85), 1, rng.uniform(0.48, 0.93)])
    wanted = own + jitter * min(1, rng.uniform(0.3, 2.5)) * (any_leaf - own)
    gain = wanted[1] / max(plant.colour[1], 1)
    # The change of tint follows the green channel, so that shade stays shade.
    colours = gain * np.eye(3) + np.outer(wanted - gain * np.array(plant.colour), (0, 1 / max(plant.colour[1], 1), 0))
    contrast = log_uniform(rng, 0.7, 1.7) ** jitter
    return cv2.transform(pixels, np.column_stack([contrast * colours, (1 - contrast) * wanted]))


def _blend(ground: Image, pixels: Image, opacity: Image, sun: Sun, side: float) -> None:
    shift = np.array([[1, 0, side * sun.reach[0]], [0, 1, side * sun.reach[1]]])
    cast = cv2.blur(cv2.warpAffine(opacity, shift, size_of(ground), flags=cv2.INTER_NEAREST), (3, 3))
    showing = cv2.multiply(~opacity, cv2.bitwise_not(cv2.convertScaleAbs(cast, alpha=sun.darkness)), scale=1 / 255)
    ground[:] = cv2.add(_dimmed(pixels, opacity), _dimmed(ground, showing))


def _dimmed(image: Image, share: Image) -> Image:
    return cv2.multiply(image, cv2.cvtColor(share, cv2.COLOR_GRAY2BGR), scale=1 / 255)
