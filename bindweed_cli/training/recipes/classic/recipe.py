"""A YOLO on whole photos, with Darknet's loss and optimiser."""

from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor

from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.record import Record
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.mask_loss import mask_loss
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipe import Recipe
from bindweed_cli.training.recipes.classic.loss import head_deltas
from bindweed_cli.training.recipes.classic.settings import ClassicSettings
from bindweed_cli.training.recipes.classic.whole_photos import WholePhotos

_HEADROOM = 1.5  # photos are kept this much larger than the network, for the crops that zoom in


class Classic(Recipe):
    module: DarknetModule

    def __init__(self, module: DarknetModule, record: Record, settings: ClassicSettings) -> None:
        self.module = self.averaged = module
        self.record, self.settings, self.default_steps = record, settings, settings.steps
        self._network = module.network
        if settings.images_per_step < 2:
            raise self._network.net.error(
                "batch", "training needs a larger batch than this, such as batch=64 with subdivisions=16."
            )

    def learn_from(self, dataset: Dataset) -> None:
        width, height = self.record.size
        roomy = replace(self.record, size=(int(width * _HEADROOM), int(height * _HEADROOM)))
        store = PhotoStore(dataset, lambda size: min(size, roomy.working_size(size), key=max))
        self._photos = WholePhotos(store, self._network, self.settings.augmentation)

    def batches(self, step: int, rng: Generator) -> list[Batch]:
        size, channels = self._photos.size_at(step), self._network.input.channels
        count, chunks = self.settings.chunk_size, self.settings.subdivisions
        return [Batch.of(self._photos.batch(rng, count, size), channels) for _ in range(chunks)]

    def optimiser(self) -> torch.optim.Optimizer:
        groups = self.module.parameter_groups(self.settings.decay)
        if self.settings.adam:
            return torch.optim.Adam(groups, betas=self.settings.betas, eps=self.settings.epsilon)
        return torch.optim.SGD(groups, momentum=self.settings.momentum)

    def begin_step(self, step: int, spent: float) -> float:
        self.module.freeze(self.settings.frozen_layers(step))
        return self.settings.rate(step)

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        surrogate, cost, heads = outputs[0].new_zeros(()), 0.0, self._network.heads.values()
        for output, head, settings in zip(outputs[: len(heads)], heads, self.settings.losses, strict=True):
            deltas = head_deltas(output, head, settings, batch)
            surrogate = surrogate - (deltas * output).sum()  # its gradient is minus the deltas
            cost += deltas.square().sum().item()
        loss = surrogate / len(batch.pixels)
        if batch.masks is not None:
            loss = loss + mask_loss(outputs[-1], batch.masks)
        return loss, cost / len(heads) / len(batch.pixels)

    def model(self, record: Record, seen: int) -> DarknetModel:
        return DarknetModel(self._network, self.module.dump_weights(seen), record)
