"""The second paper's detector, on crops."""

import copy
from functools import partial

from numpy.random import Generator
from torch import Tensor

from bindweed_cli.core.names import Names, format_names
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.record import Record
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.imagenet import resnet18_weights
from bindweed_cli.training.recipe import Recipe, own_plants
from bindweed_cli.training.recipes.twostage.design import Design
from bindweed_cli.training.recipes.twostage.graph import to_onnx
from bindweed_cli.training.recipes.twostage.rcnn import MultiscaleRcnn
from bindweed_cli.twostage.wiener import wiener

_CROP_SIDE, _CROPS_PER_STEP = 192, 8


class TwoStage(Recipe):
    module: MultiscaleRcnn
    averaged: MultiscaleRcnn
    peak_rate = 0.0015

    def __init__(self, design: Design, names: Names, pastes: bool, *, is_new: bool) -> None:
        self.module, self.record, self._pastes = MultiscaleRcnn(design, len(names)), design.record(names), pastes
        if is_new and design.frozen:
            self.module.backbone.load_weights(resnet18_weights(design.backbone, "--backbone paper"))
        self.averaged = copy.deepcopy(self.module)

    def learn_from(self, dataset: Dataset) -> None:
        store = PhotoStore(dataset, self.record.working_size, partial(wiener, window=self.record.wiener))
        synthesis = FieldRecipe(own_plants(store)) if self._pastes else None
        self._crops = Crops(store, synthesis, self.record.stride, _CROP_SIDE, _CROPS_PER_STEP)

    def batches(self, step: int, rng: Generator) -> list[Batch]:
        return [Batch.of(self._crops.batch(rng), 3)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        loss = self.module.loss(outputs, batch)
        return loss, loss.item()

    def files(self, record: Record, seen: int) -> dict[str, bytes | str]:
        return {".names": format_names(record.names), ".onnx": to_onnx(self.averaged, record)}
