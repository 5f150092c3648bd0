"""Static INT8 quantisation, calibrated on a set's photos."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from bindweed_cli.imaging.images import Image, read_reduced
from bindweed_cli.model.export.graph import MASK_LOGITS, Graph, with_masks_aside
from bindweed_cli.model.export.packed_graph import PackedGraph
from bindweed_cli.model.families import FAMILIES
from bindweed_cli.model.locating import DarknetModel
from bindweed_cli.model.metadata import SYMMETRIC

_CALIBRATION_PHOTOS = 64
_MOVES = ("Transpose", "Reshape", "Unsqueeze")


class _Photos(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pixels: Iterator[Image]) -> None:
        self._pixels = pixels

    def get_next(self) -> dict[str, Any] | None:
        return next(({"image": np.ascontiguousarray(pixels[None])} for pixels in self._pixels), None)


def quantise(model: DarknetModel, paths: Sequence[str], *, symmetric: bool = False) -> bytes:
    """Return the model with 8-bit weights and activations. Its inputs and outputs stay as they are.

    TensorRT runs only `symmetric` INT8, which is slower on a CPU.
    """
    record, family = model.record, FAMILIES[model.record.family]
    takes_bytes = family.pixel_type is np.uint8 and not symmetric
    layout = PackedGraph if takes_bytes and PackedGraph.suits(model.network) else Graph
    graph = layout(model.network, model.weights, np.float32).with_heads(record)
    chosen = np.unique(np.linspace(0, len(paths) - 1, _CALIBRATION_PHOTOS).astype(int))
    photos = (read_reduced(paths[index], record.working_size)[0] for index in chosen.tolist())
    pixels = (family.fit(photo, record, None).pixels[..., : model.network.input.channels] for photo in photos)
    logging.disable(logging.WARNING)  # its advice is for other kinds of graph
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(graph, source)
            form = _for_tensorrt(graph.graph) if symmetric else _for_cpu(graph.graph)
            quantization.quantize_static(source, result, _Photos(pixels), per_channel=True, **form)
            quantised = onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)
    if symmetric:
        quantised.metadata_props.add(key=SYMMETRIC, value="1")
    if takes_bytes:
        _stay_in_bytes(quantised.graph)
    return with_masks_aside(quantised).SerializeToString()


def _for_cpu(graph: onnx.GraphProto) -> dict[str, Any]:
    all_levels = [{"rmin": np.float32(0), "rmax": np.float32(255)}]  # however dark the calibration photos are
    pixels = next(node.input[0] for node in graph.node if node.op_type == "Conv")
    is_as_stored = any(node.op_type in ("Cast", "Transpose") and node.output[0] == pixels for node in graph.node)
    return {
        # Without VNNI, 8-bit products are summed in 16 bits, which only 7-bit weights cannot overflow.
        "reduce_range": True,
        "activation_type": quantization.QuantType.QUInt8,
        "nodes_to_exclude": _last_nodes(graph),
        "extra_options": {"TensorQuantOverrides": {pixels: all_levels} if is_as_stored else {}},
    }


def _for_tensorrt(graph: onnx.GraphProto) -> dict[str, Any]:
    """Zero points are 0 and biases stay floats. So does the first layer, since pixels would lose a bit."""
    first = next(node.name for node in graph.node if node.op_type == "Conv")
    return {
        "activation_type": quantization.QuantType.QInt8,
        "op_types_to_quantize": ["Conv"],
        "nodes_to_exclude": [first, *_last_nodes(graph)],
        "extra_options": {
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": ["Conv"],
        },
    }


def _stay_in_bytes(graph: onnx.GraphProto) -> None:
    """Drop each trip to floats and back to the same bytes: at the input, and where values are only moved."""
    makers = {node.output[0]: node for node in graph.node}
    for back in [node for node in graph.node if node.op_type == "QuantizeLinear"]:
        before = makers[back.input[0]]
        source = makers.get(before.input[0])
        if before.op_type == "Cast":
            back.CopyFrom(onnx.helper.make_node("Identity", before.input, back.output))
        elif before.op_type in _MOVES and source and source.input[1:] == back.input[1:]:
            output = back.output[0]
            back.CopyFrom(before)
            back.name, back.input[0], back.output[0] = output, source.input[0], output


def _last_nodes(graph: onnx.GraphProto) -> list[str]:
    """Name the nodes from each head's convolution on: boxes and scores must not share 256 levels."""
    makers = {node.output[0]: node for node in graph.node}
    names = []
    for output in graph.output:
        if output.name == MASK_LOGITS:
            continue
        node = makers[output.name]
        names.append(node.name)
        while node.op_type != "Conv" and node.input[0] in makers:
            node = makers[node.input[0]]
            names.append(node.name)
    return names
