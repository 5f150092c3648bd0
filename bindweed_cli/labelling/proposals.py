"""Plants without a model: clumps of vegetation, and the crop rows that they stand in."""

from dataclasses import replace

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, corners_from_top_left
from bindweed_cli.imaging.images import shrunk, size_of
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


def classed_by_rows(boxes: Boxes, vegetation: Mask) -> Boxes | None:
    """Call plants on a row crop, and the others weeds. None if the photo shows no straight rows."""
    size = shrunk(size_of(vegetation), _ROW_SIDE)
    green = cv2.resize(vegetation, size, interpolation=cv2.INTER_AREA).ravel() / 255
    if not green.any():
        return None
    places = np.indices(size[::-1]).reshape(2, -1)[::-1].T + 0.5
    best = None
    for angle in np.radians(np.arange(0, 180, 3)):
        across = np.array([np.cos(angle), np.sin(angle)])
        lines = (places @ across + 2 * _ROW_SIDE).astype(int)
        cover = np.convolve(np.bincount(lines, green), np.ones(5), "same") / np.convolve(
            np.bincount(lines), np.ones(5), "same"
        ).clip(100)
        contrast = cover[lines].std() / green.mean()
        if best is None or contrast > best[0]:
            best = contrast, across, cover
    if best is None or best[0] < _ROW_CONTRAST:
        return None
    _, across, cover = best
    on_row = (
        cover.take((boxes.cxcywh[:, :2] * size @ across + 2 * _ROW_SIDE).astype(int), mode="clip")
        > _ON_ROW * cover.max()
    )
    return replace(boxes, classes=np.where(on_row, CROP, WEED))
