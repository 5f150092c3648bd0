"""A YOLO on whole photos, with Darknet's loss and optimiser: as its cfg says, or as the first paper did."""

from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor

from bindweed_cli.darknet.network import Network
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.record import Record
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.mask_loss import mask_loss
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipe import Recipe
from bindweed_cli.training.recipes.classic.loss import LossSettings, head_deltas
from bindweed_cli.training.recipes.classic.rates import rate_schedule
from bindweed_cli.training.recipes.classic.whole_photos import WholePhotos

_HEADROOM = 1.5  # photos are kept this much larger than the network, for the crops that zoom in
_IDLE_KEYS = {"angle", "aspect", "cls_normalizer", "letter_box"}  # they do nothing to a detector in Darknet either
_OPTIMISER_KEYS, _LAST_HEAD_KEYS = {"momentum", "B1", "B2", "eps"}, {"jitter", "resize", "random", "max"}


class Classic(Recipe):
    module: DarknetModule

    def __init__(self, module: DarknetModule, record: Record) -> None:
        self.module = self.averaged = module
        self.record, self._network, net = record, module.network, module.network.net
        self.default_steps, self.rate = net.integer("max_batches", 0, least=0), rate_schedule(net)
        self._batch, self._subdivisions = net.integer("batch", 1, most=65_536), net.integer("subdivisions", 1)
        self._uses_adam = net.switch("adam")
        self._losses = [LossSettings(self._network.sections[index]) for index in self._network.heads]
        self._stops = [section.integer("stopbackward", 0, least=0) for section in self._network.sections]

    @property
    def images_per_step(self) -> int:
        return self._batch - self._batch % self._subdivisions

    def learn_from(self, dataset: Dataset) -> None:
        if self.images_per_step < 2:
            raise self._network.net.error(
                "batch", "training needs a larger batch, such as batch=64 with subdivisions=16."
            )
        width, height = self.record.size
        roomy = replace(self.record, size=(int(width * _HEADROOM), int(height * _HEADROOM)))
        store = PhotoStore(dataset, lambda size: min(size, roomy.working_size(size), key=max))
        self._photos = WholePhotos(store, self._network)

    def batches(self, step: int, rng: Generator) -> list[Batch]:
        size, channels = self._photos.size_at(step), self._network.input.channels
        count = self._batch // self._subdivisions
        return [Batch.of(self._photos.batch(rng, count, size), channels) for _ in range(self._subdivisions)]

    def optimiser(self) -> torch.optim.Optimizer:
        number = self._network.net.number
        groups = self.module.parameter_groups(number("decay", 0.0001))
        if self._uses_adam:
            return torch.optim.Adam(groups, betas=(number("B1", 0.9), number("B2", 0.999)), eps=number("eps", 1e-6))
        return torch.optim.SGD(groups, momentum=number("momentum", 0.9))

    def begin_step(self, step: int, spent: float) -> float:
        # `stopbackward=1` freezes the layers up to it for good, and a larger value until that step.
        self.module.freeze(max((n for n, stop in enumerate(self._stops, 1) if stop == 1 or step < stop), default=0))
        return self.rate(step)

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        surrogate, cost, heads = outputs[0].new_zeros(()), 0.0, self._network.heads.values()
        for output, head, settings in zip(outputs[: len(heads)], heads, self._losses, strict=True):
            deltas = head_deltas(output, head, settings, batch)
            surrogate = surrogate - (deltas * output).sum()  # its gradient is minus the deltas
            cost += deltas.square().sum().item()
        loss = surrogate / len(batch.pixels)
        if batch.masks is not None:
            loss = loss + mask_loss(outputs[-1], batch.masks)
        return loss, cost / len(heads) / len(batch.pixels)

    def files(self, record: Record, seen: int) -> dict[str, bytes | str]:
        return DarknetModel(self._network, self.module.dump_weights(seen), record).files(record.threshold)


class Paper(Classic):
    def __init__(self, module: DarknetModule, record: Record) -> None:
        super().__init__(module, record)
        self.default_steps, self._batch, self._uses_adam = 26_000, 64, True
        self.rate = lambda step: 0.02 * 0.1 ** (step // 20_000)
        for loss in self._losses:
            loss.box_loss, loss.box_weight, loss.iou_thresh, loss.empty_weight = "mse", 5, 1, 0.5

    def learn_from(self, dataset: Dataset) -> None:
        super().learn_from(dataset)
        photos = self._photos
        photos.hue, photos.saturation, photos.exposure, photos.size_factor = 0, 1.5, 1.5, 1.4


def ignored_keys(network: Network) -> list[str]:
    """Name the keys that training does not obey, once a trainer has read the others."""
    unread = [(key, one.options[key].text) for one in (network.net, *network.sections) for key in one.unread()]
    keys = [key for key, value in unread if value != "0" and (key, value) != ("truth_thresh", "1")]
    return [key for key in dict.fromkeys(keys) if key not in _IDLE_KEYS | _OPTIMISER_KEYS | _LAST_HEAD_KEYS]
