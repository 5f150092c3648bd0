"""The default recipe: crops, AdamW, a cosine over the budget, and averaged weights."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bindweed_cli.darknet.network import Network
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.families.quick.loss import detection_loss, mask_loss
from bindweed_cli.training.module import Trainable

DEFAULT_STEPS = 4000
_RATE, _DECAY, _WARM_UP_STEPS = 0.004, 0.05, 100
_TUNED_PARAMETERS = 1e6


class QuickRecipe:
    averages_weights = True

    def __init__(
        self, crops: Crops, loss: Callable[[list[Tensor], Batch], Tensor], peak: float, channels: int = 3
    ) -> None:
        self._crops, self._loss, self._peak, self._channels = crops, loss, peak, channels

    @staticmethod
    def for_yolo(network: Network, crops: Crops) -> "QuickRecipe":
        heads = [head.decoding for head in network.heads.values()]
        # Adam moves every weight by about the rate, so wider networks need a lower one.
        parameters = sum(layer.stored_values for layer in network.convolutions.values())
        peak = _RATE * min(1, math.sqrt(_TUNED_PARAMETERS / parameters))

        def loss(outputs: list[Tensor], batch: Batch) -> Tensor:
            total = detection_loss(outputs, heads, batch)
            return total if batch.masks is None else total + mask_loss(outputs[-1], batch.masks)

        return QuickRecipe(crops, loss, peak, network.input.channels)

    def optimiser(self, module: Trainable) -> torch.optim.Optimizer:
        return torch.optim.AdamW(module.parameter_groups(_DECAY), fused=True)

    def rate(self, step: int, progress: float) -> float:
        warmth = min(1, max(step / _WARM_UP_STEPS, progress * 10))
        return self._peak * warmth * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def chunks(self, step: int, rng: np.random.Generator) -> list[Batch]:
        return [Batch.of(self._crops.batch(rng), self._channels)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        loss = self._loss(outputs, batch)
        return loss, loss.item()
