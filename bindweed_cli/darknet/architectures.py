"""The networks that bindweed can write as cfg text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError

Anchors = Sequence[tuple[float, float]]

PAPER_ANCHORS: Anchors = ((14, 20), (32, 38), (56, 40), (75, 90), (185, 168), (364, 222))
_TINY_ANCHORS: Anchors = ((10, 14), (23, 27), (51, 34), (81, 82), (135, 169), (334, 272))
_YOLOV3_ANCHORS: Anchors = (
    (10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326),
)  # fmt: skip
PAPER_SIDE = 608


def format_anchors(anchors: Anchors) -> str:
    return ", ".join(f"{width:g},{height:g}" for width, height in anchors)


def share_anchors(count: int, heads: int) -> list[range]:
    """Deal anchor numbers to the heads, from the finest grid to the coarsest."""
    return [range(count * head // heads, count * (head + 1) // heads) for head in range(heads)]


class _Writer:
    """Appends sections. Each method returns the number of the layer that it added last."""

    def __init__(self, classes: int, anchors: Anchors, heads: int, activation: str) -> None:
        self.classes, self.anchors, self.activation = classes, anchors, activation
        self.masks = share_anchors(len(anchors), heads)
        self.sections: list[str] = []

    def add(self, kind: str, options: dict[str, object]) -> int:
        self.sections.append(_section(kind, options))
        return len(self.sections) - 1

    def conv(self, filters: int, size: int = 3, stride: int = 1, **others: object) -> int:
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", {"batch_normalize": 1, **shape, "activation": self.activation, **others})

    def pool(self, stride: int = 2) -> int:
        return self.add("maxpool", {"size": 2, "stride": stride})

    def route(self, *layers: int) -> int:
        return self.add("route", {"layers": ",".join(map(str, layers))})

    def residual(self, inner: int, outer: int, inner_size: int, **others: object) -> int:
        self.conv(inner, inner_size, 1, **others)
        self.conv(outer)
        return self.add("shortcut", {"from": -3, "activation": "linear"})

    def join_finer(self, start: int | None, filters: int, finer: int) -> int:
        if start is not None:
            self.route(start)
        self.conv(filters, 1)
        self.add("upsample", {"stride": 2})
        return self.route(-1, finer)

    def head(self, scale_xy: int = 1) -> int:
        """Add the next head; they go from the coarsest grid to the finest.

        Above 1, `scale_xy` lets a cell place centres in its neighbours, and brings YOLOv4's box form with it.
        """
        mask, new_coords = self.masks.pop(), scale_xy > 1
        shape = {"filters": len(mask) * (5 + self.classes), "size": 1, "stride": 1, "pad": 1}
        self.add("convolutional", {**shape, "activation": "logistic" if new_coords else "linear"})
        options: dict[str, object] = {
            "mask": ",".join(map(str, mask)),
            "anchors": format_anchors(self.anchors),
            "classes": self.classes,
            "num": len(self.anchors),
            "jitter": 0.3,
            "ignore_thresh": 0.7,
        }
        if new_coords:
            options |= {"scale_x_y": scale_xy, "new_coords": 1, "iou_loss": "diou", "iou_thresh": 0.2}
        return self.add("yolo", options)


def _section(kind: str, options: dict[str, object]) -> str:
    return f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items())


def _tiny_trunk(net: _Writer) -> tuple[int, int, int]:
    """Add YOLOv3-tiny up to its first head. Return the fifth block and the last two convolutions."""
    for filters in (16, 32, 64, 128, 256):
        block = net.conv(filters)
        net.pool()
    net.conv(512)
    net.pool(stride=1)
    net.conv(1024)
    narrow, wide = net.conv(256, 1), net.conv(512)
    net.head()
    return block, narrow, wide


def _tiny(net: _Writer) -> None:
    block, narrow, _ = _tiny_trunk(net)
    net.join_finer(narrow, 128, block)
    net.conv(256)
    net.head()


def _proposed(net: _Writer) -> None:
    block, _, wide = _tiny_trunk(net)
    net.join_finer(wide, 128, block)  # the paper's "15th layer"
    net.conv(256)
    net.conv(64, 1)  # the two added convolutions are narrow, since they cost the paper only 1.4%
    net.conv(256)
    net.head()


def _yolov3(net: _Writer) -> None:
    net.conv(32)
    stages = []
    for filters, repeats in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        net.conv(filters, stride=2)
        stages.append([net.residual(filters // 2, filters, 1) for _ in range(repeats)][-1])
    for filters, finer in ((512, stages[3]), (256, stages[2]), (128, None)):
        for _ in range(3):
            narrow = net.conv(filters, 1)
            net.conv(2 * filters)
        net.head()
        if finer is not None:
            net.join_finer(narrow, filters // 2, finer)


def _swift(net: _Writer) -> None:
    # Plain 3x3 convolutions, ReLU and multiples of 16 channels are what processors run near their peak.
    half, quarter, _ = (net.conv(filters, stride=2) for filters in (16, 32, 48))
    eighth = net.conv(48)
    net.conv(64, stride=2)
    net.residual(64, 64, 3)
    sixteenth = net.residual(64, 64, 3)
    net.conv(128, stride=2)
    for _ in range(2):  # dilated, to see the largest plants whole
        net.residual(96, 128, 3, dilation=2)
    fine = _light_neck(net, eighth, sixteenth)
    _mask_branch(net, quarter, half)
    net.route(fine)  # Darknet takes the last layer for a head
    net.head(scale_xy=2)


def _mask_branch(net: _Writer, quarter: int, half: int) -> None:
    net.join_finer(None, 16, quarter)
    net.conv(16, 1)
    net.conv(16, activation="linear")
    net.add("upsample", {"stride": 2})
    net.add("shortcut", {"from": half, "activation": "relu"})
    net.add("convolutional", {"filters": 1 + net.classes, "size": 1, "stride": 1, "pad": 1, "activation": "linear"})


def _resnet18_stages(net: _Writer, count: int) -> list[int]:
    net.conv(64, 7, 2)
    last = net.add("maxpool", {"size": 3, "stride": 2})
    stages = []
    for filters in (64, 128, 256, 512)[:count]:
        for stride in (1 if filters == 64 else 2, 1):
            net.conv(filters, stride=stride)
            branch = net.conv(filters, activation="linear")
            if stride == 2:
                net.route(last)
                net.conv(filters, 1, 2, activation="linear")
            last = net.add("shortcut", {"from": branch if stride == 2 else last, "activation": "relu"})
        stages.append(last)
    return stages


def _resnet18(net: _Writer) -> None:
    _light_neck(net, *_resnet18_stages(net, 4)[1:3])
    net.head(scale_xy=2)


def _five_convolutions(net: _Writer) -> list[int]:
    """Add the backbone of Punithavathi et al. They give no widths, and batch norm is our addition."""
    net.conv(32, 5, 2)
    net.pool()
    net.conv(64)
    net.pool()
    return [net.conv(96), net.conv(96), net.conv(96)]


def _light_neck(net: _Writer, eighth: int, sixteenth: int) -> int:
    """Add the coarse head, and the layers that feed the fine one."""
    net.join_finer(None, 64, sixteenth)
    net.conv(64, 1)
    fused = net.conv(64)
    net.conv(64)
    net.head(scale_xy=4)  # a large plant's centre is vague, so more cells may claim it
    net.join_finer(fused, 32, eighth)
    net.conv(48, 1)
    return net.conv(48)


class Architecture(NamedTuple):
    build: Callable[[_Writer], None]
    anchors: Anchors  # at 608 px
    activation: str
    summary: str

    @property
    def heads(self) -> int:
        return len(self.anchors) // 3


ARCHITECTURES = {
    "proposed": Architecture(_proposed, PAPER_ANCHORS, "leaky", "Gao et al. 2020, reconstructed from the paper's text"),
    "tiny": Architecture(_tiny, _TINY_ANCHORS, "leaky", "YOLOv3-tiny (Redmon and Farhadi 2018)"),
    "yolov3": Architecture(_yolov3, _YOLOV3_ANCHORS, "leaky", "YOLOv3 (Redmon and Farhadi 2018)"),
    "swift": Architecture(_swift, PAPER_ANCHORS, "relu", "bindweed's light network: heads at strides 16 and 8, masks"),
    "resnet18": Architecture(_resnet18, PAPER_ANCHORS, "relu", "ResNet-18 (He et al. 2016) under swift's heads"),
}


def write_cfg(
    name: str, classes: int, size: tuple[int, int], anchors: Anchors | None = None, *, letterbox: bool = False
) -> str:
    """Return an architecture's cfg for a (width, height). Default anchors are scaled to that size."""
    architecture = ARCHITECTURES[name]
    if anchors is None:
        across, down = (side / PAPER_SIDE for side in size)
        anchors = [(max(1, round(w * across)), max(1, round(h * down))) for w, h in architecture.anchors]
    if len(anchors) < architecture.heads:
        raise BindweedError(f"{name} has {architecture.heads} heads, and needs at least one anchor for each.")
    by_area = sorted(anchors, key=lambda anchor: anchor[0] * anchor[1])
    writer = _Writer(classes, by_area, architecture.heads, architecture.activation)
    architecture.build(writer)
    batches = max(6000, 2000 * classes)
    net: dict[str, object] = {
        "width": size[0], "height": size[1], "channels": 3, "letter_box": int(letterbox),
        "batch": 64, "subdivisions": 16, "momentum": 0.9, "decay": 0.0005,
        "saturation": 1.5, "exposure": 1.5, "hue": 0.05,
        "learning_rate": 0.001, "burn_in": 1000, "max_batches": batches,
        "policy": "steps", "steps": f"{batches * 8 // 10},{batches * 9 // 10}", "scales": "0.1,0.1",
    }  # fmt: skip
    return "\n".join([f"# {name}: {architecture.summary}\n", _section("net", net), *writer.sections])


BACKBONES: dict[str, Callable[[_Writer], list[int]]] = {
    "resnet18": lambda net: _resnet18_stages(net, 3),
    "paper": _five_convolutions,
}


def write_backbone(name: str, size: tuple[int, int]) -> tuple[str, list[int]]:
    """Return a two-stage detector's backbone as a cfg, and the layers that end its three stages."""
    stages = BACKBONES[name](writer := _Writer(0, (), 0, "relu"))
    net: dict[str, object] = {"width": size[0], "height": size[1], "channels": 3, "letter_box": 1}
    return "\n".join([_section("net", net), *writer.sections]), stages
