"""Making a model's cover unbiased. Training favours rare classes, so the mask branch learns the wrong priors."""

import numpy as np
import torch

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.originals import Originals
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.module import DarknetModule

_PHOTOS, _PIXEL_STEP = 48, 4
_PSEUDO_COUNT, _MOST_SHIFT = 50, 2.0  # so that a class with next to no pixels keeps its bias


@torch.no_grad()
def calibrate_cover(module: DarknetModule, store: PhotoStore) -> None:
    """Shift the mask layer's biases, so that each class gets as many pixels of the training photos as it has."""
    network, originals, logits, truth = module.network, Originals(store), [], []
    assert network.mask_layer is not None
    bias = module.eval().blocks[network.mask_layer].stored()[0]
    for photo in range(0, len(store), 1 + len(store) // _PHOTOS):
        batch = Batch.of([originals.scene(photo, True)], network.input.channels)
        assert batch.masks is not None
        padding = [(0, 0), *((0, -side % network.stride) for side in batch.masks.shape[1:])]
        pixels = torch.from_numpy(np.pad(batch.pixels, [*padding, (0, 0)], "edge")).to(bias.device)
        found = module(pixels.permute(0, 3, 1, 2) / 255, with_mask=True)[-1][0].cpu().numpy()
        mask = np.pad(batch.masks, padding, constant_values=UNKNOWN)[0, ::_PIXEL_STEP, ::_PIXEL_STEP]
        step = found.shape[1] // len(mask)
        logits.append(found[:, ::step, ::step][:, mask != UNKNOWN])
        truth.append(mask[mask != UNKNOWN])
    bias += bias.new_tensor(matching_shifts(np.hstack(logits), np.hstack(truth)))


def matching_shifts(logits: Floats, truth: Ints) -> Floats:
    """Return what to add to each row of (classes, pixels) logits, so that each class wins as often as it is true."""
    shifts = np.zeros(len(logits))
    wanted = np.bincount(truth, minlength=len(shifts)) + _PSEUDO_COUNT
    for _ in range(20):
        won = np.bincount((logits + shifts[:, None]).argmax(axis=0), minlength=len(shifts)) + _PSEUDO_COUNT
        shifts += 0.7 * np.log(wanted / won).clip(-1, 1)
        shifts = (shifts - shifts.mean()).clip(-_MOST_SHIFT, _MOST_SHIFT)
    return shifts
