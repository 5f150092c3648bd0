"""COCO's masks as run lengths: soil and plant by turns, down each column."""

from typing import Any

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Floats
from bindweed_cli.datasets.outlines import traced


def outline_of(encoded: dict[str, Any]) -> list[Floats] | None:
    """Return the mask's polygons, or None if its runs do not fill its size."""
    try:
        height, width = map(int, encoded["size"])
        counts = encoded["counts"]
        runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64).ravel()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    is_sized = min(height, width) > 0 and height * width <= limits.PHOTO_PIXELS
    if not is_sized or sum(runs.tolist()) != height * width or runs.min() < 0:
        return None
    # Only the columns and rows that hold the plant are laid out.
    left = int(runs[0]) // height
    runs[0] %= height
    runs = runs[: len(runs) // 2 * 2]
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    inside = np.pad(pixels, (0, -len(pixels) % height)).reshape(-1, height).T
    rows = np.flatnonzero(inside.any(axis=1))
    return traced(inside[rows[0] : rows[-1] + 1], (left, int(rows[0])), (width, height)) if len(rows) else []


def _unpacked(text: str) -> list[int]:
    """Each letter holds five bits of a signed number. From the fourth on, that is a step from the run two before."""
    runs: list[int] = []
    value = shift = 0
    for letter in text.encode():
        bits = letter - ord("0")
        value |= (bits & 0b11111) << shift
        shift += 5
        if shift > 60:
            raise ValueError("A run is too long.")
        if not bits & 0b100000:
            if bits & 0b10000:
                value -= 1 << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs
