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
from bindweed_cli.model.families import FAMILIES
from bindweed_cli.model.mask_branch import with_masks_aside
from bindweed_cli.model.record import Record

_CALIBRATION_PHOTOS = 64


class _Photos(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pixels: Iterator[Image]) -> None:
        self._pixels = pixels

    def get_next(self) -> dict[str, Any] | None:
        return next(({"image": pixels[None]} for pixels in self._pixels), None)


def quantise(model: bytes, record: Record, paths: Sequence[str]) -> bytes:
    """Return the model with 8-bit weights and activations. Its inputs and outputs stay as they are."""
    graph = onnx.load_from_string(model)
    channels = graph.graph.input[0].type.tensor_type.shape.dim[3].dim_value
    pixels = next(node.output[0] for node in graph.graph.node if node.op_type == "Cast")
    family = FAMILIES[record.family]
    chosen = np.unique(np.linspace(0, len(paths) - 1, _CALIBRATION_PHOTOS).astype(int))
    photos = (read_reduced(paths[index], record.working_size)[0] for index in chosen.tolist())
    logging.disable(logging.WARNING)  # its advice is for other kinds of graph
    try:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "float.onnx")).write_bytes(model)
            quantization.quantize_static(
                source,
                result := Path(folder, "int8.onnx"),
                _Photos(
                    np.ascontiguousarray(family.fit(photo, record, None).pixels[..., :channels]) for photo in photos
                ),
                per_channel=True,
                # Without VNNI, 8-bit products are summed in 16 bits, which only 7-bit weights cannot overflow.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=_last_nodes(graph.graph),
                # Pixels keep all their levels, however dark the calibration photos are.
                extra_options={"TensorQuantOverrides": {pixels: [{"rmin": np.float32(0), "rmax": np.float32(255)}]}},
            )
            quantised = onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)
    if family.pixel_type is np.uint8:
        _feed_bytes(quantised.graph, pixels)
    return with_masks_aside(quantised).SerializeToString()


def _feed_bytes(graph: onnx.GraphProto, pixels: str) -> None:
    """Drop the input's trip to floats and back to the same bytes."""
    cast = next(node for node in graph.node if node.op_type == "Cast" and node.output[0] == pixels)
    if back := next(
        (node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] == pixels), None
    ):
        back.CopyFrom(onnx.helper.make_node("Identity", cast.input, back.output))
        graph.node.remove(cast)


def _last_nodes(graph: onnx.GraphProto) -> list[str]:
    """Name the nodes from each head's convolution on: boxes and scores must not share 256 levels."""
    makers = {node.output[0]: node for node in graph.node}
    names = []
    for output in graph.output:
        node = makers[output.name]
        names.append(node.name)
        while node.op_type != "Conv" and node.input[0] in makers:
            node = makers[node.input[0]]
            names.append(node.name)
    return names
