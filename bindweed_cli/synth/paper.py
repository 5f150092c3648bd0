"""The recipe of Gao et al. 2020: one plant, moved and pasted on another's photo."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, Ints
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.synth.camera import gamma_table
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.plants import CutOut, cut_plants
from bindweed_cli.synth.scene import LEAST_LEAF, LEAST_VISIBLE, Moved, Scene, extent, move_plant, turning

OBJECT_ANGLES = np.arange(0, 360, 15)
OBJECT_ZOOMS = np.linspace(0.5, 1.5, 11)
OBJECT_SHIFTS = np.arange(-100, 101, 15)
BASE_ANGLES = (0, 180)
BASE_ZOOMS = np.linspace(1, 1.8, 9)
GAMMAS = np.linspace(0.5, 1.5, 6)
FLIPS = ((-1, 1), (1, -1))  # horizontal, vertical
PAPER_COUNT = 2271
_COMMON_PAIRS_SHARE = 269 / (1326 + 676)  # the paper's beet pairs, against all its others
_PLACING_TRIES = 8


def balanced_pairs(classes: Ints, count: int | None, rng: np.random.Generator) -> Ints:
    """Choose (object, base) among plants of these classes.

    As in the paper, every plant meets every plant, except that few pairs are both of the commonest
    class. A `count` keeps those shares. It defaults to all the pairs, or the paper's 2,271 if fewer.
    """
    members = sorted((np.flatnonzero(classes == one) for one in np.unique(classes)), key=len, reverse=True)
    kinds = [(first, second) for index, first in enumerate(members) for second in members[index:]]
    quotas = np.array([len(first) * len(second) for first, second in kinds], np.float64)
    if len(members) > 1:
        quotas[0] = min(quotas[0], round(quotas[1:].sum() * _COMMON_PAIRS_SHARE))
    count = count or int(min(quotas.sum(), PAPER_COUNT))
    pairs = []
    for (first, second), quota in zip(
        kinds, np.diff((np.cumsum(quotas) / quotas.sum() * count).round(), prepend=0).astype(int), strict=True
    ):
        possible = len(first) * len(second)
        chosen = np.resize(rng.choice(possible, min(quota, possible), replace=False), quota)
        pair = np.stack([first[chosen // len(second)], second[chosen % len(second)]], axis=1)
        pairs.append(pair if first is second else rng.permuted(pair, axis=1))
    return np.concatenate(pairs)


class PaperRecipe:
    def __init__(self, store: PhotoStore) -> None:
        self._store, self._originals = store, Originals(store)
        self._base = lru_cache(32)(self._prepared_base)

    def scene(self, rng: np.random.Generator, plant: CutOut, base: int) -> Scene:
        store = self._store
        frame = store.sizes[base]
        # Gamma is the last step in the paper; applied to each part before zooming, it has fewer pixels to do.
        gamma = gamma_table(rng.choice(GAMMAS))
        image, plants = self._base(base)
        pixels, base_matrix, base_shift = _moved_base(image, gamma, rng)
        layers = [
            (one, move_plant(one, base_matrix, base_matrix @ _centre(one) + base_shift, frame, with_pixels=False))
            for one in plants
        ]
        pasted = self._moved_object(plant, frame, rng)
        covered = np.zeros(pixels.shape[:2], np.uint8)
        if pasted:
            covered[pasted.window] = pasted.alpha > 127
            cv2.copyTo(cv2.LUT(pasted.pixels, gamma), covered[pasted.window], pixels[pasted.window])
        boxes = _visible(layers, covered), _visible([(plant, pasted)], np.zeros_like(covered))
        sources = [store.dataset.photos[index].path for index in (base, plant.photo)]
        return Scene(pixels, Boxes.merge(boxes), sources)

    def _prepared_base(self, photo: int) -> tuple[Image, list[CutOut]]:
        """Return a photo and its plants. Other vegetation loses its green, or green would be learned as soil."""
        image, labels = self._originals.scene(photo, False).pixels, self._store.labels(photo)
        plants = cut_plants(image, labels[~labels.crowd], photo)
        stray = cv2.dilate(clear_vegetation(image), np.ones((5, 5), np.uint8))
        soil = np.array(cv2.mean(image, cv2.bitwise_not(stray))[:3]) + 1
        for plant in plants:
            left, top, width, height = np.add(cv2.boundingRect(plant.mask), (*plant.corner, 0, 0))
            stray[top : top + height, left : left + width] = 0
        in_soil_colour = cv2.transform(image, np.outer(soil / soil.sum(), np.ones(3)))
        return cv2.copyTo(in_soil_colour, stray, image.copy()), plants

    def _moved_object(self, plant: CutOut, frame: tuple[int, int], rng: np.random.Generator) -> Moved | None:
        """Turn the plant's photo about its centre. A plant that this takes out of the frame is tried again."""
        off_centre = _centre(plant) - np.array(self._store.sizes[plant.photo]) / 2
        for _ in range(_PLACING_TRIES):
            matrix = turning(int(rng.choice(OBJECT_ANGLES)), rng.choice(OBJECT_ZOOMS), FLIPS[rng.integers(2)])
            centre = np.array(frame) / 2 + matrix @ off_centre + rng.choice(OBJECT_SHIFTS, 2)
            if (moved := move_plant(plant, matrix, centre, frame)) and moved.visible >= LEAST_VISIBLE:
                return moved
        return None


def _centre(plant: CutOut) -> Floats:
    return np.array(plant.corner) + np.array(size_of(plant.mask)) / 2


def _moved_base(image: Image, gamma: Image, rng: np.random.Generator) -> tuple[Image, Floats, Floats]:
    """Flip, turn and zoom a photo. Return it, and the matrix and shift that its points took."""
    size = np.array(size_of(image))
    kept = np.maximum(1, size / rng.choice(BASE_ZOOMS)).round().astype(int)
    left, top = start = (size - kept) // 2
    # A half turn is both flips, so with it one flip becomes the other.
    signs = np.array(FLIPS[rng.integers(2)]) * (-1 if rng.choice(BASE_ANGLES) else 1)
    part = cv2.flip(image[top : top + kept[1], left : left + kept[0]], int(signs[0] < 0))
    pixels = cv2.resize(cv2.LUT(part, gamma, part), size_of(image))
    scale = signs * size / kept
    return pixels, np.diag(scale), size * (signs < 0) - scale * start


def _visible(layers: Sequence[tuple[CutOut, Moved | None]], covered: Image) -> Boxes:
    corners, classes = [], []
    for plant, moved in layers:
        if moved:
            seen = cv2.subtract((moved.alpha > 127).view(np.uint8), covered[moved.window])
            if cv2.countNonZero(seen) >= LEAST_LEAF:
                corners.append(extent(seen, moved.window, size_of(covered)))
                classes.append(plant.class_id)
    return Boxes.of(corners, classes)
