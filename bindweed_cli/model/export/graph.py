"""A network and its weights as an ONNX graph."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from bindweed_cli import __version__
from bindweed_cli.darknet import layers as kinds
from bindweed_cli.darknet.cfg import encode_cfg
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import Weights
from bindweed_cli.model.families import FAMILIES
from bindweed_cli.model.metadata import MASK_BRANCH
from bindweed_cli.model.record import Record

MASK_LOGITS = "mask_logits"
# Old enough for the ONNX Runtime and TensorRT builds that robots come with.
_OPSET, _IR_VERSION = 13, 7


def build_onnx(
    network: Network, weights: Weights, record: Record, outputs: Sequence[int] | None = None, *, half: bool = False
) -> bytes:
    """Return the model file. It takes BGR pixels from 0 to 255, as (batch, height, width, channels).

    The outputs are the heads' inputs, unless `outputs` names other layers. They are float32 even with `half`.
    """
    graph = Graph(network, weights, np.float16 if half else np.float32)
    return with_masks_aside(graph.with_heads(record, outputs)).SerializeToString()


def with_masks_aside(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop what no output needs, and move what only the masks need into the metadata.

    ONNX Runtime runs every node, whichever outputs are asked for. Appended to the file, those bytes complete the graph.
    """
    graph = model.graph
    _take_unneeded(graph)
    if graph.output[-1].name == MASK_LOGITS:
        logits = graph.output.pop()
        branch = _take_unneeded(graph)
        branch.output.append(logits)
        stored = base64.b64encode(onnx.ModelProto(graph=branch).SerializeToString())
        model.metadata_props.add(key=MASK_BRANCH, value=stored.decode())
    return model


def _take_unneeded(graph: onnx.GraphProto) -> onnx.GraphProto:
    needed, taken = {output.name for output in graph.output}, onnx.GraphProto()
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            taken.node.insert(0, graph.node.pop(index))
    for kept, moved in ((graph.initializer, taken.initializer), (graph.value_info, taken.value_info)):
        for index in reversed(range(len(kept))):
            if kept[index].name not in needed:
                moved.append(kept.pop(index))
    return taken


class Nodes:
    """Writes ONNX nodes and constants under names of their own. Each method returns the name of its result."""

    def __init__(self, precision: DTypeLike = np.float32, prefix: str = "") -> None:
        self.precision, self._prefix = np.dtype(precision), prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype or self.precision), name))
        return name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(values, np.int64)

    def named(self, source: str, name: str, shape: Sequence[str | int]) -> onnx.ValueInfoProto:
        """Give a result a lasting name, and return its declaration."""
        self.nodes.append(helper.make_node("Identity", [source], [name], name))
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Graph(Nodes):
    """A network's layers as nodes. `results` has each layer's output."""

    def __init__(self, network: Network, weights: Weights, precision: DTypeLike) -> None:
        super().__init__(precision)
        self.network, self.weights = network, weights
        self._first_kernel_scales = False
        self.results = {kinds.INPUT: self.planes()}
        for index, layer in enumerate(network.layers):
            self.results[index] = self.layer(index, layer)

    def planes(self) -> str:
        """Return what the first layer reads."""
        # TensorRT can do nothing with bytes but cast them.
        numbers = self.op("Cast", "image", to=helper.np_dtype_to_tensor_dtype(self.precision))
        bgr, first = self.op("Transpose", numbers, perm=[0, 3, 1, 2]), self.network.layers[0]
        self._first_kernel_scales = isinstance(first, kinds.Convolution) and first.groups == 1
        if self._first_kernel_scales:
            return bgr
        rgb = self.op("Gather", bgr, self.integers(range(self.network.input.channels)[::-1]), axis=1)
        return self.op("Div", rgb, self.constant(255))

    def with_heads(self, record: Record, outputs: Sequence[int] | None = None) -> onnx.ModelProto:
        """Return the model, with the masks' logits as a last output if it has them."""
        network = self.network
        layers = {f"layer_{index}": index for index in outputs or network.outputs}
        # Darknet trains no layer that a head does not read.
        if not outputs and network.mask_layer is not None and record.family == "bindweed":
            layers[MASK_LOGITS] = network.mask_layer
        declared = []
        for name, index in layers.items():
            result = self.results[index]
            if self.precision != np.float32:
                result = self.op("Cast", result, to=TensorProto.FLOAT)
            shape: list[str | int] = ["batch", network.shape(index).channels, f"rows_{index}", f"columns_{index}"]
            declared.append(self.named(result, name, shape))
        return self.model(declared, record)

    def model(self, outputs: Sequence[onnx.ValueInfoProto], record: Record) -> onnx.ModelProto:
        pixel_type = helper.np_dtype_to_tensor_dtype(np.dtype(FAMILIES[record.family].pixel_type))
        image = helper.make_tensor_value_info(
            "image", pixel_type, ["batch", "height", "width", self.network.input.channels]
        )
        model = helper.make_model(
            helper.make_graph(self.nodes, "bindweed", [image], outputs, self.constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="bindweed",
            producer_version=__version__,
        )
        cfg = encode_cfg(self.network.text).decode(errors="replace")
        helper.set_model_props(model, {"bindweed": record.to_json(), "darknet_cfg": cfg})
        return model

    def layer(self, index: int, layer: kinds.Layer) -> str:
        first = self.results[layer.sources[0]]
        match layer:
            case kinds.Convolution():
                return self.activate(self.convolution(index, layer, first), layer.activation)
            case kinds.MaxPool(size=size, padding=(before, after)):
                pads = [before, before, after, after]
                return self.op("MaxPool", first, kernel_shape=[size, size], strides=layer.stride, pads=pads)
            case kinds.AveragePool():
                return self.op("GlobalAveragePool", first)
            case kinds.Softmax():
                return self.op("Reshape", self.op("Softmax", self.op("Flatten", first)), self.op("Shape", first))
            case kinds.Upsample(stride=stride):
                larger = self.upsampled(first, stride)
                return larger if layer.scale == 1 else self.op("Mul", larger, self.constant(layer.scale))
            case kinds.Route():
                parts = [self.channels(s, *span) for s, span in zip(layer.sources, layer.channel_ranges, strict=True)]
                return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=1)
            case kinds.Shortcut():
                for source in layer.sources[1:]:
                    first = self.op("Add", first, self.channels(source, 0, layer.shape.channels))
                return self.activate(first, layer.activation)
            case kinds.Product():
                return self.activate(self.op("Mul", self.results[layer.sources[1]], first), layer.activation)
            case kinds.Reorg(stride=stride, shuffled=True):
                spread = self.op(
                    "SpaceToDepth", self.reshape(first, (1, stride, stride), (stride**2, 1, 1)), blocksize=stride
                )
                return self.reshape(spread, (stride**2, 1, 1), (1, stride, stride))
            case kinds.Reorg():
                return self.op("SpaceToDepth", first, blocksize=layer.stride)
        return first  # dropout, and heads, which are decoded outside the graph

    def convolution(self, index: int, layer: kinds.Convolution, source: str) -> str:
        kernel, bias = self.weights.convolutions[index].folded()
        if index == 0 and self._first_kernel_scales:  # BGR to RGB and the division by 255 then cost nothing
            kernel = kernel[:, ::-1] / 255
        return self.op(
            "Conv", source, self.constant(kernel), self.constant(bias),
            kernel_shape=layer.kernel[2:], strides=layer.stride, pads=[layer.padding] * 4,
            dilations=[layer.dilation] * 2, group=layer.groups,
        )  # fmt: skip

    def upsampled(self, source: str, times: int) -> str:
        nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self.op("Resize", source, "", self.constant([1, 1, times, times], np.float32), **nearest)

    def channels(self, source: int, start: int, stop: int) -> str:
        """Take a range of a layer's channels, with zeros for those that it lacks."""
        result, available = self.results[source], self.network.shape(source).channels
        if stop > available:
            return self.op("Pad", result, self.integers([0, 0, 0, 0, 0, stop - available, 0, 0]))
        if (start, stop) == (0, available):
            return result
        return self.op("Slice", result, self.integers([start]), self.integers([stop]), self.integers([1]))

    def reshape(self, source: str, times: tuple[int, int, int], over: tuple[int, int, int]) -> str:
        grown = self.op("Mul", self.op("Shape", source), self.integers([1, *times]))
        return self.op("Reshape", source, self.op("Div", grown, self.integers([1, *over])))

    def activate(self, x: str, activation: str) -> str:
        op, constant = self.op, self.constant
        match activation:
            case "linear":
                return x
            case "leaky":
                return op("LeakyRelu", x, alpha=0.1)
            case "relu6":
                return op("Clip", x, constant(0), constant(6))
            case "swish":
                return op("Mul", x, op("Sigmoid", x))
            case "mish":
                # tanh(softplus(x)) = (1 - q) / (1 + q) with q = sigmoid(-x)^2; Softplus is not vectorised.
                below = op("Sigmoid", op("Neg", x))
                q = op("Mul", below, below)
                return op("Mul", x, op("Div", op("Sub", constant(1), q), op("Add", constant(1), q)))
            case "hard_mish":
                return op("Mul", x, op("HardSigmoid", x, alpha=0.5, beta=1.0))
            case "gelu":  # the tanh form, as 0.5 * (1 + tanh(u)) = sigmoid(2u)
                cubic = op("Add", op("Mul", op("Mul", x, x), constant(2 * 0.035677408)), constant(2 * 0.797884561))
                return op("Mul", x, op("Sigmoid", op("Mul", x, cubic)))
        return op({"relu": "Relu", "logistic": "Sigmoid", "elu": "Elu", "selu": "Selu", "tanh": "Tanh"}[activation], x)
