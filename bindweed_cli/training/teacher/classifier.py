"""Naming leaves from a few points."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.training.teacher.features import FeatureStore

SOIL = -1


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
    def __init__(self, store: FeatureStore, points: Sequence[Point]) -> None:
        self.store, self.points = store, points
        known = [point for point in points if store.features(point.photo).patches.any()]
        self.values = np.unique([point.class_id + 1 for point in known] or [0]).astype(np.uint8)
        if len(self.values) > 1:
            self._model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=300)
            self._model.fit([self._vector(point) for point in known], [point.class_id + 1 for point in known])

    def _vector(self, point: Point) -> Floats:
        _, patches, vectors = self.store.features(point.photo)
        place = np.array([point.y, point.x]) * patches.shape - 0.5
        return vectors[np.linalg.norm(np.argwhere(patches) - place, axis=1).argmin()].astype(np.float32)

    def probabilities(self, vectors: Floats) -> Floats:
        if len(self.values) == 1 or not len(vectors):
            return np.ones((len(vectors), len(self.values)))
        return self._model.predict_proba(vectors.astype(np.float32))

    def class_map(self, photo: str) -> Image:
        """Return 0 for soil, and otherwise the class plus 1, for a reduced copy of the photo."""
        leaves, patches, vectors = self.store.features(photo)
        grids = np.zeros((len(self.values), *patches.shape), np.float32)
        grids[:, patches] = self.probabilities(vectors).T
        return self.values[np.argmax([cv2.resize(grid, size_of(leaves)) for grid in grids], axis=0)] * leaves
