"""Training crops: small windows at the scale used for detection, with plants pasted on the fly."""

import cv2
import numpy as np

from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.field import FieldRecipe, log_uniform, relit
from bindweed_cli.synth.scene import Scene, collage, view

_NEAR_A_PLANT = 0.7
_PASTED = 0.5
_SEAMED = 0.3
_BORROWED_GROUND = 0.25


class Crops:
    def __init__(
        self, store: PhotoStore, synthesis: FieldRecipe | None, stride: int, side: int = 256, count: int = 16
    ) -> None:
        """A step has `count` crops of `side` pixels, or fewer larger ones."""
        self._store, self._synthesis = store, synthesis
        self._count, self._pixels_per_step = count, count * side**2
        self._grounds = [one for one in synthesis.borrowed if len(one.survey.fully_labelled)] if synthesis else []
        dataset = store.dataset
        rarity = np.maximum(dataset.class_counts, 1)[dataset.labels.classes] ** -0.5
        self._plant_odds = np.cumsum(rarity / rarity.sum())
        # Most steps see many small crops; some see fewer that can hold the largest plants whole.
        sides = (dataset.labels.sizes * np.array(store.sizes)[dataset.labels.photos]).max(axis=1)
        longest = max(map(max, store.sizes))
        wanted = [side, side, *(np.clip(np.quantile(sides, share) * 1.5, side, 512) for share in (0.9, 0.99))]
        self._sides = [int(-(-min(one, longest) // stride) * stride) for one in wanted]

    def batch(self, rng: np.random.Generator) -> list[Scene]:
        side = int(rng.choice(self._sides))
        crops = [self._crop(rng, side) for _ in range(min(self._count, max(2, round(self._pixels_per_step / side**2))))]
        # Some crops get a seam with another, as mosaics have.
        for index in np.flatnonzero(rng.random(len(crops)) < _SEAMED).tolist():
            cut = int(rng.uniform(0.2, 0.8) * side)
            first, second = (
                ((0, 0, cut, side), (cut, 0, side, side))
                if rng.random() < 0.5
                else ((0, 0, side, cut), (0, cut, side, side))
            )
            crops[index] = collage([(crops[index], first), (self._crop(rng, side), second)])
        return crops

    def _crop(self, rng: np.random.Generator, side: int) -> Scene:
        zoom = log_uniform(rng, 0.7, 1.4) if rng.random() < 0.75 else log_uniform(rng, 0.45, 2.1)
        store, centre, pasted = self._store, None, rng.random() < _PASTED
        photo = int(rng.integers(len(store)))
        if self._grounds and rng.random() < _BORROWED_GROUND:
            ground = self._grounds[rng.integers(len(self._grounds))]
            store, photo, pasted = ground.store, int(rng.choice(ground.survey.fully_labelled)), rng.random() < 0.8
        elif rng.random() < _NEAR_A_PLANT:
            labels = store.dataset.labels
            row = min(int(np.searchsorted(self._plant_odds, rng.random())), len(labels) - 1)
            photo, centre = int(labels.photos[row]), (labels.xyxy[row, :2] + labels.xyxy[row, 2:]) / 2
        zooms = zoom * np.exp(rng.normal(0, 0.05, 2))
        zoomed = zooms * store.sizes[photo]
        spare = zoomed - side
        corner = rng.random(2) * spare if centre is None else centre * zoomed - rng.uniform(0.1, 0.9, 2) * side
        corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))
        scene = view(store.pixels(photo), store.labels(photo), (side, side), corner, zooms, int(rng.integers(8)))
        if self._synthesis and pasted:
            self._synthesis.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng)
        if rng.random() < 0.15:
            scene.pixels = cv2.GaussianBlur(scene.pixels, (0, 0), rng.uniform(0.5, 1.8))
        return scene
