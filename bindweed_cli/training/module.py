"""A network as a torch module that reads and writes Darknet's weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bindweed_cli.darknet import layers as kinds
from bindweed_cli.darknet.network import Network
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu_,
    "leaky": partial(functional.leaky_relu, negative_slope=0.1, inplace=True),
    "logistic": torch.sigmoid,
    "swish": functional.silu,
    "mish": functional.mish,
    "relu6": functional.relu6,
    "elu": functional.elu,
    "selu": functional.selu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "tanh": torch.tanh,
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
}
_EMPTY_SLOT_LOGIT = -5.0


class Block(nn.Module):
    """One [convolutional] section, before its activation."""

    def __init__(self, layer: kinds.Convolution) -> None:
        super().__init__()
        filters, channels, size, _ = layer.kernel
        self.conv = nn.Conv2d(
            channels * layer.groups, filters, size, layer.stride, layer.padding, layer.dilation, layer.groups,
            bias=not layer.batch_norm,
        )  # fmt: skip
        self.norm = nn.BatchNorm2d(filters, kinds.BATCH_NORM_EPSILON) if layer.batch_norm else None

    def forward(self, x: Tensor, tracks: bool) -> Tensor:
        """`tracks` lets batch norm update its running statistics."""
        x, norm = self.conv(x), self.norm
        if norm is None:
            return x
        statistics = (norm.running_mean, norm.running_var) if tracks or not self.training else (None, None)
        return functional.batch_norm(x, *statistics, norm.weight, norm.bias, self.training, eps=norm.eps)

    def stored(self) -> list[Tensor]:
        """Return the tensors in the order of a weights file."""
        norm = self.norm
        vectors = [self.conv.bias] if norm is None else [norm.bias, norm.weight, norm.running_mean, norm.running_var]
        return [tensor for tensor in (*vectors, self.conv.weight) if tensor is not None]


class Trainable(nn.Module, ABC):
    """What a trainer needs of a network."""

    @abstractmethod
    def stored(self) -> list[Tensor]:
        """Return every tensor that a checkpoint holds."""

    def parameter_groups(self, decay: float) -> list[dict[str, Any]]:
        """Return the optimiser's groups: only kernels decay."""
        return [
            {"params": [one for one in self.parameters() if one.ndim > 1], "weight_decay": decay},
            {"params": [one for one in self.parameters() if one.ndim == 1], "weight_decay": 0.0},
        ]


class DarknetModule(Trainable):
    """Takes RGB from 0 to 1, as (batch, channels, height, width), and returns each head's logits, then the mask's."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.blocks = {index: Block(layer) for index, layer in network.convolutions.items()}
        self._registered = nn.ModuleList(self.blocks.values())
        self._mask_branch, self._frozen = network.mask_branch, 0
        # A new_coords head takes probabilities; losses need the logits from before that activation.
        self._squashed = {head.sources[0] for head in network.heads.values() if head.decoding.new_coords}
        for head in network.heads.values():
            if block := self.blocks.get(head.sources[0]):
                block.stored()[0].data.view(len(head.mask), -1)[:, 4] = _EMPTY_SLOT_LOGIT

    def forward(self, images: Tensor, *, with_mask: bool = False, tracks: bool = True) -> list[Tensor]:
        wanted = [*self.network.outputs, *self._mask_branch[-1:] * with_mask]
        results = self.layer_outputs(images, logits=True, skipped=() if with_mask else self._mask_branch, tracks=tracks)
        return [results[index].float() for index in wanted]

    def layer_outputs(
        self, images: Tensor, *, logits: bool = False, skipped: Container[int] = (), tracks: bool = True
    ) -> dict[int, Tensor]:
        results = {kinds.INPUT: images}
        for index, layer in enumerate(self.network.layers):
            if index in skipped:
                continue
            inputs = [results[source] for source in layer.sources]
            if isinstance(layer, kinds.Convolution):
                activation = "linear" if logits and index in self._squashed else layer.activation
                with torch.set_grad_enabled(torch.is_grad_enabled() and index >= self._frozen):
                    results[index] = _ACTIVATIONS[activation](self.blocks[index](inputs[0], tracks))
            else:
                results[index] = self._weightless(layer, inputs)
        return results

    def freeze(self, layers: int) -> None:
        """Hold this many of the first layers as they are, batch norm included, and free the others."""
        self._frozen = layers
        for index, block in self.blocks.items():
            block.train(index >= layers)

    def _weightless(self, layer: kinds.Layer, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        match layer:
            case kinds.MaxPool():
                if (
                    x.shape[2] % layer.size
                    or x.shape[3] % layer.size
                    or layer.padding[0]
                    or layer.stride != (layer.size,) * 2
                ):
                    x = functional.pad(x, layer.padding * 2, value=-torch.inf)
                return functional.max_pool2d(x, layer.size, layer.stride)
            case kinds.AveragePool():
                return x.mean((2, 3), keepdim=True)
            case kinds.Softmax():
                return x.flatten(1).softmax(1).reshape(x.shape)
            case kinds.Dropout():
                return functional.dropout(x, layer.probability, self.training)
            case kinds.Upsample():
                larger: Tensor = functional.interpolate(x, scale_factor=layer.stride)
                return larger if layer.scale == 1 else larger * layer.scale
            case kinds.Route():
                parts = [_channels(one, *span) for one, span in zip(inputs, layer.channel_ranges, strict=True)]
                return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
            case kinds.Shortcut():
                for other in inputs[1:]:
                    x = x + _channels(other, 0, layer.shape.channels)
                return _ACTIVATIONS[layer.activation](x)
            case kinds.Product():
                return _ACTIVATIONS[layer.activation](x * inputs[1])
            case kinds.Reorg(stride=step):
                batch, channels, height, width = x.shape
                seen_as = (
                    (channels // step**2, height, width)
                    if layer.shuffled
                    else (channels, height // step, width // step)
                )
                blocks = x.reshape(batch, seen_as[0], seen_as[1], step, seen_as[2], step).permute(0, 3, 5, 1, 2, 4)
                return blocks.reshape(batch, channels * step**2, height // step, width // step)
        return x

    def stored(self) -> list[Tensor]:
        return [tensor.data for block in self.blocks.values() for tensor in block.stored()]

    def load_weights(self, weights: Weights) -> None:
        """Set the layers that `weights` holds, and leave the others as they are."""
        for index, (bias, norm, kernel) in weights.convolutions.items():
            arrays = [bias, *(() if norm is None else norm), kernel]
            for tensor, array in zip(self.blocks[index].stored(), arrays, strict=True):
                tensor.data.copy_(torch.tensor(array))

    def dump_weights(self, seen: int = 0) -> Weights:
        convolutions = {}
        for index, block in self.blocks.items():
            bias, *norm, kernel = (np.array(tensor.detach().cpu().numpy(), order="C") for tensor in block.stored())
            convolutions[index] = ConvolutionWeights(bias, np.stack(norm) if norm else None, kernel)
        return Weights(convolutions, seen)


def _channels(x: Tensor, start: int, stop: int) -> Tensor:
    """Take a range of channels, with zeros for those that are lacking."""
    if stop > x.shape[1]:
        return functional.pad(x, (0, 0, 0, 0, 0, stop - x.shape[1]))
    return x if (start, stop) == (0, x.shape[1]) else x[:, start:stop]
