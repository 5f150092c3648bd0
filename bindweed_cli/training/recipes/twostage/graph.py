"""The trained detector as one ONNX graph, from a photo's bytes to scored boxes."""

import math

import numpy as np
import onnx
from torch import Tensor, nn

from bindweed_cli.model.export.graph import Graph
from bindweed_cli.model.record import Record
from bindweed_cli.training.recipes.twostage.design import PROPOSAL_OVERLAP, PROPOSAL_STRIDE
from bindweed_cli.training.recipes.twostage.rcnn import BINS, NORM_EPSILON, SAMPLES_PER_BIN, Fusion, MultiscaleRcnn

_LEAST_OBJECTNESS = 0.02
_PIXELS_PER_PROPOSAL = 512  # the limit grows with the photo, so dense ones are not cut short


def to_onnx(module: MultiscaleRcnn, record: Record) -> bytes:
    """Return the model file. It takes one photo, and returns `boxes` in its pixels and their `scores`.

    Inside it, `proposals` lead to `features`, `softmax` and `classes`, which are the softmax until an ELM is added.
    """
    graph, classes = _RcnnGraph(module), len(record.names)
    op = graph.op
    proposals, objectness = graph.proposals()
    inner = [graph.named(proposals, "proposals", ["count", 4])]
    pooled = graph.pooled("proposals")
    logits, deltas = graph.predictions(pooled)
    means = [graph.unit(op("ReduceMean", one, axes=[2, 3], keepdims=0)) for one in pooled]
    inner += [
        graph.named(op("Concat", *means, axis=1), "features", ["count", sum(module.design.channels)]),
        graph.named(op("Softmax", graph.columns(logits, 1, 1 + classes)), "softmax", ["count", classes]),
        graph.named("softmax", "classes", ["count", classes]),
    ]
    is_plant = op("ReduceSum", graph.columns(op("Softmax", logits), 1, 1 + classes), graph.integers([1]))
    is_plant = op("Mul", is_plant, op("Sqrt", objectness))  # the two stages together rank better than either
    start, stop = graph.columns("proposals", 0, 2), graph.columns("proposals", 2, 4)
    centres = op("Mul", op("Add", start, stop), graph.constant(0.5))
    deltas = op("Div", deltas, graph.constant(module.roi_heads.box_coder.weights))
    boxes = graph.moved(centres, op("Sub", stop, start), deltas)
    scores = op("Mul", is_plant, op("Mean", "softmax", "classes"))  # the ELM alone ranks a rare class worse
    outputs = [
        graph.named(op("Unsqueeze", result, graph.integers([0])), name, [1, "count", columns])
        for result, name, columns in ((boxes, "boxes", 4), (scores, "scores", classes))
    ]
    model: onnx.ModelProto = graph.model(outputs, record)
    model.graph.value_info.extend(inner)
    return model.SerializeToString()


class _RcnnGraph(Graph):
    def __init__(self, module: MultiscaleRcnn) -> None:
        super().__init__(module.design.backbone, module.backbone.dump_weights(), np.float32)
        self._module = module
        self._stages = [
            (self.results[index], stride)
            for index, stride in zip(module.design.stages, module.design.strides, strict=True)
        ]

    def proposals(self) -> tuple[str, str]:
        """Return the corners of what may be plants, and the probability that they are."""
        op, head, anchors = self.op, self._module.rpn.head, self._module.design.anchors
        fused = self._fused(self._module.map_fusion, [self._on_proposal_grid(*one) for one in self._stages])
        hidden = op("Relu", self._layer(head.conv[0][0], fused))
        logits, deltas = (
            op("Transpose", self._layer(one, hidden), perm=[0, 2, 3, 1]) for one in (head.cls_logits, head.bbox_pred)
        )
        by_anchor = op("Reshape", deltas, self.integers([0, 0, 0, len(anchors), 4]))
        steps = op("Expand", self.constant(PROPOSAL_STRIDE), op("Shape", self.columns(by_anchor, 0, 1)))
        centres = op("Concat", *(op("CumSum", steps, self.constant(n, np.int64), exclusive=1) for n in (2, 1)), axis=-1)
        boxes = op("Reshape", self.moved(centres, self.constant(anchors), by_anchor), self.integers([1, -1, 4]))
        limit = op("Cast", op("Gather", op("Shape", "image"), self.integers([2, 1, 2, 1])), to=onnx.TensorProto.FLOAT)
        boxes = op("Min", op("Relu", boxes), limit)

        logits = op("Reshape", logits, self.integers([1, 1, -1]))
        most = op("Div", op("Size", "image"), self.integers([3 * _PIXELS_PER_PROPOSAL]))
        # The best proposal always passes, since the layers after this cannot run on none.
        below_best = op("Sub", op("ReduceMax", logits, keepdims=0), self.constant([0.01]))
        floor = op("Min", below_best, self.constant(math.log(_LEAST_OBJECTNESS / (1 - _LEAST_OBJECTNESS))))
        most = op("Add", most, self.integers([1]))
        kept = op("NonMaxSuppression", boxes, logits, most, self.constant([PROPOSAL_OVERLAP]), floor)
        rows = op("Gather", kept, self.constant(2, np.int64), axis=1)
        objectness = op("Sigmoid", op("Gather", op("Reshape", logits, self.integers([-1, 1])), rows))
        return op("Gather", op("Squeeze", boxes, self.integers([0])), rows), objectness

    def pooled(self, boxes: str) -> list[str]:
        count = self.op("Gather", self.op("Shape", boxes), self.integers([0]))
        photos = self.op("Expand", self.integers([0]), count)
        bins = {"output_height": BINS, "output_width": BINS, "sampling_ratio": SAMPLES_PER_BIN}
        return [
            self.op("RoiAlign", stage, boxes, photos, spatial_scale=1 / stride, **bins)
            for stage, stride in self._stages
        ]

    def predictions(self, pooled: list[str]) -> tuple[str, str]:
        module = self._module
        hidden = self.op("Relu", self._layer(module.hidden, self.op("Flatten", self._fused(module.box_fusion, pooled))))
        return self._layer(module.predictor.logits, hidden), self._layer(module.predictor.deltas, hidden)

    def moved(self, centres: str, sizes: str, deltas: str) -> str:
        """Apply R-CNN's box deltas, and return corners."""
        op, largest = self.op, self.constant(self._module.rpn.box_coder.bbox_xform_clip)
        centres = op("Add", centres, op("Mul", self.columns(deltas, 0, 2), sizes))
        growth = op("Exp", op("Min", self.columns(deltas, 2, 4), largest))
        halves = op("Mul", growth, op("Mul", sizes, self.constant(0.5)))
        return op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=-1)

    def unit(self, x: str) -> str:
        squares = self.op("ReduceSum", self.op("Mul", x, x), self.integers([1]))
        return self.op("Div", x, self.op("Sqrt", self.op("Add", squares, self.constant(NORM_EPSILON))))

    def columns(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, self.integers([start]), self.integers([stop]), self.integers([-1]))

    def _fused(self, fusion: Fusion, stages: list[str]) -> str:
        joined = self.op("Concat", *map(self.unit, stages), axis=1)
        return self.op("Relu", self.op("Conv", joined, self._tensor(fusion.kernel()), self._tensor(fusion.narrow.bias)))

    def _on_proposal_grid(self, stage: str, stride: int) -> str:
        if stride < PROPOSAL_STRIDE:
            window = [PROPOSAL_STRIDE // stride] * 2
            return self.op("AveragePool", stage, kernel_shape=window, strides=window)
        return self.upsampled(stage, stride // PROPOSAL_STRIDE) if stride > PROPOSAL_STRIDE else stage

    def _layer(self, layer: nn.Conv2d | nn.Linear, x: str) -> str:
        inputs = x, self._tensor(layer.weight), self._tensor(layer.bias)
        if isinstance(layer, nn.Linear):
            return self.op("Gemm", *inputs, transB=1)
        return self.op("Conv", *inputs, pads=layer.padding * 2)

    def _tensor(self, tensor: Tensor | None) -> str:
        assert tensor is not None
        return self.constant(tensor.detach().cpu().numpy())
