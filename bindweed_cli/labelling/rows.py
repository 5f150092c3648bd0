"""Which plants stand on straight crop rows."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints
from bindweed_cli.imaging.images import shrunk, size_of
from bindweed_cli.imaging.vegetation import Mask

_ROW_SIDE, _ROW_CONTRAST, _ON_ROW = 96, 0.8, 0.25


def on_rows(vegetation: Mask, plants: Boxes) -> Flags | None:
    """Rows run along the lines whose green cover differs most. Return None if it differs too little for rows."""
    size = shrunk(size_of(vegetation), _ROW_SIDE)
    green = cv2.resize(vegetation, size, interpolation=cv2.INTER_AREA).ravel() / 255
    places = np.indices(size[::-1]).reshape(2, -1)[::-1].T + 0.5
    best, best_spread = None, _ROW_CONTRAST * green.mean()
    for angle in np.radians(np.arange(0, 180, 3)):
        lines = _lines(places, angle)
        cover = _smoothed(np.bincount(lines, green)) / _smoothed(np.bincount(lines)).clip(100)
        if (spread := cover[lines].std()) > best_spread:
            at_plants = cover.take(_lines(plants.cxcywh[:, :2] * size, angle), mode="clip")
            best, best_spread = at_plants > _ON_ROW * cover.max(), spread
    return best


def _lines(places: Floats, angle: float) -> Ints:
    """Number the lines of pixels that run across this direction, and return each place's."""
    return (places @ np.array([np.cos(angle), np.sin(angle)]) + 2 * _ROW_SIDE).astype(int)


def _smoothed(values: ArrayLike) -> Floats:
    return np.convolve(np.asarray(values), np.ones(5), "same")
