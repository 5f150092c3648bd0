"""A network with its decoding as one ONNX graph, in the layout that other tools already read."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from bindweed_cli.darknet.layers import Head
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import Weights
from bindweed_cli.model.decoding import LARGEST_EXPONENT
from bindweed_cli.model.export.graph import Graph, with_masks_aside
from bindweed_cli.model.record import Record


def build_portable(network: Network, weights: Weights, record: Record) -> bytes:
    """Return the model file. `images` is (1, channels, height, width), RGB from 0 to 1.

    `output0` is (1, 4 + classes, slots): centre, width and height in input pixels, then each class's score.
    """
    network.require_heads()
    graph = _PortableGraph(network, weights, np.float32)
    parts = [
        graph.decoded(index, head, anchor)
        for index, head in network.heads.items()
        for anchor in range(len(head.decoding.anchors))
    ]
    slots = sum(len(head.decoding.anchors) * head.shape.height * head.shape.width for head in network.heads.values())
    output = graph.named(graph.op("Concat", *parts, axis=2), "output0", [1, 4 + network.classes, slots])
    model = graph.model([output], replace(record, fixed_input=True))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, *network.input]))
    about = {
        "task": "detect",
        "names": dict(enumerate(record.names)),
        "imgsz": [network.input.height, network.input.width],
        "stride": record.stride,
        "batch": 1,
        "channels": network.input.channels,
    }
    for key, value in about.items():
        model.metadata_props.add(key=key, value=str(value))
    return with_masks_aside(model).SerializeToString()


class _PortableGraph(Graph):
    """It keeps to three dimensions and plain arithmetic, which every runtime has."""

    def planes(self) -> str:
        return "images"

    def decoded(self, index: int, head: Head, anchor: int) -> str:
        """Return one anchor's (1, 4 + classes, cells)."""
        op, constant, rules = self.op, self.constant, head.decoding
        channels, rows, columns = head.shape
        flat = op("Reshape", self.results[index], self.integers([1, channels, rows * columns]))
        first, step = anchor * channels // len(rules.anchors), 2 if rules.gaussian else 1

        def raw(start: int, count: int) -> str:
            return op("Slice", flat, *(self.integers([one]) for one in (first + start, first + start + count, 1)))

        def pair(start: int) -> str:
            return raw(start, 2) if step == 1 else op("Concat", raw(start, 1), raw(start + 2, 1), axis=1)

        def squashed(x: str) -> str:
            return x if rules.new_coords else op("Sigmoid", x)

        cell = np.array([self.network.input.width / columns, self.network.input.height / rows]).reshape(1, 2, 1)
        grid = np.indices((rows, columns))[::-1].reshape(1, 2, -1)
        shifts = op("Mul", squashed(pair(0)), constant(np.broadcast_to(rules.scale_xy * cell, grid.shape)))
        centres = op("Add", shifts, constant((grid + 0.5 - rules.scale_xy / 2) * cell))

        extent, size = pair(2 * step), np.broadcast_to(np.reshape(rules.anchors[anchor], (1, 2, 1)), grid.shape)
        if rules.new_coords:
            sizes = op("Mul", op("Mul", extent, extent), constant(4 * size))
        else:
            bounded = op("Clip", extent, constant(-LARGEST_EXPONENT), constant(LARGEST_EXPONENT))
            sizes = op("Mul", op("Exp", bounded), constant(size))

        certainty, logits = squashed(raw(4 * step, 1)), raw(4 * step + 1, head.classes)
        if rules.gaussian:
            doubts = op("Sigmoid", op("Concat", pair(1), pair(5), axis=1))
            certainty = op("Mul", certainty, op("Sub", constant(1), op("ReduceMean", doubts, axes=[1])))
        classes = op("Softmax", logits, axis=1) if rules.softmax else squashed(logits)
        return op("Concat", centres, sizes, op("Mul", classes, certainty), axis=1)
