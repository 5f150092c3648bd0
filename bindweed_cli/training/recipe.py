"""What each way of training gives the one training loop. By default: AdamW, and a cosine over the budget."""

import math
from abc import ABC, abstractmethod

import torch
from numpy.random import Generator
from torch import Tensor

from bindweed_cli.core.errors import notes
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.record import Record
from bindweed_cli.synth.supply import Supply
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.module import Trainable

_DECAY, _WARM_UP_STEPS = 0.05, 100


class Recipe(ABC):
    module: Trainable  # which the optimiser moves
    averaged: Trainable  # which is exported: a moving average of the module's weights, or the module itself
    record: Record
    peak_rate: float
    default_steps = 4000
    splits_batches = False  # on a CPU, each half of a step's one batch runs on a thread of its own

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.module.parameter_groups(_DECAY), fused=True)

    def begin_step(self, step: int, spent: float) -> float:
        """Return the learning rate for a step, counted from 1, with this share of the budget spent."""
        warm_up = min(1, max(step / _WARM_UP_STEPS, spent * 10))
        return self.peak_rate * warm_up * (0.01 + 0.99 * (1 + math.cos(math.pi * spent)) / 2)

    @abstractmethod
    def learn_from(self, dataset: Dataset) -> None:
        """Load the photos that the batches are drawn from."""

    @abstractmethod
    def batches(self, step: int, rng: Generator) -> list[Batch]:
        """Return the batches whose gradients make one step."""

    @abstractmethod
    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        """Return what to differentiate, and the figure to log."""

    def calibrate(self) -> None:  # noqa: B027
        """Adjust the averaged weights after the last step, if the recipe needs that."""

    @abstractmethod
    def files(self, record: Record, seen: int) -> dict[str, bytes | str]:
        """Return the model's files, by suffix, for weights that have seen this many images."""


def own_plants(store: PhotoStore) -> Supply:
    supply = Supply.of(store, judge_ground=False)
    if not supply.plants:
        notes.warning("No green plant could be cut out of these photos, so none of them is pasted.")
    return supply
