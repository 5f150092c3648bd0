"""A plant's outline: polygons in fractions of the photo, to and from pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    # Every edge runs downward, so that the two sides of a bridge cross at the very same place.
    following = np.roll(points, -1, axis=0)
    rises = (following[:, 1] < points[:, 1])[:, None]
    points, ends = np.where(rises, following, points), np.where(rises, points, following)
    first, last = np.ceil([points[:, 1], ends[:, 1]]).clip(0, height).astype(int)
    edges = np.repeat(np.arange(len(points)), last - first)
    rows = np.arange(len(edges)) - np.repeat(np.cumsum(last - first) - last, last - first)
    start, step = points[edges], (ends - points)[edges]
    columns = np.ceil(start[:, 0] + (rows - start[:, 1]) * step[:, 0] / step[:, 1]).clip(0, width).astype(int)
    crossings = np.zeros((height, width + 1), np.uint8)
    np.add.at(crossings, (rows, columns), 1)
    return np.cumsum(crossings[:, :-1], axis=1, dtype=np.uint8) % 2 == 1


def traced(inside: Flags, origin: tuple[int, int], size: Size) -> list[Floats]:
    """Return polygons along the pixels' edges, which `filled` turns back into exactly these pixels.

    `inside` is a part of a picture of `size`, with its left and top at `origin`.
    """
    import cv2  # work on boxes alone never waits for it

    # OpenCV's contours run through pixel centres. At twice the size, each of those is nearest to one corner.
    doubled = inside.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    leaves: dict[int, list[Floats]] = {}
    for number, contour in enumerate(contours):
        points = (contour[:, 0] + 1) // 2
        points = points[(points != np.roll(points, 1, axis=0)).any(axis=1)]
        parent = hierarchy[0, number, 3]
        leaves.setdefault(number if parent < 0 else parent, []).append((points + origin) / size)
    return [bridged(rings) for rings in leaves.values()]


def bridged(rings: Sequence[Floats]) -> Floats:
    """Join holes or loose leaves to the first ring, by bridges of no width, for forms that hold one polygon."""
    main, places, detours = rings[0], [], []
    for ring in rings[1:]:
        start = np.abs(main - ring[0]).sum(axis=1).argmin()
        ring = np.roll(ring, -np.abs(ring - main[start]).sum(axis=1).argmin(), axis=0)
        detours += [main[start], *ring, ring[0]]
        places += [start] * (len(ring) + 2)
    return np.insert(main, places, detours, axis=0) if places else main


def extent(polygons: Sequence[Floats]) -> list[float]:
    """Return the left, top, right and bottom."""
    points = np.concatenate(polygons)
    return [*points.min(axis=0), *points.max(axis=0)]


def column_of(outlines: Sequence[list[Floats] | None]) -> NDArray[Any]:
    """Hold outlines as `Annotations` does, where numpy would make one array of those that have the same length."""
    return np.fromiter((outline or None for outline in outlines), object, len(outlines))


def drawn(polygons: Sequence[Floats] | None, size: Size) -> Flags:
    """Return an outline's pixels in the whole picture. Without an outline, there are none."""
    pixels = np.zeros(size[::-1], bool)
    if polygons:
        window, inside = filled(polygons, size)
        pixels[window] = inside
    return pixels
