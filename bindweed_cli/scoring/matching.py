"""Matching detections to labels, by VOC's and Darknet's rule and by COCO's, and the AP of the result."""

from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Flags, Floats, Ints, area
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.pairs import NO_LABEL, Pairs, overlapping_pairs

_COCO_IOUS = np.linspace(0.5, 0.95, 10).round(10)
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def ranked(detections: Annotations) -> Annotations:
    """Order detections by falling score. Ties go by photo, then as they were written."""
    in_order = detections.by_photo()
    # Two plain sorts are faster than a stable one.
    levels = np.unique(-in_order.scores, return_inverse=True)[1]
    return in_order[np.sort(levels * len(levels) + np.arange(len(levels))) % max(1, len(levels))]


def counted(labels: Annotations) -> Flags:
    """Mark the labels that must be found. A difficult or crowd label is neither found nor missed."""
    return ~(labels.difficult | labels.crowd)


class Matches(NamedTuple):
    """Per ranked detection."""

    labels: Ints  # the label that it is matched to, or NO_LABEL
    overlaps: Floats
    hits: Flags  # true positives
    ignored: Flags  # matched to a difficult or crowd label: neither right nor wrong


def match_best(detections: Annotations, labels: Annotations, iou: float, *, difficult_last: bool) -> Matches:
    """Match each ranked detection to its best label. The first to reach a label is the hit.

    With `difficult_last`, as in Darknet, a difficult label takes only detections that no other label does.
    """
    pairs = overlapping_pairs(detections, labels, iou)
    pairs = pairs.where(pairs.overlaps > iou)
    last_resort = labels.crowd | (labels.difficult & difficult_last)
    matched, overlaps = pairs.best(len(detections), pairs.overlaps - last_resort[pairs.labels])
    ignored = np.append(~counted(labels), False)[matched]
    return Matches(matched, overlaps, first_to_reach(matched) & ~ignored, ignored)


def first_to_reach(matched: Ints) -> Flags:
    """Mark the first detection that is matched to each label."""
    rows, is_first = np.flatnonzero(matched != NO_LABEL), np.zeros(len(matched), bool)
    is_first[rows[np.unique(matched[rows], return_index=True)[1]]] = True
    return is_first


def _match_greedily(pairs: Pairs, labels: Annotations, thresholds: Floats, ignored: Flags) -> tuple[Ints, Ints]:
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
        priority = (np.arange(1, count + 1) + (count + 1) * ~ignored[:, candidates]).astype(np.int32)
        eligible = free[:, :, candidates] & (pairs.overlaps[rows] >= thresholds[:, None])
        starts = np.flatnonzero(np.diff(slots[rows], prepend=-1))
        best = np.maximum.reduceat(priority[:, None] * eligible, starts, axis=2) % (count + 1)
        setting, threshold, slot = np.nonzero(best)
        won = candidates[best[setting, threshold, slot] - 1]
        result[setting, threshold, slots[rows[starts[slot]]]] = won
        free[setting, threshold, won] = labels.crowd[won]
    return paired, result


def average_precision(hit_ranks: Ints | Floats, labels: int, points: int = 0) -> float:
    """Return AP from the ranks, counted from 1, at which the hits came.

    With `points`, it is the mean over that many recall levels; with 0, the whole area.
    """
    if not len(hit_ranks) or not labels:
        return 0.0
    found = np.arange(1, len(hit_ranks) + 1)
    envelope = np.maximum.accumulate((found / hit_ranks)[::-1])[::-1]
    if not points:
        return float(envelope.sum() / labels)
    # linspace multiplies by a step, as Darknet and pycocotools do: level 3 of 11 is a hair above 0.3.
    reached = np.searchsorted(found / labels, np.linspace(0, 1, points))
    return float(np.append(envelope, 0)[reached].mean())


def coco_table(
    detections: Annotations, labels: Annotations, classes: int, photo_areas: Floats, points: int
) -> tuple[Floats, Matches]:
    """Return AP as (sizes, thresholds, classes), NaN without labels, and the matches at IoU 0.5.

    Detections must be ranked, and a photo may have any number of them.
    Where a photo's area in pixels is NaN, its boxes count only under "all".
    """
    outside_labels, outside = (_outside_sizes(boxes, photo_areas) for boxes in (labels, detections))
    ignored = outside_labels | labels.crowd | labels.difficult
    pairs = overlapping_pairs(detections, labels, _COCO_IOUS[0])
    paired, won = _match_greedily(pairs, labels, _COCO_IOUS, ignored)
    ignored_or_none = np.pad(ignored, ((0, 0), (0, 1)))
    table = np.full((len(SIZES), len(_COCO_IOUS), classes), np.nan)
    for class_id in np.flatnonzero(np.bincount(labels.classes)):
        members = np.flatnonzero(detections.classes == class_id)
        slots = np.flatnonzero(detections.classes[paired] == class_id)
        places = np.searchsorted(members, paired[slots])
        for size in range(len(SIZES)):
            count = int((~ignored[size] & (labels.classes == class_id)).sum())
            if not count:
                continue
            # An unmatched detection counts if it has this size; a matched one, if its label counts.
            counted = ~outside[size, members]
            own = won[size][:, slots]
            hits = (own != NO_LABEL) & ~ignored_or_none[size, own]
            change = np.where(own != NO_LABEL, hits.astype(np.int8) - counted[places], 0)
            ranks = np.cumsum(counted)[places] + np.cumsum(change, axis=1)
            table[size, :, class_id] = [
                average_precision(rank[hit], count, points) for rank, hit in zip(ranks, hits, strict=True)
            ]
    matched = np.full(len(detections), NO_LABEL)
    matched[paired] = won[0, 0]
    overlaps = pairs.where(matched[pairs.detections] == pairs.labels).best(len(detections))[1]
    dropped = ignored_or_none[0, matched]
    return table, Matches(matched, overlaps, (matched != NO_LABEL) & ~dropped, dropped)


def _outside_sizes(boxes: Annotations, photo_areas: Floats) -> Flags:
    pixels = np.where(np.isnan(boxes.areas), (area(boxes.xyxy) * photo_areas[boxes.photos]).round(6), boxes.areas)
    outside = np.array([~((low <= pixels) & (pixels <= high)) for low, high in SIZES.values()])
    outside[0] = False
    return outside
