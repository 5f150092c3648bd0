"""From a network's numbers to boxes. YOLO heads follow Darknet's rules."""

import math
from collections.abc import Sequence

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, iou
from bindweed_cli.darknet.layers import Decoding
from bindweed_cli.imaging.photo_files import Size

_LARGEST_EXPONENT = 30.0  # keeps an untrained network's sizes finite
_SAME_PLANT = 0.5
_BLOCK = 128


def decode(outputs: Sequence[Floats], heads: Sequence[Decoding], size: Size, threshold: float) -> Boxes:
    """Return a row for every box and class that scores above the threshold, in network pixels.

    Each output is one photo's (channels, rows, columns).
    """
    parts = [_decode_head(output, head, size, threshold) for output, head in zip(outputs, heads, strict=True)]
    return Boxes.merge(parts)


def decode_proposals(xyxy: Floats, scores: Floats, threshold: float) -> Boxes:
    """Do the same for a two-stage network. Each box becomes the mean of those that overlap it, weighted by score."""
    found, weights = scored_boxes(xyxy, scores, threshold), scores.sum(axis=1)
    for start in range(0, len(found), _BLOCK):
        block = found.xyxy[start : start + _BLOCK]
        votes = (iou(block[:, None], xyxy) > _SAME_PLANT) * weights.astype(np.float64)
        totals = votes.sum(axis=1, keepdims=True)
        np.divide(votes @ xyxy, totals, out=block, where=totals > 0)
    return found


def scored_boxes(xyxy: Floats, scores: Floats, threshold: float) -> Boxes:
    """Return a row for every score of (boxes, classes) above the threshold."""
    box, classes = np.nonzero(scores > threshold)
    return Boxes.of(xyxy[box], classes, scores[box, classes])


def _decode_head(output: Floats, head: Decoding, size: Size, threshold: float) -> Boxes:
    _, rows, columns = output.shape
    slots = output.reshape(len(head.anchors), -1, rows * columns)
    # No score exceeds its objectness, so nearly every slot is dropped before any arithmetic.
    floor = threshold if head.new_coords else _logit(threshold)
    anchor, cell = np.divmod(np.flatnonzero(slots[:, 4] > floor), rows * columns)
    raw = slots[anchor, :, cell].astype(np.float64)
    values = raw if head.new_coords else 0.5 + 0.5 * np.tanh(raw / 2)
    if head.softmax:
        powers = np.exp(raw[:, 5:] - raw[:, 5:].max(axis=1, keepdims=True))
        values[:, 5:] = powers / powers.sum(axis=1, keepdims=True)
    grid = np.stack([cell % columns, cell // columns], axis=1)
    centres = (grid + head.scale_xy * (values[:, :2] - 0.5) + 0.5) * (size[0] / columns, size[1] / rows)
    growth = 4 * raw[:, 2:4] ** 2 if head.new_coords else np.exp(np.minimum(raw[:, 2:4], _LARGEST_EXPONENT))
    half = growth * np.array(head.anchors)[anchor] / 2
    return scored_boxes(np.hstack([centres - half, centres + half]), values[:, 4:5] * values[:, 5:], threshold)


def _logit(probability: float) -> float:
    return math.log(max(probability, 1e-30) / max(1 - probability, 1e-30))
