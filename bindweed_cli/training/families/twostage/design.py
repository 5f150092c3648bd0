"""A two-stage detector's shape, as chosen from the data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bindweed_cli.core.names import Names
from bindweed_cli.darknet.architectures import write_backbone
from bindweed_cli.darknet.network import Network, parse_network
from bindweed_cli.datasets.anchors import box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record
from bindweed_cli.training.planning import working_side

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
    mm_per_pixel: float | None = None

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
        return replace(record, as_darknet=False, mm_per_pixel=self.mm_per_pixel, two_stage=True, wiener=self.wiener)


def design_for(dataset: Dataset, backbone: str, size: Size | None, scales: int, wiener: int, seed: int) -> Design:
    """Choose the working size and the anchors. One scale is the last stage alone, as in plain Faster R-CNN."""
    size = size or (working_side(dataset, _PLANT_SIDES),) * 2
    sizes = box_sizes(dataset, size, letterbox=True)
    anchors = find_anchors(sizes, min(_ANCHORS, len(np.unique(sizes.round(), axis=0))), seed=seed)
    cfg, stages = write_backbone(backbone, size)
    if frozen := backbone == "resnet18":  # fixed batch norm folds into its convolution, which is faster
        cfg = cfg.replace("batch_normalize=1", "batch_normalize=0")
    return Design(cfg, stages[-scales:], frozen, whole_pixels(anchors), wiener)
