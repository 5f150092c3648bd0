"""Darknet's rules for turning one cfg section into a layer with a known shape."""

from collections.abc import Callable

from bindweed_cli.core import limits
from bindweed_cli.darknet import head_rules
from bindweed_cli.darknet.cfg import Section
from bindweed_cli.darknet.earlier import Earlier
from bindweed_cli.darknet.layers import (
    ACTIVATIONS,
    INPUT,
    AveragePool,
    Convolution,
    Dropout,
    Head,
    Layer,
    MaxPool,
    Product,
    Reorg,
    Route,
    Shape,
    Shortcut,
    Softmax,
    Upsample,
)

SHORT_NAMES = {"conv": "convolutional", "max": "maxpool", "avg": "avgpool", "soft": "softmax", "network": "net"}

# Options that change what a layer computes, each with the value that leaves it off.
_UNSUPPORTED = {
    "antialiasing": "0", "background": "0", "bin_output": "0", "binary": "0", "cbn": "0", "coordconv": "0",
    "coords": "4", "deform": "0", "dontload": "0", "dontloadscales": "0", "flipped": "0", "maxpool_depth": "0",
    "numload": "0", "reverse": "0", "rotate": "0", "scale_wh": "0", "share_index": "", "spatial": "0",
    "stretch": "0", "stretch_sway": "0", "sway": "0", "temperature": "1", "tree": "", "weights_type": "none",
    "xnor": "0", "yolo_point": "center",
}  # fmt: skip


def build_layer(section: Section, earlier: Earlier) -> Layer:
    if section.kind not in _RULES:
        raise section.error(None, f"[{section.kind}] layers are not supported. {_in_place_of(section.kind)}")
    for key, off in _UNSUPPORTED.items():
        value = section.word(key, off)
        if value != off:
            raise section.error(key, f"{key}={value} would change the results, and is not supported.")
    layer = _RULES[section.kind](section, earlier)
    if min(layer.shape) < 1:
        raise section.error(None, f"[{section.kind}] leaves nothing of its input. Raise the network's size.")
    if layer.shape.values > limits.TENSOR_VALUES:
        raise section.error(None, f"the output, {layer.shape}, is past the limit of {limits.TENSOR_VALUES:,} values.")
    if any(index != INPUT and isinstance(earlier.layers[index], Head) for index in layer.sources):
        raise section.error(None, f"[{section.kind}] reads a head's output. Add a [route] to an earlier layer.")
    return layer


def _in_place_of(kind: str) -> str:
    if kind == "cost":
        return "Delete it: it only trains a classifier, and holds no weights."
    for known in _RULES:
        if kind.lower() == known.lower():
            return f"Write [{known}]: the case matters."
    return f"Run this model in Darknet, or train one from `bindweed cfg`. These are supported: {', '.join(_RULES)}."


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


def _slid(shape: Shape, channels: int, size: int, stride: tuple[int, int], padding: int) -> Shape:
    height = (shape.height + padding - size) // stride[0] + 1
    return Shape(channels, height, (shape.width + padding - size) // stride[1] + 1)


def _convolution(section: Section, earlier: Earlier) -> Layer:
    filters, size, groups = (section.integer(key, 1) for key in ("filters", "size", "groups"))
    dilation, padding = section.integer("dilation", 1, most=256), section.integer("padding", 0, least=0)
    stride, channels = _strides(section), earlier.previous.channels
    dilation = 1 if size == 1 else dilation
    padding = size // 2 if section.switch("pad") else padding
    if channels % groups or filters % groups:
        raise section.error("groups", f"groups={groups} must divide the {channels} inputs and the {filters} filters.")
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation", "dilation needs an odd size and pad=1.")
    if size == 1 and stride == (1, 1) and padding:
        raise section.error("padding", "Darknet computes nonsense for padding with size=1 and stride=1. Remove it.")
    return Convolution(
        (earlier.last,),
        _slid(earlier.previous, filters, size, stride, 2 * padding),
        kernel=(filters, channels // groups, size, size),
        stride=stride,
        padding=padding * dilation,
        dilation=dilation,
        groups=groups,
        batch_norm=section.switch("batch_normalize"),
        activation=_activation(section, "logistic"),
    )


def _maxpool(section: Section, earlier: Earlier) -> Layer:
    size = section.integer("size", section.integer("stride", 1), most=1024)
    padding = section.integer("padding", size - 1, least=0, most=2 * size - 2)
    shape = _slid(earlier.previous, earlier.previous.channels, size, _strides(section), padding)
    return MaxPool((earlier.last,), shape, size, _strides(section), (padding // 2, padding - padding // 2))


def _avgpool(section: Section, earlier: Earlier) -> Layer:
    return AveragePool((earlier.last,), Shape(earlier.previous.channels, 1, 1))


def _dropout(section: Section, earlier: Earlier) -> Layer:
    probability = section.number("probability", 0.2)
    if not 0 <= probability < 1:
        raise section.error("probability", "probability must be at least 0 and below 1.")
    return Dropout((earlier.last,), earlier.previous, probability)


def _softmax(section: Section, earlier: Earlier) -> Layer:
    if section.integer("groups", 1) != 1:
        raise section.error("groups", "groups in [softmax] would change the results, and is not supported.")
    return Softmax((earlier.last,), earlier.previous)


def _upsample(section: Section, earlier: Earlier) -> Layer:
    stride = section.integer("stride", 2)
    channels, height, width = earlier.previous
    return Upsample(
        (earlier.last,), Shape(channels, height * stride, width * stride), stride, section.number("scale", 1)
    )


def _same_area(section: Section, key: str, earlier: Earlier, sources: tuple[int, ...]) -> None:
    if len({earlier.shape(index)[1:] for index in sources}) > 1:
        shapes = " and ".join(f"{earlier.shape(index)} (layer {index})" for index in sources)
        raise section.error(
            key, f"[{section.kind}] joins {shapes}. Check {key}=, and that width and height are multiples of 32."
        )


def _route(section: Section, earlier: Earlier) -> Layer:
    sources = earlier.named(section, "layers")
    _same_area(section, "layers", earlier, sources)
    groups = section.integer("groups", 1)
    group = section.integer("group_id", 0, least=0, most=groups - 1)
    if any(earlier.shape(index).channels % groups for index in sources):
        raise section.error("groups", f"groups={groups} must divide the channels of every routed layer.")
    blocks = [earlier.shape(index).channels // groups for index in sources]
    ranges = tuple((group * block, (group + 1) * block) for block in blocks)
    return Route(sources, earlier.shape(sources[0])._replace(channels=sum(blocks)), ranges)


def _shortcut(section: Section, earlier: Earlier) -> Layer:
    sources = (earlier.last, *earlier.named(section, "from"))
    _same_area(section, "from", earlier, sources)
    return Shortcut(sources, earlier.previous, _activation(section, "linear"))


def _product(section: Section, earlier: Earlier) -> Layer:
    source = earlier.named(section, "from")[0]
    shape = earlier.shape(source)
    needed = shape if section.kind == "sam" else Shape(shape.channels, 1, 1)
    if earlier.previous != needed:
        raise section.error("from", f"[{section.kind}] needs {needed} from the layer before, not {earlier.previous}.")
    return Product((earlier.last, source), shape, _activation(section, "linear"))


def _reorg(section: Section, earlier: Earlier) -> Layer:
    stride, shuffled = section.integer("stride", 1), section.kind == "reorg"
    channels, height, width = earlier.previous
    if height % stride or width % stride or (shuffled and channels % stride**2):
        raise section.error("stride", f"stride={stride} does not divide the input, {earlier.previous}.")
    return Reorg((earlier.last,), Shape(channels * stride**2, height // stride, width // stride), stride, shuffled)


_RULES: dict[str, Callable[[Section, Earlier], Layer]] = {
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
    "yolo": head_rules.yolo,
    "Gaussian_yolo": head_rules.yolo,
    "region": head_rules.region,
}
