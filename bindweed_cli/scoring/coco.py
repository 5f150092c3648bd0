"""COCO's protocol: AP over ten IoU thresholds and by object size, with no limit on detections per photo."""

import numpy as np

from bindweed_cli.core.boxes import Flags, Floats, area
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.pairs import NO_LABEL, overlapping_pairs
from bindweed_cli.scoring.matching import Matches, average_precision, match_greedily

THRESHOLDS = np.linspace(0.5, 0.95, 10).round(10)
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def coco_table(
    detections: Annotations, labels: Annotations, classes: int, photo_areas: Floats, points: int
) -> tuple[Floats, Matches]:
    """Return AP as (sizes, thresholds, classes), NaN without labels, and the matches at IoU 0.5.

    Detections must be ranked. Where a photo's area in pixels is NaN, its boxes count only under "all".
    """
    outside_labels, outside = (_outside_sizes(boxes, photo_areas) for boxes in (labels, detections))
    ignored = outside_labels | labels.crowd | labels.difficult
    pairs = overlapping_pairs(detections, labels, THRESHOLDS[0])
    paired, won = match_greedily(pairs, labels, THRESHOLDS, ignored)
    ignored_or_none = np.pad(ignored, ((0, 0), (0, 1)))
    table = np.full((len(SIZES), len(THRESHOLDS), classes), np.nan)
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
