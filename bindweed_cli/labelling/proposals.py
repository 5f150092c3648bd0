"""Plants without a model: clumps of vegetation, and the crop rows that they stand in."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Floats, Ints, corners_from_top_left
from bindweed_cli.imaging.images import shrunk, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import Mask

CROP, WEED = 0, 1
_LEAF_GAP = 0.012  # of the photo's longer side: green this close together is one plant
_LEAST_AREA = 0.00012  # of the photo
_SLACK = 0.008  # people draw boxes a little loose
_ROW_SIDE, _ROW_CONTRAST, _ON_ROW = 96, 0.8, 0.25


def clumps(vegetation: Mask) -> Boxes:
    """Box each clump of vegetation, as a weed."""
    size = np.array(size_of(vegetation))
    reach = max(1, round(_LEAF_GAP * size.max()))
    joined = cv2.dilate(vegetation, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2))
    count, parts, statistics, _ = cv2.connectedComponentsWithStats(joined)
    is_plant = np.bincount(parts[vegetation > 0], minlength=count) >= _LEAST_AREA * vegetation.size
    inward = (reach - _SLACK * size.max()) * np.array([1, 1, -1, -1])
    xyxy = (corners_from_top_left(statistics[is_plant, :4].astype(np.float64)) + inward) / np.tile(size, 2)
    return Boxes.of(xyxy, np.full(len(xyxy), WEED)).clipped()


@dataclass(frozen=True)
class Rows:
    """Straight crop rows, as the green cover of each line of pixels that runs along them."""

    size: Size
    across: Floats  # a unit vector
    cover: Floats

    def classed(self, boxes: Boxes) -> Boxes:
        """Call plants on a row crop, and the others weeds."""
        cover = self.cover.take(_lines(boxes.cxcywh[:, :2] * self.size, self.across), mode="clip")
        return replace(boxes, classes=np.where(cover > _ON_ROW * self.cover.max(), CROP, WEED))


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
