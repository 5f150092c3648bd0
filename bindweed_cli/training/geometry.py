"""Box arithmetic that gradients flow through. Boxes are (..., 4): centre x, centre y, width, height."""

import math

import torch
from torch import Tensor

from bindweed_cli.darknet.decoding import Decoding

_EPSILON = 1e-9


def slots_of(logits: Tensor, anchors: int) -> Tensor:
    """View a head's logits as (batch, anchor, row, column, values)."""
    return torch.unflatten(logits, 1, (anchors, -1)).permute(0, 1, 3, 4, 2)


def offsets(logits: Tensor, head: Decoding) -> Tensor:
    """Return the predicted centres within their cells."""
    return head.scale_xy * (logits[..., :2].sigmoid() - 0.5) + 0.5


def predicted_boxes(logits: Tensor, head: Decoding, cells: Tensor, cell_size: Tensor, anchors: Tensor) -> Tensor:
    """Decode slots into boxes in network pixels."""
    growth = 4 * logits[..., 2:4].sigmoid() ** 2 if head.new_coords else logits[..., 2:4].clamp(max=8).exp()
    return torch.cat([(cells + offsets(logits, head)) * cell_size, growth * anchors], -1)


def overlap(first: Tensor, second: Tensor, measure: str = "iou") -> tuple[Tensor, Tensor]:
    """Return IoU, and `measure`: iou, giou, diou or ciou."""
    lows = [boxes[..., :2] - boxes[..., 2:] / 2 for boxes in (first, second)]
    highs = [boxes[..., :2] + boxes[..., 2:] / 2 for boxes in (first, second)]
    shared = _area((torch.minimum(*highs) - torch.maximum(*lows)).clamp(min=0))
    union = _area(first[..., 2:]) + _area(second[..., 2:]) - shared + _EPSILON
    iou = shared / union
    if measure == "iou":
        return iou, iou
    enclosing = torch.maximum(*highs) - torch.minimum(*lows)
    if measure == "giou":
        return iou, iou - 1 + union / (_area(enclosing) + _EPSILON)
    diou = iou - (first[..., :2] - second[..., :2]).square().sum(-1) / (enclosing.square().sum(-1) + _EPSILON)
    if measure == "diou":
        return iou, diou
    shape = (
        (torch.atan2(first[..., 2], first[..., 3]) - torch.atan2(second[..., 2], second[..., 3])).square()
        * 4
        / math.pi**2
    )
    return iou, diou - shape * (shape / (1 - iou + shape + _EPSILON)).detach()


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
