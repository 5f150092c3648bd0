"""Finding straight crop rows in a photo's vegetation."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints
from bindweed_cli.imaging.images import shrunk, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import Mask

_ROW_SIDE, _ROW_CONTRAST, _ON_ROW = 96, 0.8, 0.25


@dataclass(frozen=True)
class Rows:
    """Straight crop rows, as the green cover of each line of pixels that runs along them."""

    size: Size
    across: Floats  # a unit vector
    cover: Floats

    def hold(self, boxes: Boxes) -> Flags:
        """Tell which plants stand on a row."""
        cover = self.cover.take(_lines(boxes.cxcywh[:, :2] * self.size, self.across), mode="clip")
        return cover > _ON_ROW * self.cover.max()


def find_rows(vegetation: Mask) -> Rows | None:
    """Return the direction across which cover varies most, if it varies enough for rows."""
    size = shrunk(size_of(vegetation), _ROW_SIDE)
    green = cv2.resize(vegetation, size, interpolation=cv2.INTER_AREA).ravel() / 255
    if not green.any():
        return None
    places = np.indices(size[::-1]).reshape(2, -1)[::-1].T + 0.5
    best, best_contrast = None, _ROW_CONTRAST
    for angle in np.radians(np.arange(0, 180, 3)):
        across = np.array([np.cos(angle), np.sin(angle)])
        lines = _lines(places, across)
        cover = _smoothed(np.bincount(lines, green)) / _smoothed(np.bincount(lines)).clip(100)
        contrast = cover[lines].std() / green.mean()
        if contrast > best_contrast:
            best, best_contrast = Rows(size, across, cover), contrast
    return best


def _lines(places: Floats, across: Floats) -> Ints:
    return (places @ across + 2 * _ROW_SIDE).astype(int)


def _smoothed(values: ArrayLike) -> Floats:
    return np.convolve(np.asarray(values), np.ones(5), "same")
