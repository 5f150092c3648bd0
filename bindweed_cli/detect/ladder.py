"""The ladder of zooms: which ones a photo gets, and how their looks become one answer.

At zoom 1 a photo fills the network's input. Each zoom speaks for the plants of the size that it sees best.
"""

from collections.abc import Sequence

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, area, iou
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Look
from bindweed_cli.model.suppression import OVERLAP_LIMIT, best_class_only

SCORE_FLOOR = 0.005  # scores add up over zooms, so each look goes far below the threshold
_BEST_SIDE = 48  # network pixels
_REACH = 1.5  # octaves from a box's best zoom, at which a zoom's weight is 0
_MOST_ENLARGEMENT = 1.3


def zooms(record: Record, photo: Size | None) -> list[float]:
    """Return a photo's zooms, closest first. None stands for a picture that is at the model's ground scale at zoom 1.

    A photo with more pixels than the training photos may show more ground, so it is also seen at their scale.
    """
    closest = _MOST_ENLARGEMENT * max(photo) / max(record.photo_size or record.size) if photo else 1
    ladder = [record.min_zoom]
    while 2 * ladder[-1] <= max(closest, 1):
        ladder.append(2 * ladder[-1])
    return ladder[::-1]


def zoomed(size: Size, zoom: float) -> Size:
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def merge(looks: Sequence[Look], sizes: Sequence[Size], threshold: float) -> Look:
    """Merge a photo's looks, closest first."""
    boxes = Boxes.merge([look.boxes for look in looks])
    rungs = np.repeat(np.arange(len(looks)), [len(look.boxes) for look in looks])
    sides = np.sqrt(area(boxes.pixels(*sizes[0])))
    votes = boxes.scores * _weights(sides, len(looks))[np.arange(len(boxes)), rungs]
    boxes = Boxes(boxes.xyxy, boxes.classes, votes)[votes > 0]
    leaders = best_class_only(boxes, limit=OVERLAP_LIMIT)
    if len(leaders):
        owners = (iou(boxes.xyxy[:, None], leaders.xyxy) > OVERLAP_LIMIT).argmax(axis=1)
        scores = np.bincount(owners, boxes.scores)
        xyxy = np.column_stack([np.bincount(owners, boxes.scores * one) / scores for one in boxes.xyxy.T])
        leaders = Boxes(xyxy, leaders.classes, scores.clip(0, 1))
    order = np.argsort(-leaders.scores, kind="stable")
    return Look(leaders[order[leaders.scores[order] > threshold]], looks[0].leaves)


def _weights(sides: Floats, rungs: int) -> Floats:
    """Return (boxes, zooms) weights that add up to 1 for each box. `sides` are in the closest zoom's pixels."""
    best = np.log2(sides / _BEST_SIDE).clip(0, rungs - 1)
    weights = (_REACH - np.abs(best[:, None] - np.arange(rungs))).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)
