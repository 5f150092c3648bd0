"""A plant's outline: polygons in fractions of the photo, to and from pixels."""

from collections.abc import Sequence

import numpy as np

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.imaging.photo_files import Size

Window = tuple[slice, slice]
"""Rows and columns."""


def filled(polygons: Sequence[Floats], size: Size) -> tuple[Window, Flags]:
    """Return the part of a picture that holds the polygons, and which of its pixels have their centre in one.

    OpenCV's own filling takes in the border too, which would add a third to a seedling's area.
    """
    # In each direction, the first pixel whose centre is past the point.
    corners = np.ceil(np.concatenate(polygons) * size - 0.5).clip(0, size).astype(int)
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    inside = np.zeros((bottom - top, right - left), bool)
    for polygon in polygons:
        inside |= _inside(polygon * size - (left + 0.5, top + 0.5), right - left, bottom - top)
    return (slice(top, bottom), slice(left, right)), inside


def _inside(points: Floats, width: int, height: int) -> Flags:
    """A pixel is inside if an odd number of edges cross its row on its left."""
    ends = np.roll(points, -1, axis=0)
    first, last = np.sort(np.ceil([points[:, 1], ends[:, 1]]).clip(0, height).astype(int), axis=0)
    edges = np.repeat(np.arange(len(points)), last - first)
    rows = np.arange(len(edges)) - np.repeat(np.cumsum(last - first) - last, last - first)
    start, step = points[edges], (ends - points)[edges]
    columns = np.ceil(start[:, 0] + (rows - start[:, 1]) * step[:, 0] / step[:, 1]).clip(0, width).astype(int)
    crossings = np.zeros((height, width + 1), np.uint8)
    np.add.at(crossings, (rows, columns), 1)
    return np.cumsum(crossings[:, :-1], axis=1, dtype=np.uint8) % 2 == 1
