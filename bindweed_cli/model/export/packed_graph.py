"""A network's graph, arranged for ONNX Runtime's 8-bit kernels on a CPU. The arithmetic is the same.

Those kernels keep channels last, so neighbouring pixels become one pixel of more channels without being moved.
The fast convolution needs channels in fours, and copying whole runs of bytes is far faster than Resize.
"""

import numpy as np
from onnx import TensorProto

from bindweed_cli.core.boxes import Floats
from bindweed_cli.darknet.layers import INPUT, Convolution, Layer, Upsample
from bindweed_cli.darknet.network import Network
from bindweed_cli.model.export.graph import Graph

_PACK = 4


class PackedGraph(Graph):
    @staticmethod
    def suits(network: Network) -> bool:
        """Tell whether only a 3x3 convolution of stride 2 reads the colours, and every row is whole packs."""
        first, *others = network.layers
        return (
            isinstance(first, Convolution)
            and (first.kernel[1:], first.stride, first.padding, first.dilation) == ((3, 3, 3), (2, 2), 1, 1)
            and all(INPUT not in layer.sources for layer in others)
            and network.stride % _PACK == 0
        )

    def planes(self) -> str:
        return self.op("Cast", self._channels_first("image", 3 * _PACK), to=TensorProto.FLOAT)

    def layer(self, index: int, layer: Layer) -> str:
        source = self.results[layer.sources[0]]
        if isinstance(layer, Convolution) and index == 0:
            return self._first_layer(source, layer)
        if isinstance(layer, Convolution) and index == self.network.mask_layer and self._can_pack(layer):
            return self._mask_layer(source, *self.weights.convolutions[index].folded())
        if isinstance(layer, Upsample) and layer.scale == 1:
            return self._repeated(source, layer)
        return super().layer(index, layer)

    def _first_layer(self, source: str, layer: Convolution) -> str:
        kernel, bias = self.weights.convolutions[0].folded()
        # Of the eight pixels of two packs, one result reads 3 to 5, and its neighbour 5 to 7.
        wide = np.zeros((2, len(kernel), 3, 3, 2 * _PACK))
        wide[0, ..., 3:6] = wide[1, ..., 5:8] = kernel[:, ::-1] / 255
        packed = wide.reshape(-1, 3, 3, 2, _PACK).transpose(0, 4, 1, 2, 3).reshape(-1, 3 * _PACK, 3, 2)
        inputs = source, self.constant(packed), self.constant(np.tile(bias, 2))
        pairs = self.op("Conv", *inputs, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0])
        return self._channels_first(self._channels_last(self.activate(pairs, layer.activation)), len(kernel))

    def _can_pack(self, layer: Convolution) -> bool:
        is_pointwise = (layer.kernel[2], layer.stride, layer.padding, layer.groups) == (1, (1, 1), 0, 1)
        return is_pointwise and self.network.stride * layer.shape.width % (_PACK * self.network.input.width) == 0

    def _mask_layer(self, source: str, kernel: Floats, bias: Floats) -> str:
        filters, channels = kernel.shape[:2]
        packs = self._channels_first(self._channels_last(source), _PACK * channels)
        side_by_side = np.kron(np.eye(_PACK), kernel[..., 0, 0])[..., None, None]
        logits = self.op("Conv", packs, self.constant(side_by_side), self.constant(np.tile(bias, _PACK)))
        return self._channels_first(self._channels_last(logits), filters)

    def _repeated(self, source: str, layer: Upsample) -> str:
        pixels = self.op("Concat", *[self._channels_last(source)] * layer.stride, axis=3)
        rows = self.op("Concat", *[self.op("Unsqueeze", pixels, self.integers([2]))] * layer.stride, axis=2)
        return self._channels_first(self.op("Reshape", rows, self.integers([0, -1, 1, 0, 0])), layer.shape.channels)

    def _channels_last(self, planes: str) -> str:
        return self.op("Transpose", planes, perm=[0, 2, 3, 1])

    def _channels_first(self, rows: str, channels: int) -> str:
        """Cut each row into pixels of so many channels."""
        return self.op("Transpose", self.op("Reshape", rows, self.integers([0, 0, -1, channels])), perm=[0, 3, 1, 2])
