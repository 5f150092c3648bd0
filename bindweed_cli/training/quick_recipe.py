"""The default recipe: crops, AdamW, a cosine over the budget, and averaged weights."""

import math

import numpy as np
import torch
from torch import Tensor

from bindweed_cli.darknet.network import Network
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.loss import detection_loss
from bindweed_cli.training.module import DarknetModule

DEFAULT_STEPS = 4000
_RATE, _DECAY, _WARM_UP_STEPS = 0.004, 0.05, 100
_TUNED_PARAMETERS = 1e6


class QuickRecipe:
    averages_weights = True

    def __init__(self, network: Network, crops: Crops) -> None:
        self._network, self._crops = network, crops
        self._heads = [head.decoding for head in network.heads.values()]
        # Adam moves every weight by about the rate, so wider networks need a lower one.
        parameters = sum(layer.stored_values for layer in network.convolutions.values())
        self._peak = _RATE * min(1, math.sqrt(_TUNED_PARAMETERS / parameters))

    def optimiser(self, module: DarknetModule) -> torch.optim.Optimizer:
        return torch.optim.AdamW(module.parameter_groups(_DECAY), fused=True)

    def rate(self, step: int, progress: float) -> float:
        warmth = min(1, max(step / _WARM_UP_STEPS, progress * 10))
        return self._peak * warmth * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def chunks(self, step: int, rng: np.random.Generator) -> list[Batch]:
        return [Batch.of(self._crops.batch(rng), self._network.input.channels)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        loss = detection_loss(outputs, self._heads, batch)
        return loss, loss.item()
