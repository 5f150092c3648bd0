"""The loss of a network's mask branch."""

import torch
from torch import Tensor

from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.imaging.images import Image

_PIXEL_WEIGHT, _DICE_WEIGHT, _DICE_SMOOTHING = 2.0, 0.5, 30.0


def mask_loss(logits: Tensor, masks: Image) -> Tensor:
    """Cross-entropy over a sample of the known pixels, and Dice, to which a rare class counts as much as soil."""
    count, classes, rows, columns = logits.shape
    step = masks.shape[1] // rows
    # Every third cell is evidence enough. Each takes the class of one of its pixels, in turn.
    turn = torch.arange(count * rows * columns // 3, device=logits.device)
    image, row, column = torch.unravel_index(3 * turn, (count, rows, columns))
    pixels = torch.as_tensor(masks, device=logits.device)
    truth = pixels[image, row * step + turn % step, column * step + turn // step % step]
    known = (truth != UNKNOWN).nonzero()[:, 0]
    target = truth[known].long()
    sampled = logits.permute(0, 2, 3, 1).reshape(-1, classes).index_select(0, 3 * known)
    log_probabilities = sampled.T.contiguous().log_softmax(0)
    right = log_probabilities.gather(0, target[None])[0]
    shared = right.new_zeros(classes).index_add(0, target, right.exp())
    both = log_probabilities.exp().sum(1) + target.bincount(minlength=classes)
    dice = (2 * shared + _DICE_SMOOTHING) / (both + _DICE_SMOOTHING)
    return -_PIXEL_WEIGHT * right.sum() / max(1, len(right)) + _DICE_WEIGHT * (1 - dice[1:].mean())
