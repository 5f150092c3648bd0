"""A photo's leaves and DINOv2's features of them, computed once and kept on disk."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.parallel import cores, ordered_map
from bindweed_cli.detect.detector import load
from bindweed_cli.imaging.images import read_small, resize, size_of
from bindweed_cli.training.teacher.dinov2 import PATCH, Dinov2

CACHE_BYTES = 2**30
_VERSION, _SAMPLE, _SIDE = 1, 60, 640


class Features(NamedTuple):
    leaves: Flags  # (height, width) of the reduced photo
    patches: Flags  # (rows, columns): those that have a vector
    vectors: Floats


class FeatureStore:
    """The features of a set's photos. Several threads may use it at once."""

    def __init__(self, photos: Sequence[str]) -> None:
        self._dinov2, self._detector = Dinov2(), load(device="cpu", threads=1)
        self._folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bindweed" / "teacher"
        self._loaded: dict[str, Features] = {}
        self.sample = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))[:_SAMPLE]]
        self.ready: list[str] = []

    def prepare(self) -> Iterator[str]:
        """Compute the sample's features. Each photo is yielded once it is `ready`."""

        def attempt(photo: str) -> str | None:
            try:
                self.features(photo)
            except BindweedError as error:
                notes.warning(f"Left out a photo: {error}")
                return None
            return photo

        for photo in filter(None, ordered_map(attempt, self.sample, cores())):
            self.ready = [*self.ready, photo]
            yield photo

    def features(self, photo: str) -> Features:
        if photo not in self._loaded:
            image = read_small(photo, _SIDE)
            file = self._folder / f"{_VERSION}-{hashlib.sha256(image.tobytes()).hexdigest()[:32]}.npz"
            if not file.exists():
                leaves = self._detector.segment(image).class_map > 0
                columns, rows = (max(1, round(side / PATCH)) for side in size_of(image))
                patches = cv2.resize(leaves.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) > 0
                patches = cv2.dilate(patches.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
                vectors = self._dinov2(resize(image, (columns * PATCH, rows * PATCH)), patches)
                np.savez_compressed(data := io.BytesIO(), leaves, patches, vectors.astype(np.float16))
                write_whole(file, data.getvalue())
            self._loaded[photo] = Features(*np.load(file).values())
        return self._loaded[photo]
