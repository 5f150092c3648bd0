"""What a kind of model gives the one training run."""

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


class Family(ABC):
    module: Trainable  # which the optimiser moves
    kept: Trainable  # which is exported: the module itself, or a copy that holds its running average
    record: Record
    default_steps: int
    widens = False  # half-way, it takes on the held-out and the unlabelled photos

    @abstractmethod
    def learn_from(self, labelled: Dataset, drafted: Dataset | None = None) -> None:
        """Draw the batches from these photos, from now on."""

    @abstractmethod
    def chunks(self, step: int, rng: Generator) -> list[Batch]:
        """Return the batches whose gradients add up to one step."""

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def begin_step(self, step: int, spent: float) -> float:
        """Return the learning rate for a step, counted from 1, with this share of the budget spent."""

    @abstractmethod
    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        """Return what to differentiate, and the figure to log."""

    @abstractmethod
    def model(self, seen: int) -> Model:
        """Return the kept weights, which have seen this many images."""
