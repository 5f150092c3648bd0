"""Which detection found which label: by VOC's and Darknet's rule, and by COCO's."""

from typing import NamedTuple

import numpy as np

from bindweed_cli.boxes import Flags, Floats, Ints, area, intersection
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


def ranked(detections: Annotations) -> Annotations:
    """Order detections by falling score. Ties go by photo, then as they were written."""
    in_order = detections.by_photo()
    # Two plain sorts are faster than a stable one.
    levels = np.unique(-in_order.scores, return_inverse=True)[1]
    return in_order[np.sort(levels * len(levels) + np.arange(len(levels))) % max(1, len(levels))]


def overlapping_pairs(detections: Annotations, labels: Annotations, least: float, *, any_class: bool = False) -> Pairs:
    """Pair the boxes of each photo and class that overlap by `least` or more.

    Overlap is IoU, but for a crowd it is the share of the detection that lies inside it.
    """
    classes = 0 if any_class else int(max(detections.classes.max(initial=0), labels.classes.max(initial=0))) + 1
    label_keys, keys = (one.photos * classes + one.classes if classes else one.photos for one in (labels, detections))
    order = np.argsort(label_keys, kind="stable")
    groups, group_starts, group_counts = np.unique(label_keys[order], return_index=True, return_counts=True)
    parts = [Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    if len(groups) and len(keys):
        by_key = np.argsort(keys)  # searching in order is several times faster
        group = np.empty(len(keys), np.int64)
        group[by_key] = np.minimum(np.searchsorted(groups, keys[by_key]), len(groups) - 1)
        starts, counts = group_starts[group], np.where(groups[group] == keys, group_counts[group], 0)
        cuts = np.searchsorted(np.cumsum(counts), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
        for rows in np.split(np.arange(len(keys)), cuts):
            found = np.repeat(rows, counts[rows])
            label = order[
                np.repeat(starts[rows] - np.cumsum(counts[rows]) + counts[rows], counts[rows]) + np.arange(len(found))
            ]
            first, second = detections.xyxy.take(found, axis=0), labels.xyxy.take(label, axis=0)
            shared = intersection(first, second)
            whole = area(first) + np.where(labels.crowd[label], 0, area(second) - shared)
            # Rounded, so that boxes in whole pixels that overlap by exactly a half still do as fractions.
            overlaps = (shared / np.maximum(whole, 1e-30)).round(10)
            parts.append(Pairs(found, label, overlaps).where(overlaps >= least))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


class Matches(NamedTuple):
    """Per ranked detection."""

    labels: Ints  # the label that it is tied to, or NO_LABEL
    overlaps: Floats
    hits: Flags
    ignored: Flags  # tied to a difficult or crowd label: neither right nor wrong


def match_best(detections: Annotations, labels: Annotations, threshold: float, *, plain_first: bool = False) -> Matches:
    """Tie each ranked detection to its best label. The first to reach a label is the hit.

    `plain_first` is Darknet's way with difficult labels: they take only detections that no other does.
    """
    pairs = overlapping_pairs(detections, labels, threshold)
    pairs = pairs.where(pairs.overlaps > threshold)
    last_resort = labels.crowd | (labels.difficult & plain_first)
    tied, overlaps = pairs.best(len(detections), pairs.overlaps - last_resort[pairs.labels])
    ignored = np.append(labels.difficult | labels.crowd, False)[tied]
    return Matches(tied, overlaps, first_to_reach(tied) & ~ignored, ignored)


def first_to_reach(tied: Ints) -> Flags:
    """Mark the first detection that is tied to each label."""
    rows, is_first = np.flatnonzero(tied != NO_LABEL), np.zeros(len(tied), bool)
    is_first[rows[np.unique(tied[rows], return_index=True)[1]]] = True
    return is_first


def match_greedily(pairs: Pairs, labels: Annotations, thresholds: Floats, ignored: Flags) -> tuple[Ints, Ints]:
    """Give each ranked detection the best label still free, as COCO does.

    `ignored` is (settings, labels). Return the detections that overlap any label, and their
    labels as (settings, thresholds, those detections).
    """
    paired, first_pairs, slots = np.unique(pairs.detections, return_index=True, return_inverse=True)
    # A detection competes only within its photo and class, so the nth of every such group go together.
    some_label = pairs.labels[first_pairs]
    groups = labels.photos[some_label] * (labels.classes.max(initial=0) + 1) + labels.classes[some_label]
    by_group = np.argsort(groups, kind="stable")
    turns = np.empty(len(paired), np.int64)
    turns[by_group] = np.arange(len(paired)) - np.searchsorted(groups[by_group], groups[by_group])
    order = np.lexsort((pairs.labels, pairs.overlaps, slots, turns[slots]))
    pairs, slots = pairs.where(order), slots[order]

    free = np.ones((len(ignored), len(thresholds), len(labels)), bool)
    result = np.full((*free.shape[:2], len(paired)), NO_LABEL, np.int32)
    for rows in np.split(np.arange(len(slots)), np.flatnonzero(np.diff(turns[slots])) + 1) if len(slots) else ():
        candidates, count = pairs.labels[rows], len(rows)
        # Later pairs overlap more, and a counted label beats any ignored one.
        merit = (np.arange(1, count + 1) + (count + 1) * ~ignored[:, candidates]).astype(np.int32)
        eligible = free[:, :, candidates] & (pairs.overlaps[rows] >= thresholds[:, None])
        starts = np.flatnonzero(np.diff(slots[rows], prepend=-1))
        best = np.maximum.reduceat(merit[:, None] * eligible, starts, axis=2) % (count + 1)
        setting, threshold, slot = np.nonzero(best)
        won = candidates[best[setting, threshold, slot] - 1]
        result[setting, threshold, slots[rows[starts[slot]]]] = won
        free[setting, threshold, won] = labels.crowd[won]
    return paired, result
