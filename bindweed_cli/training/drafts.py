"""Self-training: a half-trained model labels the set's other photos, and learns from those too."""

import os
from collections.abc import Sequence

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import read_reduced

Drafts = dict[str, list[list[float]]]
"""By photo, a row a box: its corners, its class, and 1 if the model is sure of it."""

_MOST_PHOTOS = 200
_LEAST_SURE, _DOUBTFUL = 0.25, 0.12


def draft(detector: Detector, photos: Sequence[Photo], threshold: float) -> Drafts:
    """Label an even sample of the photos."""

    def rows(photo: Photo) -> list[list[float]] | None:
        try:
            pixels, header = read_reduced(photo.path, detector.needed_size)
        except BindweedError:
            return None
        found = detector(pixels, _DOUBTFUL)
        columns = np.column_stack([found.xyxy, found.classes, found.scores >= max(threshold, _LEAST_SURE)])
        return None if header.is_annotated else columns.round(4).tolist()

    keyed = list(_keyed(photos).items())
    sample = dict(keyed[index] for index in np.linspace(0, len(keyed) - 1, min(len(keyed), _MOST_PHOTOS), dtype=int))
    found = dict(zip(sample, in_streams(rows, sample.values()), strict=True))
    unusable = [sample[key].path for key, boxes in found.items() if boxes is None]
    if unusable:
        notes.warning(f"Left out {plural(len(unusable), 'photo')}, unreadable or drawn on: {some_of(unusable)}.")
    # A photo in which nothing is found may show what the model has yet to learn.
    return {key: boxes for key, boxes in found.items() if boxes and any(row[5] for row in boxes)}


def drafted_set(drafts: Drafts, photos: Sequence[Photo], names: Names) -> Dataset | None:
    """Return the drafts as a set. A doubtful box is marked as a crowd, which is neither a plant nor soil."""
    present = {key: photo for key, photo in _keyed(photos).items() if key in drafts}
    if not present:
        return None
    rows = np.array([row for key in present for row in drafts[key]])
    owners = np.repeat(np.arange(len(present)), [len(drafts[key]) for key in present])
    labels = Annotations.build(Boxes.of(rows[:, :4], rows[:, 4]), owners, crowd=rows[:, 5] == 0)
    return Dataset("the drafts", names, list(present.values()), labels)


def _keyed(photos: Sequence[Photo]) -> dict[str, Photo]:
    """Name photos by their paths below the folder that they share, so that the set may move."""
    paths = [os.path.abspath(photo.path) for photo in photos]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths] or [os.sep])
    return {os.path.relpath(path, shared): photo for path, photo in zip(paths, photos, strict=True)}
