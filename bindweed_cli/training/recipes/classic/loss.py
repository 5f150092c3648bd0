"""Darknet's YOLOv3 loss. Darknet has no such function: it writes a delta, the negative gradient, for each logit."""

import numpy as np
import torch
from torch import Tensor

from bindweed_cli.core.boxes import Flags, Floats, size_iou
from bindweed_cli.darknet.cfg import Section
from bindweed_cli.darknet.layers import Head
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.geometry import offsets, overlap, predicted_boxes, slots_of

_BOX_LOSSES = ("mse", "iou", "giou", "diou", "ciou")
_SURE_OF_A_CLASS = 0.25


class LossSettings:
    def __init__(self, head: Section) -> None:
        self.box_loss = head.word("iou_loss", "mse")
        if self.box_loss not in _BOX_LOSSES:
            raise head.error(
                "iou_loss", f"iou_loss={self.box_loss} is not supported. These are: {', '.join(_BOX_LOSSES)}."
            )
        self.ignore_thresh, self.iou_thresh = head.number("ignore_thresh", 0.5), head.number("iou_thresh", 1)
        self.box_weight = head.number("iou_normalizer", 0.75)
        self.object_weight = self.empty_weight = head.number("obj_normalizer", 1)
        self.max_delta = head.number("max_delta", float("inf"))
        self.smoothing = head.number("label_smooth_eps", 0)


def head_deltas(output: Tensor, head: Head, settings: LossSettings, batch: Batch) -> Tensor:
    """Return the deltas for one head's logits, in their shape."""
    slots = slots_of(output.detach(), len(head.mask))
    tensor = output.new_tensor
    grid = np.array([slots.shape[3], slots.shape[2]])
    cell_size, boxes = np.array(batch.size) / grid, batch.labels.cxcywh * np.tile(batch.size, 2)
    objectness = slots[..., 4].sigmoid()
    classes = slots[..., 5:].softmax(-1) if head.decoding.softmax else slots[..., 5:].sigmoid()
    result = torch.zeros_like(output)
    deltas = slots_of(result, len(head.mask))
    spared = _near_a_label(slots, head, cell_size, boxes, batch, settings.ignore_thresh) & (
        classes.amax(-1) > _SURE_OF_A_CLASS
    )
    deltas[..., 4] = -objectness * settings.empty_weight * ~spared

    label, anchor = np.nonzero(_responsible(boxes, head, settings.iou_thresh))
    centres = boxes[label, :2] / cell_size
    cells = np.minimum(centres.astype(np.int64), grid - 1)
    place = tuple(
        torch.as_tensor(one, device=output.device)
        for one in (batch.labels.photos[label], anchor, cells[:, 1], cells[:, 0])
    )
    logits, anchors = slots[place][:, :4], np.array(head.decoding.anchors)[anchor]
    if settings.box_loss == "mse":
        ratio = tensor(boxes[label, 2:] / anchors)
        sizes = (
            (ratio / 4).sqrt() - logits[:, 2:].sigmoid() if head.decoding.new_coords else ratio.log() - logits[:, 2:]
        )
        smallness = tensor(2 - batch.labels.sizes[label].prod(axis=1, keepdims=True))
        box_deltas = torch.cat([tensor(centres - cells) - offsets(logits, head.decoding), sizes], 1) * smallness
    else:
        predicted = predicted_boxes(
            logits.requires_grad_(), head.decoding, tensor(cells), tensor(cell_size), tensor(anchors)
        )
        box_deltas = torch.autograd.grad(overlap(predicted, tensor(boxes[label]), settings.box_loss)[1].sum(), logits)[
            0
        ]
    deltas[..., :4].index_put_(
        place, (box_deltas * settings.box_weight).clamp(-settings.max_delta, settings.max_delta), accumulate=True
    )
    deltas[..., 4][place] = (1 - objectness[place]) * settings.object_weight
    deltas[..., 5:][place] = settings.smoothing / 2 - classes[place]
    own_class = (*place, torch.as_tensor(batch.labels.classes[label], device=output.device))
    deltas[..., 5:][own_class] = 1 - settings.smoothing / 2 - classes[own_class]
    return result


def _responsible(boxes: Floats, head: Head, iou_thresh: float) -> Flags:
    """Return (labels, this head's anchors): each label's best of all anchors, and any above the threshold."""
    fits = size_iou(boxes[:, None, 2:], np.array(head.all_anchors))
    chosen: Flags = (fits.argmax(axis=1)[:, None] == head.mask) | (fits[:, head.mask] > iou_thresh)
    return chosen


def _near_a_label(
    slots: Tensor, head: Head, cell_size: Floats, boxes: Floats, batch: Batch, threshold: float
) -> Tensor:
    tensor = slots.new_tensor
    cells = np.stack(np.meshgrid(np.arange(slots.shape[3]), np.arange(slots.shape[2])), axis=-1)
    predicted = predicted_boxes(
        slots, head.decoding, tensor(cells), tensor(cell_size), tensor(head.decoding.anchors)[:, None, None]
    )
    near = torch.zeros(slots.shape[:4], dtype=torch.bool, device=slots.device)
    for photo in np.unique(batch.labels.photos):
        near[photo] = (
            overlap(predicted[photo][..., None, :], tensor(boxes[batch.labels.photos == photo]))[0].amax(-1) > threshold
        )
    return near
