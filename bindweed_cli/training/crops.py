"""Training crops: small windows at the scale used for detection, with plants pasted on the fly."""

import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.core.boxes import Floats
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.camera import log_uniform, other_leaves, relit, through_another_camera
from bindweed_cli.synth.field import FieldRecipe, by_variety
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.scene import Scene, collage, view

_NEAR_A_PLANT = 0.7
_SEAMED = 0.2
_ABROAD = 0.25  # of crops, which look like another field's
_ABROAD_WITH_LENDERS = 0.7
_BORROWED_GROUND = 0.55  # of those


class Crops:
    def __init__(
        self,
        store: PhotoStore,
        synthesis: FieldRecipe | None,
        stride: int,
        side: int = 256,
        count: int = 16,
        *,
        with_masks: bool = False,
    ) -> None:
        """A step has `count` crops of `side` pixels, or fewer larger ones."""
        self._own, self._synthesis = Originals(store, with_masks=with_masks), synthesis
        self._count, self._side = count, side
        lenders = synthesis.borrowed if synthesis else []
        self._grounds = [
            (Originals(one.store, with_masks=with_masks), one.grounds) for one in lenders if len(one.grounds)
        ]
        self._abroad = _ABROAD_WITH_LENDERS if lenders else _ABROAD
        dataset = store.dataset
        rarity = np.maximum(dataset.class_counts, 1)[dataset.labels.classes] ** -0.5
        self._plant_odds = np.cumsum(rarity / rarity.sum())
        # Most steps see many small crops; some see fewer that can hold the largest plants whole.
        sides = (dataset.labels.sizes * np.array(store.sizes)[dataset.labels.photos]).max(axis=1)
        longest = max(map(max, store.sizes))
        wanted = [side] * 3 + [np.clip(np.quantile(sides, share) * 1.5, side, 512) for share in (0.9, 0.99)]
        self._sides = [int(-(-min(one, longest) // stride) * stride) for one in wanted]

    def batch(self, rng: Generator) -> list[Scene]:
        side = int(rng.choice(self._sides))
        count = min(self._count, max(2, round(self._count * (self._side / side) ** 2)))
        return [self._seamed(rng, side) if rng.random() < _SEAMED else self._crop(rng, side) for _ in range(count)]

    def _seamed(self, rng: Generator, side: int) -> Scene:
        """Join two crops at a seam, as mosaics have."""
        cut = int(rng.uniform(0.2, 0.8) * side)
        across, down = [(0, 0, cut, side), (cut, 0, side, side)], [(0, 0, side, cut), (0, cut, side, side)]
        return collage([(self._crop(rng, side), part) for part in (across if rng.random() < 0.5 else down)])

    def _crop(self, rng: Generator, side: int) -> Scene:
        return self._crop_abroad(rng, side) if rng.random() < self._abroad else self._crop_at_home(rng, side)

    def _crop_at_home(self, rng: Generator, side: int) -> Scene:
        zoom = log_uniform(rng, 0.7, 1.4)
        scene = self._own_window(rng, side, zoom)
        if self._synthesis and rng.random() < 0.5:
            self._synthesis.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng)
        if rng.random() < 0.1:
            scene.pixels = cv2.GaussianBlur(scene.pixels, (5, 5), rng.uniform(0.5, 1.5))
        return scene

    def _crop_abroad(self, rng: Generator, side: int) -> Scene:
        if self._grounds and rng.random() < _BORROWED_GROUND:
            originals, photos = self._grounds[by_variety([len(photos) for _, photos in self._grounds], rng)]
            original = originals.scene(int(photos[rng.integers(len(photos))]))
            zoom = max(log_uniform(rng, 0.4, 1.3), 0.9 * side / min(original.pixels.shape[:2]))
            scene, pasted = _window(original, side, zoom, None, rng), 0.85
        else:
            # Larger crops have room for larger plants.
            zoom = log_uniform(rng, 0.33, 1.9) * max(1, side / self._side) ** 0.8
            scene, pasted = self._own_window(rng, side, zoom), 0.6
        scene.pixels = cv2.transform(scene.pixels, other_leaves(rng))
        if self._synthesis and rng.random() < pasted:
            self._synthesis.add_plants(scene, rng, zoom, any_size=True)
        scene.pixels = through_another_camera(scene.pixels, rng)
        return scene

    def _own_window(self, rng: Generator, side: int, zoom: float) -> Scene:
        labels = self._own.store.dataset.labels
        photo, centre = int(rng.integers(len(self._own.store))), None
        if rng.random() < _NEAR_A_PLANT:
            row = min(int(np.searchsorted(self._plant_odds, rng.random())), len(labels) - 1)
            photo, centre = int(labels.photos[row]), (labels.xyxy[row, :2] + labels.xyxy[row, 2:]) / 2
        return _window(self._own.scene(photo), side, zoom, centre, rng)


def _window(original: Scene, side: int, zoom: float, centre: Floats | None, rng: Generator) -> Scene:
    """Cut a turned window that shows `centre`, given in fractions, or any place."""
    zooms = zoom * np.exp(rng.normal(0, 0.05, 2))
    zoomed = zooms * original.pixels.shape[1::-1]
    spare = zoomed - side
    corner = rng.random(2) * spare if centre is None else centre * zoomed - rng.uniform(0.1, 0.9, 2) * side
    return view(original, (side, side), corner.clip(np.minimum(spare, 0), np.maximum(spare, 0)), zooms, rng.integers(8))
