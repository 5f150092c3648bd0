"""A photo's leaves, and DINOv2's features of the patches that hold them."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import logit

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.masks import LEAF_PROBABILITY
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.detect.detector import Detector, load, tiled
from bindweed_cli.imaging.images import Image, read_small, resize, shrunk, size_of
from bindweed_cli.imaging.photo_files import check_not_annotated, read_header
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.model.provenance import fingerprint
from bindweed_cli.training.teacher.dinov2 import PATCH, Dinov2

SAMPLE_SIZE, CACHE_BYTES = 80, 900 * 10**6
_VERSION = 3  # of the stored features
_GRID_SIDES = (128, 110, 92, 78, 66, 55, 46, 40)  # patches along a photo's longer side
_MOST_PATCHES, _MOST_ENLARGEMENT = 900, 3
_LEAVES_SIDE, _LEAST_BRIGHTNESS = 1024, 110
_SMOOTHING_STEPS, _SHARPNESS, _ALIKE = 4, 5, 0.7


class Features(NamedTuple):
    leaves: Flags  # (height, width) of a reduced copy of the photo
    fill: Floats  # (rows, columns): each patch's share of leaves. Those above 0 have a row in the next two.
    vectors: Floats  # of length 1
    spots: Floats  # x and y of the patch's innermost leaf pixel, as fractions
    soil: Floats  # the mean vector of the bare patches beside the leaves


def _compute_features(image: Image, detector: Detector, dinov2: Dinov2) -> Features:
    image = cv2.convertScaleAbs(image, alpha=max(1, _LEAST_BRIGHTNESS / image.mean()))
    leaves = _find_leaves(resize(image, shrunk(size_of(image), _LEAVES_SIDE)), detector)
    (height, width), (y, x) = leaves.shape, np.nonzero(leaves)
    # DINOv2 sees only the leaves and their border. Where they are few, it can afford a closer look.
    for side in _GRID_SIDES:
        columns, rows = shrunk((width, height), min(side, 1 + _MOST_ENLARGEMENT * max(size_of(image)) // PATCH))
        patch_of_pixel = y * rows // height * columns + x * columns // width
        counts = np.bincount(patch_of_pixel, minlength=rows * columns).reshape(rows, columns)
        fill = counts * counts.size / leaves.size
        shown = cv2.dilate((fill > 0).view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0
        if shown.sum() <= _MOST_PATCHES:
            break
    vectors = _unit(dinov2(resize(image, (columns * PATCH, rows * PATCH)), shown))
    depth = cv2.distanceTransform(np.pad(leaves, 1).view(np.uint8), cv2.DIST_L2, 3)[y + 1, x + 1]
    order = np.argsort(-depth, kind="stable")
    innermost = order[np.unique(patch_of_pixel[order], return_index=True)[1]]
    spots = (np.column_stack([x, y])[innermost] + 0.5) / (width, height)
    soil = _unit(vectors[fill[shown] == 0].sum(axis=0))
    return Features(leaves, fill, _smoothed(vectors[fill[shown] > 0], fill).astype(np.float16), spots, soil)


def _find_leaves(image: Image, detector: Detector) -> Flags:
    """Join the bundled model's opinion at two zooms with how much greener than the soil a pixel is.

    The leaves are generous, since answers can take away what is no plant, but cannot add what was missed.
    """
    looks = (tiled(detector, max(size_of(image)) / zoom).segment(image) for zoom in (1, 2))
    far, near = (logit(LEAF_PROBABILITY)[look.leaves.resized(look.size).logits] for look in looks)
    redness = cv2.cvtColor(cv2.GaussianBlur(image, (0, 0), 1), cv2.COLOR_BGR2Lab)[..., 1]  # CIELAB's a*
    greenness = np.float32(np.quantile(redness[::4, ::4], 0.75)) - redness
    return cv2.GaussianBlur(0.7 * far + 0.3 * near + 0.4 * greenness, (0, 0), 1) > 1.7


def _smoothed(vectors: Floats, fill: Floats) -> Floats:
    """Average each vector with those of similar neighbours, so that a plant's patches look alike."""
    first, second = np.nonzero(cdist(np.argwhere(fill), np.argwhere(fill), "chebyshev") <= 1)
    similarity = np.einsum("ij,ij->i", vectors[first], vectors[second]).clip(max=_ALIKE)
    weights = np.exp(_SHARPNESS * similarity) * fill[fill > 0][second]
    neighbours = csr_array((weights, (first, second)), (len(vectors), len(vectors)))
    for _ in range(_SMOOTHING_STEPS):
        vectors = _unit(neighbours @ vectors)
    return vectors


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


class FeatureStore:
    """The features of a set's photos, computed once and kept on disk. Several threads may use it at once."""

    def __init__(self, photos: Sequence[str], needed: Sequence[str] = ()) -> None:
        """The sample is the `needed` photos, and enough of the others, always the same, to make SAMPLE_SIZE."""
        self._dinov2, self._detector = Dinov2(), load(device="cpu", threads=1)
        self._folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bindweed" / "teacher"
        self.features = lru_cache(4 * SAMPLE_SIZE)(self._read)
        shuffled = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
        self.sample = list(dict.fromkeys([*needed, *shuffled]))[: max(SAMPLE_SIZE, len(set(needed)))]
        self.ready: list[str] = []

    def prepare(self) -> Iterator[str]:
        """Compute the sample's features, and yield each usable photo once it is among the `ready`."""

        def attempt(photo: str) -> str | None:
            try:
                self.features(photo)
            except BindweedError as error:
                notes.warning(f"The teacher leaves out a photo: {error}")
                return None
            return photo

        self._trim_cache()
        for photo in filter(None, ordered_map(attempt, self.sample)):
            self.ready = [*self.ready, photo]
            yield photo

    def _read(self, photo: str) -> Features:
        check_not_annotated(photo, read_header(photo))
        file = self._folder / f"{_VERSION}-{self._detector.checksum}-{fingerprint(photo)}.npz"
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(file) as stored:
            file.touch()
            return Features(**stored)
        image = read_small(photo, PATCH * _GRID_SIDES[0])
        if reason := why_unusable(image):
            raise BindweedError(f"{photo} {reason}.")
        features = _compute_features(image, self._detector, self._dinov2)
        np.savez_compressed(data := io.BytesIO(), **features._asdict())
        with suppress(BindweedError, OSError):  # a cache that cannot be written costs only time
            write_whole(file, data.getvalue())
        return features

    def _trim_cache(self) -> None:
        """Delete the files that were used longest ago."""
        with suppress(OSError):  # another process may be doing the same
            files = sorted(self._folder.glob("*.npz"), key=os.path.getmtime, reverse=True)
            for file, total in zip(files, accumulate(map(os.path.getsize, files)), strict=True):
                if total > CACHE_BYTES:
                    file.unlink()
