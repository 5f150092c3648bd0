"""bindweed's own loss: every label trains several slots, so small sets learn in few steps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot, softplus

from bindweed_cli.core.boxes import Flags, Floats, Ints
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.geometry import overlap, predicted_boxes, slots_of

_ANCHOR_REACH = 3.0  # a label trains every anchor within this factor of its size
_CENTRE_SHARE = 0.15
_BOX_WEIGHT = 2.0
_LEAST_SLOTS = 32  # a batch of bare soil must not count for more than a full one


def detection_loss(
    outputs: Sequence[Tensor], heads: Sequence[Decoding], batch: Batch, class_weight: float, clear_side: int
) -> Tensor:
    """Sum DIoU for boxes, and cross-entropy for classes and for objectness, whose target is the IoU.

    Plants under `clear_side` pixels count for less.
    """
    boxes = batch.labels.cxcywh * np.tile(batch.size, 2)
    misfits = [np.abs(np.log(boxes[:, None, 2:] / np.array(head.anchors))).max(axis=2) for head in heads]
    allowed = np.maximum(np.hstack(misfits).min(axis=1, keepdims=True), np.log(_ANCHOR_REACH))
    weights = np.minimum(1, boxes[:, 2:].max(axis=1) / clear_side) ** 2
    total, trained = outputs[0].new_zeros(()), 0.0
    for output, head, misfit in zip(outputs[: len(heads)], heads, misfits, strict=True):
        slots = slots_of(output, len(head.anchors))
        grid = np.array([slots.shape[3], slots.shape[2]])
        cell_size = np.array(batch.size) / grid
        label, anchor, cells = _assign(boxes / np.tile(cell_size, 2), misfit <= allowed, grid, head)
        place = np.ravel_multi_index(
            (batch.labels.photos[label], anchor, cells[:, 1], cells[:, 0]), tuple(slots.shape[:4])
        )
        # Of labels that want the same slot, the smallest gets it: a large one has others.
        by_area = np.argsort(boxes[label, 2] * boxes[label, 3], kind="stable")
        chosen = by_area[np.unique(place[by_area], return_index=True)[1]]
        label, anchor, cells = label[chosen], anchor[chosen], cells[chosen]

        logits = slots[batch.labels.photos[label], anchor, cells[:, 1], cells[:, 0]]
        tensor = output.new_tensor
        predicted = predicted_boxes(
            logits, head, tensor(cells), tensor(cell_size), tensor(np.array(head.anchors)[anchor])
        )
        iou, diou = overlap(predicted, tensor(boxes[label]), "diou")
        # Cross-entropy is softplus(x) - target * x, and the target is 0 in every other slot.
        total = total + softplus(slots[..., 4]).sum() - (iou.detach() * logits[:, 4]).sum()
        classes = torch.as_tensor(batch.labels.classes[label], device=output.device)
        losses = _BOX_WEIGHT * (1 - diou) + class_weight * _class_losses(logits[:, 5:], classes, head)
        total = total + (tensor(weights[label]) * losses).sum()
        trained += weights[label].sum()
    return total / max(trained, _LEAST_SLOTS)


def _assign(boxes: Floats, fits: Flags, grid: Ints, head: Decoding) -> tuple[Ints, Ints, Ints]:
    """Return (label, anchor, cell) for boxes in cells: a label's own cell, and those near enough to reach it.

    That is about three cells for a small plant, and more for a large one, whose centre is vague.
    """
    label, anchor = np.nonzero(fits)
    centres, reach = boxes[label, None, :2], head.scale_xy / 2
    radius = np.minimum(np.maximum(_CENTRE_SHARE * boxes[label, None, 2:], 1), reach)
    span = np.arange(-int(reach + 0.5), int(reach + 0.5) + 1)
    steps = np.stack(np.meshgrid(span, span), axis=-1).reshape(-1, 2)
    cells = np.minimum(centres.astype(np.int64), grid - 1) + steps
    is_near = (((cells + 0.5 - centres) / radius) ** 2).sum(axis=2) < 1
    row, step = np.nonzero((is_near | ~steps.any(axis=1)) & ((cells >= 0) & (cells < grid)).all(axis=2))
    return label[row], anchor[row], cells[row, step]


def _class_losses(logits: Tensor, classes: Tensor, head: Decoding) -> Tensor:
    if head.softmax:
        return cross_entropy(logits, classes, reduction="none")
    return binary_cross_entropy_with_logits(logits, one_hot(classes, logits.shape[1]).float(), reduction="none").sum(1)
