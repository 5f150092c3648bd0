"""The multiscale Faster R-CNN: torchvision's proposal and RoI parts, around what the paper adds to them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import roi_align

from bindweed_cli.training.batches import Batch
from bindweed_cli.training.module import DarknetModule, Trainable
from bindweed_cli.training.recipes.twostage.design import PROPOSAL_OVERLAP, PROPOSAL_STRIDE, Design

BINS, SAMPLES_PER_BIN = 5, 1
NORM_EPSILON = 1e-6
_FUSED, _HIDDEN = 64, 256
_PROPOSAL_WEIGHT = 4.0


class Fusion(nn.Module):
    """Divides each stage by its L2 norm across channels, scales it by a learned gamma, and joins the stages.

    Without the norm, the stage with the largest values would drown the others.
    """

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.cat([torch.full((count,), count**0.5) for count in channels]))
        self.narrow = nn.Conv2d(sum(channels), _FUSED, 1)

    def kernel(self) -> Tensor:
        """Scaling the kernel equals scaling its input, and is far less work."""
        return self.narrow.weight * self.gamma[:, None, None]

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        units = [one * (one.square().sum(1, keepdim=True) + NORM_EPSILON).rsqrt() for one in stages]
        return functional.conv2d(torch.cat(units, 1), self.kernel(), self.narrow.bias).relu_()


class _Anchors(AnchorGenerator):  # type: ignore[misc]
    """Anchors of any widths and heights, where torchvision crosses sizes with proportions."""

    def __init__(self, anchors: Sequence[tuple[int, int]]) -> None:
        super().__init__(((1,) * len(anchors),), ((1.0,),))
        halves = torch.tensor(anchors) / 2
        self.cell_anchors = [torch.cat([-halves, halves], 1)]


class _Pool(nn.Module):
    def __init__(self, strides: Sequence[int]) -> None:
        super().__init__()
        self._strides = strides

    def forward(self, stages: Sequence[Tensor], boxes: list[Tensor], _sizes: object) -> list[Tensor]:
        return [
            roi_align(stage, boxes, BINS, 1 / stride, SAMPLES_PER_BIN)
            for stage, stride in zip(stages, self._strides, strict=True)
        ]


class _Predictor(nn.Module):
    """A softmax over background and the classes, and one box for them all, so that the ELM may change the class."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.logits, self.deltas = nn.Linear(_HIDDEN, 1 + classes), nn.Linear(_HIDDEN, 4)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self.logits(hidden), self.deltas(hidden).repeat(1, self.logits.out_features)


class MultiscaleRcnn(Trainable):
    def __init__(self, design: Design, classes: int) -> None:
        super().__init__()
        self.design = design
        self.backbone = DarknetModule(design.backbone).requires_grad_(not design.frozen)
        self.map_fusion, self.box_fusion = Fusion(design.channels), Fusion(design.channels)
        self.hidden, self.predictor = nn.Linear(_FUSED * BINS**2, _HIDDEN), _Predictor(classes)
        # Small plants fall between the anchors of a coarse grid, so the usual 0.7 would match next to none.
        self.rpn = RegionProposalNetwork(
            _Anchors(design.anchors), RPNHead(_FUSED, len(design.anchors)),
            fg_iou_thresh=0.5, bg_iou_thresh=0.3, batch_size_per_image=1024, positive_fraction=0.125,
            pre_nms_top_n={"training": 120}, post_nms_top_n={"training": 32}, nms_thresh=PROPOSAL_OVERLAP,
        )  # fmt: skip
        nn.init.constant_(self.rpn.head.cls_logits.bias, -4.0)  # nearly every anchor is on soil
        self.roi_heads = RoIHeads(
            _Pool(design.strides), nn.Sequential(self.box_fusion, nn.Flatten(), self.hidden, nn.ReLU()), self.predictor,
            fg_iou_thresh=0.5, bg_iou_thresh=0.5, batch_size_per_image=24, positive_fraction=0.5, bbox_reg_weights=None,
            score_thresh=None, nms_thresh=None, detections_per_img=None,
        )  # fmt: skip

    def stored(self) -> list[Tensor]:
        heads = [one.data for name, one in self.named_parameters() if not name.startswith("backbone.")]
        return self.backbone.stored() + heads

    def forward(self, images: Tensor, **_for_a_yolo: bool) -> list[Tensor]:
        """Return the proposal network's input, then the stages."""
        layers = self.backbone.layer_outputs(images)
        stages = [layers[index] for index in self.design.stages]
        fused = self.map_fusion([_on_proposal_grid(*one) for one in zip(stages, self.design.strides, strict=True)])
        return [fused.float(), *(one.to(torch.float32, memory_format=torch.contiguous_format) for one in stages)]

    def loss(self, outputs: list[Tensor], batch: Batch) -> Tensor:
        (fused, *stages), (width, height) = outputs, batch.size
        targets = [
            {
                "boxes": fused.new_tensor(labels.pixels(width, height)),
                "labels": torch.as_tensor(labels.classes + 1, device=fused.device),
            }
            for labels in map(batch.labels.of_photo, range(len(fused)))
        ]
        images = ImageList(torch.empty(0, height, width), [(height, width)] * len(fused))  # only sizes are read
        proposals, first = self.rpn(images, {"fused": fused}, targets)
        _, second = self.roi_heads(stages, proposals, images.image_sizes, targets)
        return _PROPOSAL_WEIGHT * torch.stack([*first.values()]).sum() + torch.stack([*second.values()]).sum()


def _on_proposal_grid(stage: Tensor, stride: int) -> Tensor:
    if stride < PROPOSAL_STRIDE:
        return functional.avg_pool2d(stage, PROPOSAL_STRIDE // stride)
    return functional.interpolate(stage, scale_factor=stride // PROPOSAL_STRIDE) if stride > PROPOSAL_STRIDE else stage
