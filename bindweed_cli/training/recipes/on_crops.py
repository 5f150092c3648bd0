"""What the recipes that train on crops share: synthesis, AdamW, a cosine over the budget, and averaged weights."""

import math
from collections.abc import Sequence

import torch

from bindweed_cli.core.errors import notes
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.synth.supply import Supply
from bindweed_cli.training.recipe import Recipe

_DECAY, _WARM_UP_STEPS = 0.05, 100


class OnCrops(Recipe):
    default_steps = 4000
    peak_rate: float

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.module.parameter_groups(_DECAY), fused=True)

    def begin_step(self, step: int, spent: float) -> float:
        warmth = min(1, max(step / _WARM_UP_STEPS, spent * 10))
        return self.peak_rate * warmth * (0.01 + 0.99 * (1 + math.cos(math.pi * spent)) / 2)


def synthesis(store: PhotoStore, auxiliary: Sequence[Supply] = ()) -> FieldRecipe:
    own = Supply.of(store, judge_ground=False)
    if not own.plants:
        notes.warning("No green plant could be cut out of these photos, so none of them is pasted.")
    return FieldRecipe(own, auxiliary)
