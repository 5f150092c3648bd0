"""A head's rules, apart from the layers so that running an export never waits for those."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decoding:
    """How one head's numbers become boxes."""

    anchors: tuple[tuple[float, float], ...]  # this head's own, in network pixels
    scale_xy: float = 1.0
    new_coords: bool = False
    softmax: bool = False
    gaussian: bool = False  # each of the four box values is followed by its uncertainty
