"""What spraying the detections would achieve: weeds covered against ground sprayed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import Annotations

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7)
NOZZLES = (1, 2, 4, 8, 16)
_ROWS = 500
_COVERED = 0.5  # of a weed's box


class Coverage(NamedTuple):
    nozzles: int
    threshold: float
    weeds_covered: float
    ground_sprayed: float


def spray_coverage(labels: Annotations, detections: Annotations, photos: int, sprayed: Sequence[int]) -> list[Coverage]:
    """Cut each photo into equal upright lanes. A detection opens each lane that it touches, over its own height."""
    weeds = labels[np.isin(labels.classes, sprayed) & ~labels.crowd].clipped().by_photo()
    found = (
        detections[np.isin(detections.classes, sprayed) & (detections.scores > min(THRESHOLDS))].clipped().by_photo()
    )
    if not len(weeds):
        raise BindweedError("No label is of the class to spray.")
    covered, ground = np.zeros((2, len(NOZZLES), len(THRESHOLDS)))
    for photo in np.unique(found.photos):
        own, targets = found.of_photo(photo), weeds.of_photo(photo)
        rows, target_rows = (_shares(boxes.xyxy[:, 1::2], _ROWS) for boxes in (own, targets))
        passing = own.scores > np.array(THRESHOLDS)[:, None]
        for index, lanes in enumerate(NOZZLES):
            opens = (passing[:, :, None] & (_shares(own.xyxy[:, ::2], lanes) > 1e-9)).astype(np.float32)
            is_open = (rows > 0).T.astype(np.float32) @ opens > 0  # (thresholds, rows, lanes)
            ground[index] += is_open.mean(axis=(1, 2))
            covered[index] += (
                ((target_rows @ is_open) * _shares(targets.xyxy[:, ::2], lanes)).sum(axis=2) >= _COVERED - 1e-9
            ).sum(axis=1)
    return [
        Coverage(lanes, threshold, covered[index, column] / len(weeds), ground[index, column] / photos)
        for index, lanes in enumerate(NOZZLES)
        for column, threshold in enumerate(THRESHOLDS)
    ]


def _shares(spans: Floats, cells: int) -> Floats:
    """Return the share of each (start, stop) that lies in each of so many equal cells."""
    edges = np.linspace(0, 1, cells + 1).clip(spans[:, :1], spans[:, 1:])
    return np.diff(edges, axis=1).round(12) / (spans[:, 1:] - spans[:, :1])
