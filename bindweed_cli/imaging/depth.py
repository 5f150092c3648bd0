"""Values of 10, 12 or 14 bits, which cameras store in 16 without saying so."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FILLER = 2**16 - 1  # the white that mosaics put around their data, whatever its depth


def bit_depth(values: NDArray[Any]) -> int:
    """Return the least of 8, 10, 12, 14 and 16 bits that holds these 16-bit values."""
    highest = int(values.max(initial=0, where=values != _FILLER))
    return next(bits for bits in (8, 10, 12, 14, 16) if highest < 2**bits)


def to_8_bits(values: NDArray[Any], bits: int | None = None) -> NDArray[np.uint8]:
    """Keep each value's top 8 bits. Give every window of one picture the `bit_depth` of the whole."""
    return np.minimum(values >> ((bits or bit_depth(values)) - 8), 255).astype(np.uint8)
