"""The layers of a checked network. Shapes are (channels, height, width)."""

from dataclasses import dataclass
from typing import NamedTuple

from bindweed_cli.darknet.decoding import Decoding

BATCH_NORM_EPSILON = 1e-5
ACTIVATIONS = (
    "linear", "relu", "leaky", "logistic", "swish", "mish", "relu6", "elu", "selu", "gelu", "tanh", "hard_mish",
)  # fmt: skip
INPUT = -1
"""The source of the first layer."""


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


@dataclass(frozen=True)
class Layer:
    sources: tuple[int, ...]
    shape: Shape

    @property
    def flops(self) -> int:
        return 0


@dataclass(frozen=True)
class Convolution(Layer):
    kernel: tuple[int, int, int, int]  # filters, input channels per group, size, size
    stride: tuple[int, int]  # down, across
    padding: int  # on each side
    dilation: int
    groups: int
    batch_norm: bool
    activation: str

    @property
    def kernel_values(self) -> int:
        filters, channels, size, _ = self.kernel
        return filters * channels * size * size

    @property
    def stored_values(self) -> int:
        return self.kernel_values + self.shape.channels * (4 if self.batch_norm else 1)

    @property
    def flops(self) -> int:
        return 2 * self.kernel_values * self.shape.height * self.shape.width


@dataclass(frozen=True)
class MaxPool(Layer):
    size: int
    stride: tuple[int, int]
    padding: tuple[int, int]  # before, after

    @property
    def flops(self) -> int:
        return self.size**2 * self.shape.values


class AveragePool(Layer):
    pass


class Softmax(Layer):
    pass


@dataclass(frozen=True)
class Dropout(Layer):
    probability: float


@dataclass(frozen=True)
class Upsample(Layer):
    stride: int
    scale: float


@dataclass(frozen=True)
class Route(Layer):
    channel_ranges: tuple[tuple[int, int], ...]  # the part taken from each source


@dataclass(frozen=True)
class Shortcut(Layer):
    activation: str

    @property
    def flops(self) -> int:
        return self.shape.values * (len(self.sources) - 1)


@dataclass(frozen=True)
class Product(Layer):
    """[scale_channels] and [sam]."""

    activation: str


@dataclass(frozen=True)
class Reorg(Layer):
    stride: int
    shuffled: bool  # YOLOv2's [reorg], which is not plain space-to-depth


@dataclass(frozen=True)
class Head(Layer):
    """[yolo], [Gaussian_yolo] and [region]."""

    classes: int
    decoding: Decoding
    all_anchors: tuple[tuple[float, float], ...]
    mask: tuple[int, ...]
    nms_beta: float | None  # the power of the centre-distance term; None for plain IoU
