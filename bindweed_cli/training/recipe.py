"""What each way of training gives the one training loop."""

from abc import ABC, abstractmethod
from typing import Protocol

import torch
from numpy.random import Generator
from torch import Tensor

from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.record import Record
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.module import Trainable


class Model(Protocol):
    """The weights at one step."""

    def to_onnx(self) -> bytes: ...

    def files(self, threshold: float) -> dict[str, bytes | str]:
        """Return the contents of the model's files, by suffix."""


class Recipe(ABC):
    module: Trainable  # which the optimiser moves
    averaged: Trainable  # which is exported: a moving average of the module's weights, or the module itself
    record: Record
    default_steps: int
    splits_batches = False  # on a CPU, each half of a step's one batch runs on a thread of its own

    @abstractmethod
    def learn_from(self, dataset: Dataset) -> None:
        """Load the photos that the batches are drawn from."""

    @abstractmethod
    def batches(self, step: int, rng: Generator) -> list[Batch]:
        """Return the batches whose gradients make one step."""

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def begin_step(self, step: int, spent: float) -> float:
        """Return the learning rate for a step, counted from 1, with this share of the budget spent."""

    @abstractmethod
    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        """Return what to differentiate, and the figure to log."""

    @abstractmethod
    def model(self, record: Record, seen: int) -> Model:
        """Return the averaged weights, which have seen this many images."""
