"""Training as a Darknet cfg's own keys ask, and the paper's settings in those keys."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bindweed_cli.darknet.cfg import with_values
from bindweed_cli.darknet.network import Network, parse_network
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.families.classic.loss import LossSettings, head_deltas
from bindweed_cli.training.families.classic.rates import rate_schedule
from bindweed_cli.training.families.classic.whole_photos import Augmentation, Frames
from bindweed_cli.training.module import DarknetModule

PAPER_STEPS = 26_000
_PAPER_KEYS = {
    "adam": 1, "learning_rate": 0.02, "burn_in": 0, "policy": "step", "step": 20_000, "scale": 0.1,
    "batch": 64, "saturation": 1.5, "exposure": 1.5, "hue": 0,
}  # fmt: skip
_PAPER_HEAD_KEYS = {"iou_loss": "mse", "iou_normalizer": 5, "iou_thresh": 1, "random": 1}
_PAPER_EMPTY_WEIGHT = 0.5  # Darknet has no key for it
# Keys that do nothing to a detector in Darknet either, or nothing at this value.
_IDLE = {"angle": None, "aspect": None, "cls_normalizer": None, "letter_box": None, "truth_thresh": "1"}


class ClassicRecipe:
    averages_weights = False

    def __init__(self, network: Network, store: PhotoStore) -> None:
        self._network, net = network, network.net
        self._chunks = net.integer("subdivisions", 1)
        self._chunk_size = net.integer("batch", 1, most=65_536) // self._chunks
        if self.batch_size < 2:
            raise net.error("batch", "training needs a larger batch than this, such as batch=64 with subdivisions=16.")
        self.last_step = net.integer("max_batches", 0, least=0)
        self._rate = rate_schedule(net)
        self._frames = Frames(store, network, Augmentation.of(network))
        self._losses = [LossSettings.of(network.sections[index]) for index in network.heads]
        self._momentum, self._decay = net.number("momentum", 0.9), net.number("decay", 0.0001)
        self._adam = net.switch("adam") and (
            net.number("B1", 0.9),
            net.number("B2", 0.999),
            net.number("eps", 0.000001),
        )
        self._frozen = max(
            (index + 1 for index, one in enumerate(network.sections) if one.switch("stopbackward")), default=0
        )

    @staticmethod
    def of_paper(network: Network, store: PhotoStore) -> "ClassicRecipe":
        changes = [
            (network.net, _PAPER_KEYS),
            *((network.sections[index], _PAPER_HEAD_KEYS) for index in network.heads),
        ]
        recipe = ClassicRecipe(parse_network(with_values(network.text, changes), network.source), store)
        recipe._losses = [replace(one, empty_weight=_PAPER_EMPTY_WEIGHT) for one in recipe._losses]
        return recipe

    @property
    def batch_size(self) -> int:
        return self._chunks * self._chunk_size

    def ignored_keys(self) -> list[str]:
        """Name the cfg's keys that this training does not obey."""
        sections = [self._network.net, *self._network.sections]
        unread = ((key, one.options[key].text) for one in sections for key in one.unread())
        return list(
            dict.fromkeys(key for key, value in unread if value != "0" and _IDLE.get(key, "") not in (None, value))
        )

    def optimiser(self, module: DarknetModule) -> torch.optim.Optimizer:
        for index, block in module.blocks.items():
            if index < self._frozen:
                block.requires_grad_(False).eval()
        groups = module.parameter_groups(self._decay)
        if self._adam:
            return torch.optim.Adam(groups, betas=self._adam[:2], eps=self._adam[2])
        return torch.optim.SGD(groups, momentum=self._momentum)

    def rate(self, step: int, progress: float) -> float:
        return self._rate(step)

    def chunks(self, step: int, rng: np.random.Generator) -> list[Batch]:
        size, channels = self._frames.size_at(step), self._network.input.channels
        return [Batch.of(self._frames.batch(rng, self._chunk_size, size), channels) for _ in range(self._chunks)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        surrogate, cost = outputs[0].new_zeros(()), 0.0
        for output, head, settings in zip(outputs, self._network.heads.values(), self._losses, strict=False):
            deltas = head_deltas(output, head, settings, batch)
            surrogate = surrogate - (deltas * output).sum()  # its gradient is minus the deltas
            cost += deltas.square().sum().item()
        return surrogate / len(batch.pixels), cost / len(outputs) / len(batch.pixels)
