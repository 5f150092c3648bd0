"""The default recipe: a YOLO on crops, with bindweed's own loss."""

import copy
import math
from collections.abc import Sequence
from functools import partial

from numpy.random import Generator
from torch import Tensor

from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import shrunk
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.record import Record
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.synth.supply import Supply
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.mask_loss import mask_loss
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipe import Recipe, own_plants
from bindweed_cli.training.recipes.quick.calibration import calibrate_cover
from bindweed_cli.training.recipes.quick.loss import detection_loss

_RATE, _TUNED_PARAMETERS = 0.004, 1e6
_FINE_TUNING_CROPS = 8  # in a short run, more and smaller steps learn more
_STEPS_FOR_TEN, _MOST_STEPS = 300, 8000
_AUXILIARY_DETAIL = 1.5  # their photos are kept this much larger than the input, but never enlarged
# The first two layers take a third of a step, and settle early. Each is frozen at its share of the budget.
_FROZEN_FROM = (0.1, 0.3)
_DEEP = 10  # convolutions; with fewer, a network needs all of them to keep learning


class Quick(Recipe):
    module: DarknetModule
    averaged: DarknetModule
    splits_batches = True
    _crops_per_step = 16

    def __init__(self, module: DarknetModule, record: Record, pastes: bool, auxiliary: Sequence[Dataset]) -> None:
        self.module, self.averaged, self.record = module, copy.deepcopy(module), record
        self._network, self._pastes = module.network, pastes
        self._heads = [head.decoding for head in self._network.heads.values()]
        # Adam moves every weight by about the rate, so wider networks need a lower one.
        parameters = sum(layer.stored_values for layer in self._network.convolutions.values())
        self.peak_rate = _RATE * min(1, math.sqrt(_TUNED_PARAMETERS / parameters))
        auxiliary_size = partial(shrunk, longest=round(_AUXILIARY_DETAIL * max(record.size)))
        self._auxiliary = [Supply.of(PhotoStore(one, auxiliary_size)) for one in auxiliary]

    def fine_tune(self, photos: float) -> None:
        """Take a budget that suits a start which already finds plants, and a set of this many photos."""
        self.default_steps = min(_MOST_STEPS, round(_STEPS_FOR_TEN * max(1, photos / 10) ** 0.7))
        self._crops_per_step = _FINE_TUNING_CROPS

    def learn_from(self, dataset: Dataset) -> None:
        self._store = store = PhotoStore(dataset, self.record.working_size)
        synthesis = FieldRecipe(own_plants(store), self._auxiliary) if self._pastes else None
        half_zoom = self.record.min_zoom < 1 and not self._auxiliary  # their plants are pasted at every size
        self._crops = Crops(store, synthesis, self._network.stride, count=self._crops_per_step, half_zoom=half_zoom)

    def begin_step(self, step: int, spent: float) -> float:
        shares = _FROZEN_FROM if len(self._network.convolutions) >= _DEEP else ()
        self.module.freeze(sum(spent > share for share in shares))
        return super().begin_step(step, spent)

    def batches(self, step: int, rng: Generator) -> list[Batch]:
        with_masks = self._network.mask_layer is not None
        return [Batch.of(self._crops.batch(rng, with_masks=with_masks), self._network.input.channels)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        # Auxiliary sets bring classes that are hard to tell apart, and specks by the dozen.
        class_weight, clear_side = (1.0, 14) if self._auxiliary else (0.5, 1)
        boxes = detection_loss(outputs, self._heads, batch, class_weight, clear_side)
        return boxes if batch.masks is None else boxes + mask_loss(outputs[-1], batch.masks), boxes.item()

    def calibrate(self) -> None:
        if self._network.mask_layer is not None and not self._auxiliary:  # those are for other fields than these
            calibrate_cover(self.averaged, self._store)

    def files(self, record: Record, seen: int) -> dict[str, bytes | str]:
        return DarknetModel(self._network, self.averaged.dump_weights(seen), record).files(record.threshold)
