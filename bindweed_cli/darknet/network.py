"""A parsed, checked cfg: the only description of a YOLO model."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import StrPath, read_bytes
from bindweed_cli.darknet.cfg import Section, parse_sections
from bindweed_cli.darknet.layer_rules import SHORT_NAMES, build_layer
from bindweed_cli.darknet.layers import INPUT, Convolution, Head, Layer, MaxPool, Reorg, Shape, Upsample


@dataclass(frozen=True)
class Network:
    text: str
    source: str  # where the text came from, for messages
    net: Section
    input: Shape
    layers: list[Layer]
    sections: list[Section]  # one per layer

    def shape(self, index: int) -> Shape:
        return self.input if index == INPUT else self.layers[index].shape

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    @property
    def last_shape(self) -> Shape:
        return self.shape(self.last)

    @property
    def convolutions(self) -> dict[int, Convolution]:
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Convolution)}

    @property
    def heads(self) -> dict[int, Head]:
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Head)}

    @property
    def outputs(self) -> list[int]:
        """The heads' layer numbers or, for a classifier, the last layer's."""
        return list(self.heads) or [self.last]

    @cached_property
    def mask_layer(self) -> int | None:
        """The layer that gives each pixel a logit for soil, then for each class. No other layer reads it."""
        read = {source for layer in self.layers for source in layer.sources}
        for index, layer in self.convolutions.items():
            is_logits = layer.activation == "linear" and layer.shape.channels == 1 + self.classes
            if is_logits and self.heads and index not in read and index < max(self.heads):
                return index
        return None

    @property
    def mask_branch(self) -> list[int]:
        """The layers that only the mask needs, in order."""
        if self.mask_layer is None:
            return []
        for_boxes, for_mask = set(self.heads), {self.mask_layer}
        for index, layer in reversed(list(enumerate(self.layers))):
            for needed in (for_boxes, for_mask):
                needed.update(layer.sources if index in needed else ())
        return sorted(for_mask - for_boxes)

    @property
    def classes(self) -> int:
        heads = list(self.heads.values())
        return heads[-1].classes if heads else self.last_shape.channels

    @property
    def letterbox(self) -> bool:
        return self.net.switch("letter_box")

    @property
    def bflops(self) -> float:
        return sum(layer.flops for layer in self.layers) / 1e9

    @property
    def stored_values(self) -> int:
        return sum(layer.stored_values for layer in self.convolutions.values())

    @property
    def stride(self) -> int:
        """The number that an input's sides must be multiples of."""
        steps = {INPUT: Fraction(1)}
        for index, layer in enumerate(self.layers):
            step = steps[layer.sources[0]]
            if isinstance(layer, Convolution | MaxPool):
                step *= max(layer.stride)
            elif isinstance(layer, Reorg):
                step *= layer.stride
            elif isinstance(layer, Upsample):
                step /= layer.stride
            steps[index] = step
        return math.lcm(*(step.numerator for step in steps.values()))

    def require_heads(self) -> None:
        if not self.heads:
            raise BindweedError(f"{self.source} has no [yolo] or [region] layer, so it is not a detector.")


def read_network(path: StrPath) -> Network:
    """`encode_cfg` gives the file's bytes back from the network's text, whatever its comments are encoded in."""
    return parse_network(read_bytes(path, limits.SETTINGS_BYTES).decode(errors="surrogateescape"), str(path))


def parse_network(text: str, source: str = "cfg") -> Network:
    sections = parse_sections(text, source)
    for section in sections:
        section.kind = SHORT_NAMES.get(section.kind, section.kind)
    if len(sections) < 2 or sections[0].kind != "net":
        raise BindweedError(f"{source}: a cfg starts with a [net] section, and layers follow it.")
    if len(sections) > limits.LAYERS + 1:
        raise BindweedError(f"{source} has {len(sections) - 1:,} layers; the limit is {limits.LAYERS:,}.")
    net, *layer_sections = sections
    for key in Shape._fields:
        if key not in net.options:
            raise net.error(None, f"[net] needs {key}=.")
    shape = Shape(*(net.integer(key, 0, most=limits.NETWORK_SIDE) for key in Shape._fields))
    network = Network(text, source, net, shape, [], [])
    for section in layer_sections:
        network.layers.append(build_layer(section, network))
        network.sections.append(section)
    _check_whole(network)
    return network


def _check_whole(network: Network) -> None:
    if (stored := network.stored_values) > limits.PARAMETERS:
        raise BindweedError(f"{network.source} has {stored:,} parameters; the limit is {limits.PARAMETERS:,}.")
    for index, (layer, section) in enumerate(zip(network.layers, network.sections, strict=True)):
        if isinstance(layer, Head) and layer.classes != network.classes:
            raise section.error("classes", f"classes={layer.classes}, but the last head has {network.classes}.")
        # Heads hold many training keys; elsewhere an unread key is most likely a typing error.
        for key in () if index in network.heads else section.unread():
            if key not in ("stopbackward", "onlyforward", "learning_rate", "train_only_bn", "dont_update"):
                notes.warning(f"{network.source}:{section.options[key].line}: {key} is unknown here, and is ignored.")
