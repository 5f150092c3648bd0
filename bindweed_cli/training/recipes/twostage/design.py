"""A two-stage detector's shape, as chosen from the data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bindweed_cli.core.names import Names
from bindweed_cli.darknet.architectures import write_backbone
from bindweed_cli.darknet.network import Network, parse_network
from bindweed_cli.datasets.anchors import box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.record import Record
from bindweed_cli.training.recipes.yolo import working_side
from bindweed_cli.training.settings import Settings

PROPOSAL_STRIDE = 8
PROPOSAL_OVERLAP = 0.6  # of two proposals that overlap more, only the better is examined
_PLANT_SIDES = (15, 200)  # of small and large plants, in network pixels
_ANCHORS = 5


@dataclass(frozen=True)
class Design:
    cfg: str  # the backbone
    stages: list[int]  # its layers that the proposals and the boxes' features come from
    frozen: bool  # the backbone keeps ImageNet's weights
    anchors: list[tuple[int, int]]
    wiener: int
    mm_per_pixel: float | None = None  # only in the checkpoints of earlier versions

    @cached_property
    def backbone(self) -> Network:
        return parse_network(self.cfg, "the backbone")

    @property
    def strides(self) -> list[int]:
        return [self.backbone.input.width // self.backbone.shape(stage).width for stage in self.stages]

    @property
    def channels(self) -> list[int]:
        return [self.backbone.shape(stage).channels for stage in self.stages]

    def record(self, names: Names) -> Record:
        record = Record.of(self.backbone, names)
        return replace(record, family="twostage", mm_per_pixel=self.mm_per_pixel, wiener=self.wiener)


def design_for(dataset: Dataset, settings: Settings) -> Design:
    """Choose the working size and the anchors. One scale is the last stage alone, as in plain Faster R-CNN."""
    size = settings.size or (working_side(dataset, _PLANT_SIDES),) * 2
    sizes = box_sizes(dataset, size, letterbox=True)
    anchors = find_anchors(sizes, min(_ANCHORS, len(np.unique(sizes.round(), axis=0))), seed=settings.seed)
    cfg, stages = write_backbone(settings.backbone, size)
    frozen = settings.backbone == "resnet18"
    if frozen:  # fixed batch norm folds into its convolution, which is faster
        cfg = cfg.replace("batch_normalize=1", "batch_normalize=0")
    return Design(cfg, stages[-settings.scales :], frozen, whole_pixels(anchors), settings.wiener)
