"""Naming leaves from a few points."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.kernel_ridge import KernelRidge

from bindweed_cli.core.boxes import Floats
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.training.teacher.dinov2 import WIDTH
from bindweed_cli.training.teacher.features import FeatureStore

_SOIL_WEIGHT = 0.1  # of an example that nobody gave
_SOIL_MARGIN = 0.1  # by which soil must win, so that cover is not too low


class Spot(NamedTuple):
    photo: str
    x: float  # fractions of the upright photo
    y: float


class Point(NamedTuple):
    photo: str
    x: float
    y: float
    class_id: int  # or SOIL


class Teacher:
    """Kernel ridge regression from a patch's vector to its class."""

    def __init__(self, store: FeatureStore, points: Sequence[Point]) -> None:
        self.store, self.points = store, points
        examples = [(vector, point.class_id, 1.0) for point in points if (vector := self._vector(point)) is not None]
        # The bare ground around the leaves is an example of soil that costs no answer.
        photos = dict.fromkeys(point.photo for point in points)
        examples += [(store.features(photo).soil, SOIL, _SOIL_WEIGHT) for photo in photos]
        vectors, classes, weights = map(np.array, zip(*examples or [(np.zeros(WIDTH), SOIL, 1)], strict=True))
        self.classes, self.examples = np.union1d(classes, [SOIL]), vectors.astype(np.float32)
        self._model = KernelRidge(alpha=0.05, kernel="rbf", gamma=1)
        self._model.fit(self.examples, (classes[:, None] == self.classes).astype(np.float32), weights)

    def _vector(self, point: Point) -> Floats | None:
        """Return the nearest patch's vector, or None for soil off the leaves or a plant over a patch from them."""
        features = self.store.features(point.photo)
        distances = np.linalg.norm((features.spots - (point.x, point.y)) * size_of(features.fill), axis=1)
        if value_at(features.leaves, point) or (point.class_id != SOIL and (distances < 1).any()):
            return features.vectors[distances.argmin()]
        return None

    def scores(self, vectors: Floats) -> Floats:
        """Return a column for each of `classes`, near 1 where a vector is of that class."""
        if not len(vectors):
            return np.zeros((0, len(self.classes)))
        return self._model.predict(vectors.astype(np.float32)) - _SOIL_MARGIN * (self.classes == SOIL)

    def class_map(self, photo: str) -> Image:
        """Return 0 for soil, and otherwise the class plus 1, for a reduced copy of the photo."""
        leaves, fill, vectors, *_ = self.store.features(photo)
        grids = np.zeros((len(self.classes), *fill.shape), np.float32)
        grids[:, fill > 0] = self.scores(vectors).T * np.sqrt(fill[fill > 0])
        best = np.argmax([cv2.resize(grid, size_of(leaves))[leaves] for grid in grids], axis=0)
        class_map = np.zeros(leaves.shape, np.uint8)
        class_map[leaves] = self.classes[best] + 1
        return class_map


def value_at(picture: Image, spot: Spot | Point) -> int:
    width, height = size_of(picture)
    return int(picture[min(int(spot.y * height), height - 1), min(int(spot.x * width), width - 1)])
