"""Darknet's .weights files: a header, then each convolution's numbers with no names or shapes."""

import os
import struct
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.darknet.layers import BATCH_NORM_EPSILON
from bindweed_cli.darknet.network import Network

Version = tuple[int, int, int]
_CURRENT: Version = (0, 2, 5)


class ConvolutionWeights(NamedTuple):
    bias: Floats
    norm: Floats | None  # (3, filters): batch norm's scales, means and variances
    kernel: Floats

    def folded(self) -> tuple[Floats, Floats]:
        """Return the kernel and bias of the plain convolution that equals this one."""
        if self.norm is None:
            return self.kernel, self.bias
        scale, mean, variance = self.norm.astype(np.float64)
        gain = scale / np.sqrt(variance + BATCH_NORM_EPSILON)
        return self.kernel * gain.astype(np.float32)[:, None, None, None], self.bias - mean * gain


@dataclass(frozen=True)
class Weights:
    convolutions: dict[int, ConvolutionWeights]  # by layer number
    seen: int = 0  # training images
    version: Version = _CURRENT

    def first(self, layers: int) -> "Weights":
        """Return a backbone: the layers below this number, with the seen count zeroed."""
        return Weights({index: part for index, part in self.convolutions.items() if index < layers})

    def to_bytes(self) -> bytes:
        arrays = (array for part in self.convolutions.values() for array in part if array is not None)
        header = struct.pack(_header_layout(self.version), *self.version, self.seen)
        return header + b"".join(array.astype("<f4", copy=False).tobytes() for array in arrays)


def _header_layout(version: Version) -> str:
    return "<3iQ" if version[0] * 10 + version[1] >= 2 else "<3iI"


def weights_bytes(network: Network) -> int:
    return struct.calcsize(_header_layout(_CURRENT)) + 4 * network.stored_values


def read_weights(path: StrPath, network: Network, *, backbone: bool = False) -> Weights:
    """Read the network's weights. A `backbone` file may stop after any whole layer."""
    layers = network.convolutions
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(20).ljust(20, b"\0")
        version = struct.unpack_from("<3i", start) if size > len(start) else _CURRENT
        layout = _header_layout(version)
        ends = list(accumulate((4 * layer.stored_values for layer in layers.values()), initial=struct.calcsize(layout)))
        if size not in (ends[1:] if backbone else ends[-1:]):
            cure = "It is cut short, or belongs to another cfg."
            if size in ends[1:]:
                cure = "It holds only the first layers: it can start training, but cannot detect."
            raise BindweedError(f"{path} has {size:,} bytes, but {network.source} needs {ends[-1]:,}. {cure}")
        file.seek(ends[0])
        values = np.fromfile(file, "<f4")
    convolutions = {}
    for index, layer in list(layers.items())[: ends.index(size)]:
        stored, values = np.split(values, [layer.stored_values])
        bias, norm, kernel = np.split(stored, [layer.shape.channels, len(stored) - layer.kernel_values])
        norm = norm.reshape(3, -1)
        if not np.isfinite(stored).all() or (norm[2] <= -BATCH_NORM_EPSILON).any():
            raise BindweedError(
                f"{path}: layer {index} holds impossible numbers. The file is damaged, or its training diverged."
            )
        convolutions[index] = ConvolutionWeights(bias, norm if layer.batch_norm else None, kernel.reshape(layer.kernel))
    return Weights(convolutions, struct.unpack_from(layout, start)[3], version)
