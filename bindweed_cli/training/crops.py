"""Training crops: small windows at the scale used for detection, with plants pasted on the fly."""

import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.core.boxes import Floats
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.camera import log_uniform, other_leaves, relit, through_another_camera
from bindweed_cli.synth.field import FieldRecipe, variety, weighted
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.scene import Scene, collage, view

_NEAR_A_PLANT = 0.7
_SEAMED = 0.2
_MOST_DRAFTED = 0.5
_ABROAD = 0.25  # of crops, which look like another field's
_ABROAD_WITH_LENDERS = 0.65
_BORROWED_GROUND = 0.6  # of those
_ROOMY_SIDE = 448  # lenders' plants come in any size, and a large one that is never seen whole gets a low score


class _Windows:
    """Windows on one set's photos, most of them around a plant, with rare classes favoured."""

    def __init__(self, store: PhotoStore) -> None:
        self._originals, self._count = Originals(store), len(store)
        self._labels = labels = store.dataset.labels
        rarity = np.maximum(store.dataset.class_counts, 1)[labels.classes] ** -0.5 * np.where(labels.crowd, 1e-6, 1)
        self._plant_odds = np.cumsum(rarity / rarity.sum())

    def window(self, rng: Generator, side: int, zoom: float, with_mask: bool) -> Scene:
        labels, photo, centre = self._labels, int(rng.integers(self._count)), None
        if rng.random() < _NEAR_A_PLANT:
            row = min(int(np.searchsorted(self._plant_odds, rng.random())), len(labels) - 1)
            photo, centre = int(labels.photos[row]), (labels.xyxy[row, :2] + labels.xyxy[row, 2:]) / 2
        return _window(self._originals.scene(photo, with_mask), side, zoom, centre, rng)


class Crops:
    def __init__(
        self,
        store: PhotoStore,
        synthesis: FieldRecipe | None,
        stride: int,
        side: int = 256,
        count: int = 16,
        *,
        drafted: PhotoStore | None = None,
    ) -> None:
        """A step has `count` crops of `side` pixels, or fewer larger ones."""
        self._synthesis, self._count, self._side = synthesis, count, side
        self._labelled = _Windows(store)
        self._drafted = _Windows(drafted) if drafted else self._labelled
        self._drafted_share = min(_MOST_DRAFTED, len(drafted) / (len(drafted) + len(store))) if drafted else 0
        lenders, longest = synthesis.borrowed if synthesis else [], max(map(max, store.sizes))
        # A portrait of one plant is too small to be ground.
        grounds = [
            (one.store, [n for n in one.grounds if min(one.store.sizes[n]) >= 0.75 * min(side, longest)])
            for one in lenders
            if one.is_green
        ]
        self._grounds = [(Originals(lender), photos) for lender, photos in grounds if photos]
        self._abroad = _ABROAD_WITH_LENDERS if lenders else _ABROAD
        # Most steps see many small crops; some see fewer that can hold the largest plants whole.
        labels = store.dataset.labels
        sides = (labels.sizes * np.array(store.sizes)[labels.photos]).max(axis=1)
        wanted = [side] * 3 + [np.clip(np.quantile(sides, share) * 1.5, side, 512) for share in (0.9, 0.99)]
        wanted += [_ROOMY_SIDE] * 2 if lenders else []
        self._sides = [int(-(-min(one, longest) // stride) * stride) for one in wanted]

    def batch(self, rng: Generator, *, with_masks: bool = False) -> list[Scene]:
        side = int(rng.choice(self._sides))

        def crop() -> Scene:
            own = self._drafted if rng.random() < self._drafted_share else self._labelled
            make = self._abroad_crop if rng.random() < self._abroad else self._home_crop
            return make(own, rng, side, with_masks)

        count = min(self._count, max(2, round(self._count * (self._side / side) ** 2)))
        return [_seamed(crop(), crop(), rng) if rng.random() < _SEAMED else crop() for _ in range(count)]

    def _home_crop(self, own: _Windows, rng: Generator, side: int, with_mask: bool) -> Scene:
        zoom = log_uniform(rng, 0.7, 1.4)
        scene = own.window(rng, side, zoom, with_mask)
        if self._synthesis and rng.random() < 0.5:
            self._synthesis.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng)
        if rng.random() < 0.1:
            scene.pixels = cv2.GaussianBlur(scene.pixels, (5, 5), rng.uniform(0.5, 1.5))
        return scene

    def _abroad_crop(self, own: _Windows, rng: Generator, side: int, with_mask: bool) -> Scene:
        if self._grounds and rng.random() < _BORROWED_GROUND:
            originals, photos = self._grounds[weighted([variety(len(photos)) for _, photos in self._grounds], rng)]
            original = originals.scene(int(photos[rng.integers(len(photos))]), with_mask)
            zoom = max(log_uniform(rng, 0.4, 1.3), 0.9 * side / min(original.pixels.shape[:2]))
            scene, pasted = _window(original, side, zoom, None, rng), 0.85
        else:
            # Larger crops have room for larger plants.
            zoom = log_uniform(rng, 0.33, 2.1) * max(1, side / self._side) ** 0.8
            scene, pasted = own.window(rng, side, zoom, with_mask), 0.6
        if rng.random() < 0.7:
            scene.pixels = cv2.transform(scene.pixels, other_leaves(rng))
        if self._synthesis and rng.random() < pasted:
            self._synthesis.add_any_plants(scene, rng)
        scene.pixels = through_another_camera(scene.pixels, rng)
        return scene


def _seamed(first: Scene, second: Scene, rng: Generator) -> Scene:
    """Join two crops at a seam, as mosaics have."""
    side = len(first.pixels)
    cut = int(rng.uniform(0.2, 0.8) * side)
    if rng.random() < 0.5:
        return collage([(first, (0, 0, cut, side)), (second, (cut, 0, side, side))])
    return collage([(first, (0, 0, side, cut)), (second, (0, cut, side, side))])


def _window(original: Scene, side: int, zoom: float, centre: Floats | None, rng: Generator) -> Scene:
    """Cut a turned window that shows `centre`, given in fractions, or any place."""
    zooms = zoom * np.exp(rng.normal(0, 0.05, 2))
    zoomed = zooms * original.pixels.shape[1::-1]
    spare = zoomed - side
    corner = rng.random(2) * spare if centre is None else centre * zoomed - rng.uniform(0.1, 0.9, 2) * side
    return view(original, (side, side), corner.clip(np.minimum(spare, 0), np.maximum(spare, 0)), zooms, rng.integers(8))
