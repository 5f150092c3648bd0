"""Greedy non-maximum suppression."""

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints, iou, overlapping_pairs

OVERLAP_LIMIT = 0.45  # fixed in Darknet
_SAME_BOX = 0.7
_BLOCK = 64


def suppress(boxes: Boxes, beta: float | None = None, limit: float = OVERLAP_LIMIT) -> Boxes:
    """Keep, best first, each box that no better survivor of its class overlaps.

    With `beta`, overlap is IoU less the relative distance between centres to that power.
    """
    order = np.argsort(-boxes.scores, kind="stable")
    if len(order) < 2:
        return boxes
    classes, kept = boxes.classes[order], np.zeros(len(order), bool)
    for class_id in set(classes.tolist()):
        kept[_survivors(boxes.xyxy, order[classes == class_id], beta, limit)] = True
    return boxes[order[kept[order]]]


def best_class_only(boxes: Boxes, beta: float | None = None, limit: float = _SAME_BOX) -> Boxes:
    """Do the same across classes, so that a plant that was scored under several keeps one."""
    return boxes[_survivors(boxes.xyxy, np.argsort(-boxes.scores, kind="stable"), beta, limit)]


def fused(boxes: Boxes) -> Boxes:
    """Suppress as usual, best first, but let each survivor add up the scores and average the corners of its group."""
    boxes = boxes.best_first()
    better, worse = overlapping_pairs(boxes.xyxy)
    is_same = iou(boxes.xyxy[better], boxes.xyxy[worse]) > OVERLAP_LIMIT
    better, worse, rows = better[is_same], worse[is_same], np.arange(len(boxes))
    before, owners = rows - 1, rows
    while (owners != before).any():  # each pass settles at least one more box
        before, owners, survives = owners, rows.copy(), owners[better] == better
        np.minimum.at(owners, worse[survives], better[survives])
    survivors = np.flatnonzero(owners == rows)
    scores, *corners = (np.bincount(owners, boxes.scores * values)[survivors] for values in (1, *boxes.xyxy.T))
    return Boxes.of(np.column_stack(corners) / scores[:, None], boxes.classes[survivors], scores.clip(0, 1))


def _survivors(xyxy: Floats, ranked: Ints, beta: float | None, limit: float) -> Ints:
    if beta is not None:
        return _survivors_by_distance(xyxy, ranked, beta, limit)
    xywh = xyxy[ranked].astype(np.float64, copy=False)
    xywh[:, 2:] -= xywh[:, :2]
    merits = np.arange(len(ranked), 0, -1, dtype=np.float32)  # close scores would tie as float32
    return ranked[np.asarray(cv2.dnn.NMSBoxes(xywh, merits, 0, limit), np.int64)]  # type: ignore[arg-type]


def _survivors_by_distance(xyxy: Floats, ranked: Ints, beta: float, limit: float) -> Ints:
    """OpenCV has only plain IoU. This goes a block of boxes at a time."""
    survivors = [ranked[:0]]
    while len(ranked):
        block, ranked = ranked[:_BLOCK], ranked[_BLOCK:]
        removes = np.triu(_overlapping(xyxy[block], xyxy[block], beta, limit), 1)
        # Each pass settles at least one more box, and the fixed point is the greedy result.
        before, alive = np.ones(len(block), bool), np.asarray(~removes.any(axis=0))
        while (alive != before).any():
            before, alive = alive, np.asarray(~removes[alive].any(axis=0))
        survivors.append(block[alive])
        if len(ranked):
            ranked = ranked[~_overlapping(xyxy[block[alive]], xyxy[ranked], beta, limit).any(axis=0)]
    return np.concatenate(survivors)


def _overlapping(better: Floats, worse: Floats, beta: float, limit: float) -> Flags:
    overlap = iou(better[:, None], worse)
    row, column = np.nonzero(overlap > limit)  # the distance only lowers the overlap
    first, second = better[row], worse[column]
    apart = (first[:, :2] + first[:, 2:] - second[:, :2] - second[:, 2:]) / 2
    enclosing = np.maximum(first[:, 2:], second[:, 2:]) - np.minimum(first[:, :2], second[:, :2])
    overlap[row, column] -= ((apart**2).sum(axis=1) / (enclosing**2).sum(axis=1)) ** beta
    return overlap > limit
