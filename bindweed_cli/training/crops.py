"""Training crops: small windows at the scale used for detection, with plants pasted on the fly."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.camera import log_uniform, other_leaves, other_soil, relit, stained, through_another_camera
from bindweed_cli.synth.field import FieldRecipe, source_weight, weighted_index
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.scene import Scene, collage, mosaic, view

_NEAR_A_PLANT, _AREA_POWER, _HALF_ZOOM = 0.7, 0.7, 0.4
_SEAMED = 0.2
_RANDOMISED, _RANDOMISED_WITH_AUXILIARY_SETS = 0.1, 0.7  # the share of crops with domain randomisation
_MOSAIC, _AUXILIARY_GROUND, _EMPTY, _ENLARGED = 0.1, 0.5, 0.02, 0.12  # shares of those, with auxiliary sets
_LARGE_CROP = 448  # auxiliary plants come in any size, and a large one that is never seen whole gets a low score
_ROOM_PER_PLANT = 34  # pixels a side in a mosaic, whose boxes would otherwise outnumber the rest of the batch
_LEAST_BOX = 6  # pixels; from farther away a plant is no more than green ground


class _Ground(NamedTuple):
    """The photos of a set in which every plant is labelled."""

    originals: Originals
    photos: Sequence[int]

    def pick(self, rng: Generator, with_mask: bool) -> Scene:
        return self.originals.scene(self.photos[int(rng.integers(len(self.photos)))], with_mask)


class Crops:
    def __init__(
        self,
        store: PhotoStore,
        synthesis: FieldRecipe | None,
        stride: int,
        side: int = 256,
        count: int = 16,
        *,
        half_zoom: bool = False,
    ) -> None:
        """A step has `count` crops of `side` pixels. Large plants come at `half_zoom`, or in fewer larger crops."""
        self._half_zoom_share = _HALF_ZOOM if half_zoom else 0
        self._synthesis, self._count, self._side = synthesis, count, side
        self._own = _Ground(Originals(store), range(len(store)))
        self._labels = labels = store.dataset.labels
        # A class's few large plants are most of its cover. Seen seldom, they would be taken for the larger class.
        sizes = labels.sizes.prod(axis=1) ** _AREA_POWER
        shares = sizes / np.bincount(labels.classes, sizes)[labels.classes]
        weights = shares * np.sqrt(store.dataset.class_counts)[labels.classes] * np.where(labels.crowd, 1e-6, 1)
        self._cumulative_weights = np.cumsum(weights / weights.sum())
        auxiliary, longest = synthesis.auxiliary if synthesis else [], max(map(max, store.sizes))
        self._grounds = [
            _Ground(one.originals, one.grounds.tolist()) for one in auxiliary if one.is_green and len(one.grounds)
        ]
        # A portrait of one plant is too small to fill a crop.
        self._wide_grounds = [
            ground._replace(photos=wide)
            for ground in self._grounds
            if (wide := [n for n in ground.photos if min(ground.originals.store.sizes[n]) >= 0.75 * min(side, longest)])
        ]
        self._randomised = _RANDOMISED_WITH_AUXILIARY_SETS if auxiliary else _RANDOMISED
        wanted = [side]
        if not half_zoom:
            # Most steps see many small crops; some see fewer that can hold the largest plants whole.
            sides = (labels.sizes * np.array(store.sizes)[labels.photos]).max(axis=1)
            wanted = [side] * 3 + [np.clip(np.quantile(sides, share) * 1.5, side, 512) for share in (0.9, 0.99)]
            wanted += [_LARGE_CROP] * 2 if auxiliary else []
        self._sides = [int(-(-min(one, longest) // stride) * stride) for one in wanted]

    def batch(self, rng: Generator, *, with_masks: bool = False) -> list[Scene]:
        side = int(rng.choice(self._sides))

        def crop() -> Scene:
            make = self._domain_randomised_crop if rng.random() < self._randomised else self._plain_crop
            return make(rng, side, with_masks)

        count = min(self._count, max(2, round(self._count * (self._side / side) ** 2)))
        return [_seamed(crop(), crop(), rng) if rng.random() < _SEAMED else crop() for _ in range(count)]

    def _own_window(self, rng: Generator, side: int, zoom: float, with_mask: bool) -> Scene:
        """Cut a window from the user's photos: mostly around a plant, with rare classes and large plants favoured."""
        if rng.random() >= _NEAR_A_PLANT:
            return _window(self._own.pick(rng, with_mask), side, zoom, None, rng)
        labels = self._labels
        row = min(int(np.searchsorted(self._cumulative_weights, rng.random())), len(labels) - 1)
        centre = (labels.xyxy[row, :2] + labels.xyxy[row, 2:]) / 2
        return _window(self._own.originals.scene(int(labels.photos[row]), with_mask), side, zoom, centre, rng)

    def _plain_crop(self, rng: Generator, side: int, with_mask: bool) -> Scene:
        zoom = log_uniform(rng, 0.7, 1.4) * (0.5 if rng.random() < self._half_zoom_share else 1)
        scene = self._own_window(rng, side, zoom, with_mask)
        if self._synthesis and rng.random() < 0.5:
            self._synthesis.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng)
        if rng.random() < 0.1:
            scene.pixels = cv2.GaussianBlur(scene.pixels, (5, 5), rng.uniform(0.5, 1.5))
        return scene

    def _domain_randomised_crop(self, rng: Generator, side: int, with_mask: bool) -> Scene:
        """Make a crop that looks like another field's, through another camera."""
        # At a large photo's closest zoom, blur must neither make leaves of soil nor change a plant's class.
        enlargement = log_uniform(rng, 1.5, 4) if self._grounds and rng.random() < _ENLARGED else 1
        scene, pasted_share = self._any_ground(rng, round(side / enlargement), with_mask)
        if rng.random() < 0.7:
            scene.pixels = cv2.transform(scene.pixels, other_leaves(rng))
        if rng.random() < 0.4:
            scene.pixels = stained(scene.pixels, rng)
        if self._synthesis and rng.random() < pasted_share:
            if rng.random() < 0.4:
                scene.pixels = cv2.transform(scene.pixels, other_soil(rng))
            self._synthesis.add_any_plants(scene, rng)
        if enlargement > 1:
            scene = view(scene, (side, side), np.zeros(2), np.full(2, side / len(scene.pixels)), 0)
        scene.pixels = through_another_camera(scene.pixels, rng)
        return scene

    def _any_ground(self, rng: Generator, side: int, with_mask: bool) -> tuple[Scene, float]:
        """Return ground at any scale, and how often plants are pasted on its kind."""
        kind = rng.random() if self._grounds else 1
        if kind < _EMPTY:
            colour = log_uniform(rng, 10, 200) * rng.uniform(0.7, 1.2, 3)
            mask = np.zeros((side, side), np.uint8) if with_mask else None
            return Scene(np.full((side, side, 3), colour, np.uint8), Boxes.of(), mask=mask), 0.3
        if kind < _EMPTY + _MOSAIC:
            return _mosaic_of(_one_of([self._own, self._own, *self._grounds], rng), side, with_mask, rng), 0
        if kind < _EMPTY + _MOSAIC + _AUXILIARY_GROUND and self._wide_grounds:
            original = _one_of(self._wide_grounds, rng).pick(rng, with_mask)
            zoom = max(log_uniform(rng, 0.4, 2.2), 0.9 * side / min(original.pixels.shape[:2]))
            return _window(original, side, zoom, None, rng), 0.85
        # Larger crops have room for larger plants.
        zoom = log_uniform(rng, 0.33, 2.1) * max(1, side / self._side) ** 0.8
        return self._own_window(rng, side, zoom, with_mask), 0.7


def _one_of(grounds: Sequence[_Ground], rng: Generator) -> _Ground:
    return grounds[weighted_index([source_weight(len(ground.photos)) for ground in grounds], rng)]


def _mosaic_of(ground: _Ground, side: int, with_mask: bool, rng: Generator) -> Scene:
    """Show several whole photos from afar, so that a field is not taken for one large plant."""
    dataset = ground.originals.store.dataset
    cell = int(max(side / rng.uniform(1.5, 5), _ROOM_PER_PLANT * (len(dataset.labels) / len(dataset.photos)) ** 0.5))

    def whole_photo() -> Scene:
        original = ground.pick(rng, with_mask)
        return _window(original, cell, 1.1 * cell / min(original.pixels.shape[:2]), None, rng)

    across = range(-(-side // cell))
    scene = mosaic([[whole_photo() for _ in across] for _ in across], side)
    scene.boxes = scene.boxes[scene.boxes.sizes.max(axis=1) * side >= _LEAST_BOX]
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
