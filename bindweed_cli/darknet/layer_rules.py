"""Darknet's rules for turning one cfg section into a layer. `network` holds the layers before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bindweed_cli.core import limits
from bindweed_cli.darknet import layers as kinds
from bindweed_cli.darknet.cfg import Section
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.darknet.layers import ACTIVATIONS, INPUT, Head, Layer, Shape

if TYPE_CHECKING:
    from bindweed_cli.darknet.network import Network

SHORT_NAMES = {"conv": "convolutional", "max": "maxpool", "avg": "avgpool", "soft": "softmax", "network": "net"}

# Options that change what a layer computes, each with the value that leaves it off.
_UNSUPPORTED = {
    "antialiasing": "0", "background": "0", "bin_output": "0", "binary": "0", "cbn": "0", "coordconv": "0",
    "coords": "4", "deform": "0", "dontload": "0", "dontloadscales": "0", "flipped": "0", "maxpool_depth": "0",
    "numload": "0", "reverse": "0", "rotate": "0", "scale_wh": "0", "share_index": "", "spatial": "0",
    "stretch": "0", "stretch_sway": "0", "sway": "0", "temperature": "1", "tree": "", "weights_type": "none",
    "xnor": "0", "yolo_point": "center",
}  # fmt: skip


def build_layer(section: Section, network: Network) -> Layer:
    if section.kind == "cost":
        raise section.error(None, "[cost] only trains a classifier, and holds no weights. Delete it.")
    if section.kind not in _RULES:
        cure = f"Run this model in Darknet, or train one from `bindweed cfg`. These are supported: {', '.join(_RULES)}."
        raise section.error(None, f"[{section.kind}] layers are not supported. {cure}")
    for key, off in _UNSUPPORTED.items():
        value = section.word(key, off)
        if value != off:
            raise section.error(key, f"{key}={value} would change the results, and is not supported.")
    layer = _RULES[section.kind](section, network)
    if min(layer.shape) < 1:
        raise section.error(None, f"[{section.kind}] leaves nothing of its input. Raise the network's size.")
    if layer.shape.values > limits.TENSOR_VALUES:
        raise section.error(None, f"the output, {layer.shape}, is past the limit of {limits.TENSOR_VALUES:,} values.")
    if any(index != INPUT and isinstance(network.layers[index], Head) for index in layer.sources):
        raise section.error(None, f"[{section.kind}] reads a head's output. Add a [route] to an earlier layer.")
    return layer


def _activation(section: Section, default: str) -> str:
    name = section.word("activation", default)
    if name not in ACTIVATIONS:
        raise section.error("activation", f"activation={name} is not supported. These are: {', '.join(ACTIVATIONS)}.")
    if "activation" in section.options and section.options["activation"].text != name != "relu":
        raise section.error(
            "activation",
            f"Darknet reads activation={name} with a comment after it as relu. "
            "Delete the comment, and write relu if Darknet trained this file as it is.",
        )
    return name


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _window_output(shape: Shape, channels: int, size: int, stride: tuple[int, int], padding: int) -> Shape:
    height = (shape.height + padding - size) // stride[0] + 1
    return Shape(channels, height, (shape.width + padding - size) // stride[1] + 1)


def _convolution(section: Section, network: Network) -> Layer:
    filters, size, groups = (section.integer(key, 1) for key in ("filters", "size", "groups"))
    dilation, padding = section.integer("dilation", 1, most=256), section.integer("padding", 0, least=0)
    stride, channels = _strides(section), network.last_shape.channels
    dilation = 1 if size == 1 else dilation
    padding = size // 2 if section.switch("pad") else padding
    if channels % groups or filters % groups:
        raise section.error("groups", f"groups={groups} must divide the {channels} inputs and the {filters} filters.")
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation", "dilation needs an odd size and pad=1.")
    if size == 1 and stride == (1, 1) and padding:
        raise section.error("padding", "Darknet computes nonsense for padding with size=1 and stride=1. Remove it.")
    return kinds.Convolution(
        (network.last,),
        _window_output(network.last_shape, filters, size, stride, 2 * padding),
        kernel=(filters, channels // groups, size, size),
        stride=stride,
        padding=padding * dilation,
        dilation=dilation,
        groups=groups,
        batch_norm=section.switch("batch_normalize"),
        activation=_activation(section, "logistic"),
    )


def _maxpool(section: Section, network: Network) -> Layer:
    size = section.integer("size", section.integer("stride", 1), most=1024)
    padding = section.integer("padding", size - 1, least=0, most=2 * size - 2)
    shape = _window_output(network.last_shape, network.last_shape.channels, size, _strides(section), padding)
    return kinds.MaxPool((network.last,), shape, size, _strides(section), (padding // 2, padding - padding // 2))


def _avgpool(section: Section, network: Network) -> Layer:
    return kinds.AveragePool((network.last,), Shape(network.last_shape.channels, 1, 1))


def _dropout(section: Section, network: Network) -> Layer:
    probability = section.number("probability", 0.2)
    if not 0 <= probability < 1:
        raise section.error("probability", "probability must be at least 0 and below 1.")
    return kinds.Dropout((network.last,), network.last_shape, probability)


def _softmax(section: Section, network: Network) -> Layer:
    if section.integer("groups", 1) != 1:
        raise section.error("groups", "groups in [softmax] would change the results, and is not supported.")
    return kinds.Softmax((network.last,), network.last_shape)


def _upsample(section: Section, network: Network) -> Layer:
    stride = section.integer("stride", 2)
    channels, height, width = network.last_shape
    shape = Shape(channels, height * stride, width * stride)
    return kinds.Upsample((network.last,), shape, stride, section.number("scale", 1))


def _sources(section: Section, key: str, network: Network) -> tuple[int, ...]:
    count = len(network.layers)
    indices = tuple(index + count if index < 0 else index for index in section.integers(key))
    if not indices or not all(0 <= index < count for index in indices):
        raise section.error(key, f"[{section.kind}] needs {key}= to name earlier layers; this is layer {count}.")
    return indices


def _same_area(section: Section, key: str, network: Network, sources: tuple[int, ...]) -> None:
    if len({network.shape(index)[1:] for index in sources}) > 1:
        shapes = " and ".join(f"{network.shape(index)} (layer {index})" for index in sources)
        raise section.error(
            key, f"[{section.kind}] joins {shapes}. Check {key}=, and that width and height are multiples of 32."
        )


def _route(section: Section, network: Network) -> Layer:
    sources = _sources(section, "layers", network)
    _same_area(section, "layers", network, sources)
    groups = section.integer("groups", 1)
    group = section.integer("group_id", 0, least=0, most=groups - 1)
    if any(network.shape(index).channels % groups for index in sources):
        raise section.error("groups", f"groups={groups} must divide the channels of every routed layer.")
    blocks = [network.shape(index).channels // groups for index in sources]
    ranges = tuple((group * block, (group + 1) * block) for block in blocks)
    return kinds.Route(sources, network.shape(sources[0])._replace(channels=sum(blocks)), ranges)


def _shortcut(section: Section, network: Network) -> Layer:
    sources = (network.last, *_sources(section, "from", network))
    _same_area(section, "from", network, sources)
    return kinds.Shortcut(sources, network.last_shape, _activation(section, "linear"))


def _product(section: Section, network: Network) -> Layer:
    source = _sources(section, "from", network)[0]
    shape = network.shape(source)
    needed = shape if section.kind == "sam" else Shape(shape.channels, 1, 1)
    if network.last_shape != needed:
        raise section.error("from", f"[{section.kind}] needs {needed} from the layer before, not {network.last_shape}.")
    return kinds.Product((network.last, source), shape, _activation(section, "linear"))


def _reorg(section: Section, network: Network) -> Layer:
    stride, shuffled = section.integer("stride", 1), section.kind == "reorg"
    channels, height, width = network.last_shape
    if height % stride or width % stride or (shuffled and channels % stride**2):
        raise section.error("stride", f"stride={stride} does not divide the input, {network.last_shape}.")
    shape = Shape(channels * stride**2, height // stride, width // stride)
    return kinds.Reorg((network.last,), shape, stride, shuffled)


def _yolo(section: Section, network: Network) -> Head:
    """Build [yolo] or [Gaussian_yolo]."""
    anchors, gaussian = _anchors(section), section.kind == "Gaussian_yolo"
    mask = tuple(section.integers("mask") or range(len(anchors)))
    if not all(0 <= index < len(anchors) for index in mask):
        raise section.error("mask", f"mask= must name anchors from 0 to {len(anchors) - 1}.")
    classes = _classes(section, network, len(mask), 9 if gaussian else 5)
    decoding = Decoding(
        tuple(anchors[index] for index in mask),
        scale_xy=section.number("scale_x_y", 1),
        new_coords=not gaussian and section.switch("new_coords"),
        gaussian=gaussian,
    )
    betas = {"default": None, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    kind = section.word("nms_kind", "default")
    if kind not in betas:
        raise section.error("nms_kind", f"nms_kind={kind} is not supported. These are: {', '.join(betas)}.")
    return Head((network.last,), network.last_shape, classes, decoding, anchors, mask, betas[kind])


def _region(section: Section, network: Network) -> Head:
    grid = network.last_shape
    across, down = network.input.width / grid.width, network.input.height / grid.height
    anchors = tuple((width * across, height * down) for width, height in _anchors(section))  # written in cells
    classes = _classes(section, network, len(anchors), 5)
    if not section.switch("softmax"):
        raise section.error("softmax", "[region] without softmax=1 gives scores that are not probabilities.")
    mask = tuple(range(len(anchors)))
    return Head((network.last,), grid, classes, Decoding(anchors, softmax=True), anchors, mask, None)


def _anchors(section: Section) -> tuple[tuple[float, float], ...]:
    count, values = section.integer("num", 1), section.numbers("anchors")
    if len(values) < 2 * count or min(values) <= 0:
        raise section.error("anchors", f"num={count} needs {count} width,height pairs above zero in anchors=.")
    return tuple((values[2 * index], values[2 * index + 1]) for index in range(count))


def _classes(section: Section, network: Network, anchors: int, box_values: int) -> int:
    """Return the count of classes, once the layer before is known to have the channels for them."""
    classes = section.integer("classes", 20, most=limits.CLASSES)
    given, needed = network.last_shape.channels, anchors * (box_values + classes)
    if given != needed:
        before = network.sections[-1] if network.sections else section
        raise before.error(
            "filters",
            f"filters={given}, but the [{section.kind}] layer on line {section.line} "
            f"needs {needed} ({anchors} anchors x ({box_values} + {classes} classes)).",
        )
    return classes


_RULES: dict[str, Callable[[Section, Network], Layer]] = {
    "convolutional": _convolution,
    "maxpool": _maxpool,
    "avgpool": _avgpool,
    "dropout": _dropout,
    "softmax": _softmax,
    "upsample": _upsample,
    "route": _route,
    "shortcut": _shortcut,
    "scale_channels": _product,
    "sam": _product,
    "reorg": _reorg,
    "reorg3d": _reorg,
    "yolo": _yolo,
    "Gaussian_yolo": _yolo,
    "region": _region,
}
