"""What spraying the detections would achieve: weeds covered against ground sprayed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import Annotations

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7)
NOZZLES = (1, 2, 4, 8, 16)
ROWS = 500
COVERED = 0.5 - 1e-9  # the share of a weed that must be sprayed


class Coverage(NamedTuple):
    nozzles: int
    threshold: float
    weeds_covered: float
    ground_sprayed: float


class Saving(NamedTuple):
    nozzles: int
    weeds_covered: float
    ground_by_boxes: float
    ground_by_leaves: float
    saved: float


def spray_coverage(labels: Annotations, detections: Annotations, photos: int, sprayed: Sequence[int]) -> list[Coverage]:
    """Cut each photo into equal upright lanes. A detection opens each lane that it touches, over its own height."""
    weeds = labelled_weeds(labels, sprayed)
    is_wanted = np.isin(detections.classes, sprayed) & (detections.scores > min(THRESHOLDS))
    found = detections[is_wanted].clipped().by_photo()
    covered, ground = np.zeros((2, len(NOZZLES), len(THRESHOLDS)))
    for photo in np.unique(found.photos):
        own, targets = found.of_photo(photo), weeds.of_photo(photo)
        target_rows = _shares(targets.xyxy[:, 1::2], ROWS)
        for index, is_open in enumerate(open_lanes(own, THRESHOLDS)):
            ground[index] += is_open.mean(axis=(1, 2))
            hit = ((target_rows @ is_open) * _shares(targets.xyxy[:, ::2], NOZZLES[index])).sum(axis=2)
            covered[index] += (hit >= COVERED).sum(axis=1)
    return [
        Coverage(lanes, threshold, covered[index, column] / len(weeds), ground[index, column] / photos)
        for index, lanes in enumerate(NOZZLES)
        for column, threshold in enumerate(THRESHOLDS)
    ]


def labelled_weeds(labels: Annotations, sprayed: Sequence[int]) -> Annotations:
    weeds = labels[np.isin(labels.classes, sprayed) & ~labels.crowd].clipped().by_photo()
    if not len(weeds):
        raise BindweedError("No label is of the class to spray.")
    return weeds


def open_lanes(found: Boxes, thresholds: Sequence[float]) -> Iterator[Flags]:
    """Yield (thresholds, ROWS, lanes) flags for each count of NOZZLES."""
    rows = (_shares(found.xyxy[:, 1::2], ROWS) > 0).T.astype(np.float32)
    passing = found.scores > np.array(thresholds)[:, None]
    for lanes in NOZZLES:
        opens = passing[:, :, None] & (_shares(found.xyxy[:, ::2], lanes) > 1e-9)
        yield rows @ opens.astype(np.float32) > 0


def _shares(spans: Floats, cells: int) -> Floats:
    """Return the share of each (start, stop) that lies in each of so many equal cells."""
    edges = np.linspace(0, 1, cells + 1).clip(spans[:, :1], spans[:, 1:])
    return np.diff(edges, axis=1).round(12) / (spans[:, 1:] - spans[:, :1])
