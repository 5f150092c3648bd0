"""The ladder of zooms: which ones a photo gets, and how their looks become one answer.

At zoom 1 a photo fills the network's input. Each zoom speaks for the plants of the size that it sees best.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, area
from bindweed_cli.detect.agreement import Agreement
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Look
from bindweed_cli.model.suppression import fused

SCORE_FLOOR = 0.02  # of each look, whatever the threshold: scores add up over zooms
_BEST_SIDE = 160  # network pixels; the root of a box's area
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


def merge(looks: Sequence[Look], size: Size, threshold: float, own_threshold: float) -> Look:
    """Merge a photo's looks, closest first. `size` is the closest one's, and `own_threshold` is the model's."""
    weights = partial(_weights, size=size, rungs=len(looks))
    boxes = Boxes.merge([look.boxes for look in looks])
    rungs = np.repeat(np.arange(len(looks)), [len(look.boxes) for look in looks])
    votes = boxes.scores * weights(boxes.xyxy)[np.arange(len(boxes)), rungs]
    boxes, leaves = fused(Boxes(boxes.xyxy, boxes.classes, votes).where(votes > 0)), None
    if maps := [look.leaves for look in looks if look.leaves]:
        agreement = Agreement(maps, weights, own_threshold)
        boxes = agreement.plants(boxes, threshold)
        leaves = agreement.leaves(boxes)
    return Look(boxes.where(boxes.scores > threshold).best_first(), leaves)


def _weights(xyxy: Floats, size: Size, rungs: int) -> Floats:
    """Return (boxes, zooms) weights that add up to 1 for each box: a bell over its side at each zoom, in octaves."""
    octaves = np.log2(np.sqrt(area(xyxy) * size[0] * size[1]) / _BEST_SIDE)[:, None] - np.arange(rungs)
    weights = np.exp(-(octaves.clip(-10, 10) ** 2))
    return weights / weights.sum(axis=1, keepdims=True)
