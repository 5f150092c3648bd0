"""Clear vegetation that no box explains: where the model has missed something, whatever its scores say."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.field.geometry import Geometry
from bindweed_cli.field.maps import decode
from bindweed_cli.field.pieces import Piece, outlines
from bindweed_cli.imaging.images import Image

_MARGIN = 0.15  # of a box's side: leaf tips reach past it
_SPECK = 0.5  # cells' worth of green; less is noise


def find_unexplained(
    tiling: Tiling, pieces: Sequence[Piece], xyxy: Floats, is_counted: Callable[[Floats], Flags] | None
) -> tuple[Geometry, float, float]:
    """Return the patches, the area of all clear vegetation and that of the unexplained, in an image's pixels."""
    xyxy = xyxy + np.tile(xyxy[:, 2:] - xyxy[:, :2], 2) * (-1, -1, 1, 1) * _MARGIN
    boxes = shapely.STRtree(shapely.box(*xyxy.T))
    patches, vegetation, unexplained = [], 0.0, 0.0
    owned = product(_own_spans(tiling.rows), _own_spans(tiling.columns))
    for window, (own_rows, own_columns), piece in zip(tiling.windows, owned, pieces, strict=True):
        if not piece.vegetation:
            continue
        green = decode(piece.vegetation)
        start = np.array(window[:2])
        cell = (window[2:] - start) / green.shape[::-1]
        missed = _outside(green, (xyxy[boxes.query(shapely.box(*window))] - np.tile(start, 2)) / np.tile(cell, 2))
        rows, columns = np.nonzero(green)
        centres = start + (np.column_stack([columns, rows]) + 0.5) * cell
        lowest, highest = zip(own_columns, own_rows, strict=True)
        is_ours = ((lowest <= centres) & (centres < highest)).all(axis=1)
        if is_counted:
            is_ours &= is_counted(centres)
        green[rows[~is_ours], columns[~is_ours]] = 0
        missed &= green > 0
        vegetation += green.sum() / 255 * cell.prod()
        if missed.any():
            unexplained += green[missed].sum() / 255 * cell.prod()
            patches += outlines(missed, window)
    return np.array(patches, object), vegetation, unexplained


def _own_spans(spans: Sequence[tuple[int, int]]) -> list[tuple[float, float]]:
    """Split each overlap down its middle, so that no ground counts twice."""
    middles = [(first[1] + second[0]) / 2 for first, second in pairwise(spans)]
    return list(pairwise([spans[0][0], *middles, spans[-1][1]]))


def _outside(green: Image, xyxy: Floats) -> Flags:
    """Mark the green cells that no box, in cells, touches."""
    rest = green.copy()
    for left, top, right, bottom in np.hstack([xyxy[:, :2], np.ceil(xyxy[:, 2:])]).clip(0).astype(int).tolist():
        rest[top:bottom, left:right] = 0
    count, patch = cv2.connectedComponents(rest)
    is_large = np.bincount(patch.ravel(), rest.ravel(), count) >= 255 * _SPECK
    return is_large[np.asarray(patch, np.int32)]
