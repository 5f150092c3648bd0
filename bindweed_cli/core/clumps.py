"""The one way from leaves to plants: leaves that touch, or nearly, are a clump."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Floats, Ints, corners_from_top_left

LEAF_GAP = 0.015  # of a photo's longer side


class Clumps(NamedTuple):
    numbers: NDArray[np.int32]  # (height, width): 0 off the leaves, and otherwise the clump's row plus 1
    xyxy: Floats  # (n, 4): tight boxes, in fractions of the picture
    areas: Ints  # leaf pixels


def find_clumps(leaves: NDArray[Any], gap: int | None = None) -> Clumps:
    """Group the nonzero pixels of (height, width). Up to `gap` pixels of soil may lie between a clump's leaves."""
    height, width = leaves.shape
    gap = round(LEAF_GAP * max(height, width)) if gap is None else gap
    is_leaf = leaves != 0
    # Leaves grow only to the right and down, into padding, so each clump's box is its own plus the gap.
    padded = cv2.copyMakeBorder(is_leaf.view(np.uint8), 0, gap, 0, gap, cv2.BORDER_CONSTANT)
    grown = cv2.dilate(padded, np.ones((gap + 1, gap + 1), np.uint8), anchor=(gap, gap))
    count, parts, stats, _ = cv2.connectedComponentsWithStats(grown)
    numbers = np.asarray(parts[:height, :width] * is_leaf, np.int32)
    xyxy = corners_from_top_left(stats[1:, :4] - np.array([0.0, 0, gap, gap])) / (width, height, width, height)
    return Clumps(numbers, xyxy, np.bincount(numbers[is_leaf], minlength=count)[1:])
