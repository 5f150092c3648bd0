"""Which boxes of two sets of annotations overlap."""

from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Flags, Floats, Ints, area, intersection
from bindweed_cli.datasets.dataset import Annotations

_PAIRS_AT_ONCE = 2**18
NO_LABEL = -1


class Pairs(NamedTuple):
    """Detections and labels that overlap, ordered by detection."""

    detections: Ints
    labels: Ints
    overlaps: Floats

    def where(self, chosen: Flags | Ints) -> "Pairs":
        return Pairs(self.detections[chosen], self.labels[chosen], self.overlaps[chosen])

    def best(self, count: int, merit: Floats | None = None) -> tuple[Ints, Floats]:
        """Return each of `count` detections' best label, or NO_LABEL, and its overlap."""
        order = np.lexsort((-(self.overlaps if merit is None else merit), self.detections))
        first = self.where(order[np.diff(self.detections[order], prepend=-1) > 0])
        labels, overlaps = np.full(count, NO_LABEL), np.zeros(count)
        labels[first.detections], overlaps[first.detections] = first.labels, first.overlaps
        return labels, overlaps


def overlapping_pairs(detections: Annotations, labels: Annotations, least: float, *, any_class: bool = False) -> Pairs:
    """Pair the boxes of each photo and class that overlap by `least` or more.

    Overlap is IoU, but for a crowd it is the share of the detection that lies inside it.
    """
    classes = 0 if any_class else int(max(detections.classes.max(initial=0), labels.classes.max(initial=0))) + 1
    label_keys, keys = (one.photos * classes + one.classes if classes else one.photos for one in (labels, detections))
    order = np.argsort(label_keys, kind="stable")
    by_key, bounds = np.argsort(keys), np.empty((2, len(keys)), np.int64)  # searching in order is several times faster
    bounds[:, by_key] = [label_keys[order].searchsorted(keys[by_key] + step) for step in (0, 1)]
    starts, counts, parts = bounds[0], bounds[1] - bounds[0], []
    cuts = np.searchsorted(np.cumsum(counts), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for rows in np.split(np.arange(len(keys)), cuts):
        found = np.repeat(rows, counts[rows])
        offsets = np.repeat(starts[rows] - np.cumsum(counts[rows]) + counts[rows], counts[rows])
        label = order[offsets + np.arange(len(found))]
        first, second = detections.xyxy.take(found, axis=0), labels.xyxy.take(label, axis=0)
        shared = intersection(first, second)
        whole = area(first) + np.where(labels.crowd[label], 0, area(second) - shared)
        # Rounded, so that boxes in whole pixels that overlap by exactly a half still do as fractions.
        overlaps = (shared / np.maximum(whole, 1e-30)).round(10)
        parts.append(Pairs(found, label, overlaps).where(overlaps >= least))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))
