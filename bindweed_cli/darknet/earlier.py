"""What a layer's rule may know of the network so far."""

from dataclasses import dataclass

from bindweed_cli.darknet.cfg import Section
from bindweed_cli.darknet.layers import INPUT, Layer, Shape


@dataclass
class Earlier:
    """The layers before the one being built."""

    input: Shape
    layers: list[Layer]
    sections: list[Section]

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def shape(self, index: int) -> Shape:
        return self.input if index == INPUT else self.layers[index].shape

    @property
    def previous(self) -> Shape:
        return self.shape(self.last)

    def named(self, section: Section, key: str) -> tuple[int, ...]:
        count = len(self.layers)
        indices = tuple(index + count if index < 0 else index for index in section.integers(key))
        if not indices or not all(0 <= index < count for index in indices):
            raise section.error(key, f"[{section.kind}] needs {key}= to name earlier layers; this is layer {count}.")
        return indices
