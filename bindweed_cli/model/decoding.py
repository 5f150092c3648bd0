"""From one photo's share of a network's outputs to boxes. YOLO heads follow Darknet's rules."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, corners_from_centres, iou
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record

LARGEST_EXPONENT = 30.0  # keeps an untrained network's sizes finite
_VOTING_IOU = 0.5
_BLOCK = 128


class Slots(NamedTuple):
    """The places where a network may have found something above a threshold."""

    corners: Floats  # (n, 4), in network pixels
    scores: Floats  # (n, classes)
    objectness: Floats  # (n,)


def decode_heads(outputs: Sequence[Floats], record: Record, size: Size, threshold: float) -> Slots:
    """Each output is a head's (channels, rows, columns), for an input of this size."""
    parts = [_decode_head(output, head, size, threshold) for output, head in zip(outputs, record.heads, strict=True)]
    return Slots(*map(np.concatenate, zip(*parts, strict=True)))


def decode_proposals(outputs: Sequence[Floats], record: Record, size: Size, threshold: float) -> Slots:
    """A two-stage network's box becomes the mean of those that overlap it, weighted by score."""
    xyxy, scores = outputs
    found, weights = _above(xyxy, scores, threshold), scores.sum(axis=1).astype(np.float64)
    for start in range(0, len(found.corners), _BLOCK):
        block = found.corners[start : start + _BLOCK]
        votes = (iou(block[:, None], xyxy) > _VOTING_IOU) * weights
        totals = votes.sum(axis=1, keepdims=True)
        np.divide(votes @ xyxy, totals, out=block, where=totals > 0)
    return found


def decode_columns(outputs: Sequence[Floats], record: Record, size: Size, threshold: float) -> Slots:
    """The portable layout has a column a slot: centre, width and height, then each class's score."""
    found = _above(outputs[0][:4].T, outputs[0][4:].T, threshold)
    return found._replace(corners=corners_from_centres(found.corners))


def decode_yolov5(outputs: Sequence[Floats], record: Record, size: Size, threshold: float) -> Slots:
    """YOLOv5 has a row a slot: centre, width and height, objectness, then each class's probability."""
    rows = outputs[0]
    found = _above(rows[:, :4], rows[:, 4:5] * rows[:, 5:], threshold)
    return found._replace(corners=corners_from_centres(found.corners))


def decode_rows(outputs: Sequence[Floats], record: Record, size: Size, threshold: float) -> Slots:
    """An end-to-end network has a row a detection: corners, score and class."""
    rows = outputs[0]
    return _above(rows[:, :4], rows[:, 4:5] * (rows[:, 5:].round() == np.arange(len(record.names))), threshold)


def scored_boxes(xyxy: Floats, scores: Floats, threshold: float) -> Boxes:
    """Return a row for every score of (boxes, classes) above the threshold."""
    box, classes = np.nonzero(scores > threshold)
    return Boxes.of(xyxy[box], classes, scores[box, classes])


def _above(corners: Floats, scores: Floats, threshold: float) -> Slots:
    best = scores.max(axis=1)
    rows = np.flatnonzero(best > threshold)
    return Slots(corners[rows].astype(np.float64), scores[rows], best[rows])


def _decode_head(output: Floats, head: Decoding, size: Size, threshold: float) -> Slots:
    _, rows, columns = output.shape
    slots = output.reshape(len(head.anchors), -1, rows * columns)
    # A Gaussian head follows each of the box's four numbers with its uncertainty.
    step = 2 if head.gaussian else 1
    position, extent, presence = np.s_[:, : 2 * step : step], np.s_[:, 2 * step : 4 * step : step], 4 * step
    # No score exceeds its objectness, so nearly every slot is dropped before any arithmetic.
    floor = threshold if head.new_coords else _logit(threshold)
    anchor, cell = np.divmod(np.flatnonzero(slots[:, presence] > floor), rows * columns)
    raw = slots[anchor, :, cell].astype(np.float64)
    values = raw if head.new_coords else 0.5 + 0.5 * np.tanh(raw / 2)
    classes = _softmax(raw[:, presence + 1 :]) if head.softmax else values[:, presence + 1 :]
    if head.gaussian:
        classes = classes * (1 - values[:, 1:presence:2].mean(axis=1, keepdims=True))
    grid = np.stack([cell % columns, cell // columns], axis=1)
    centres = (grid + head.scale_xy * (values[position] - 0.5) + 0.5) * (size[0] / columns, size[1] / rows)
    growth = 4 * raw[extent] ** 2 if head.new_coords else np.exp(np.minimum(raw[extent], LARGEST_EXPONENT))
    half = growth * np.array(head.anchors)[anchor] / 2
    return Slots(np.hstack([centres - half, centres + half]), values[:, presence, None] * classes, values[:, presence])


def _softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _logit(probability: float) -> float:
    return math.log(max(probability, 1e-30) / max(1 - probability, 1e-30))
