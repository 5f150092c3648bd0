"""Judging from one look at a photo whether a closer one would be better, and how much closer."""

from functools import cache, cached_property

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.imaging.images import Image, shrunk, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import pixel_boxes
from bindweed_cli.model.record import Record

_LEAST_ZOOM, _MOST_ZOOM = 1.4, 4  # from one look to the next
_SIDES_WITHOUT_ANCHORS = (15, 200)  # what a two-stage model's size is chosen for
_TOO_SMALL = 0.75  # of the middle anchor
_SOME, _MOST = 0.2, 0.5  # of the vegetation
_SURE = 0.5
_LARGE_SHARE = 0.2  # of the photo
_PATCHES_ACROSS = 8  # a box that is wider than so many of the photo's green patches may hold many plants
_GREENER_THAN_SOIL = 0.15
_NOISE = 40  # added to R + G + B, so that near black is never green
_COARSE_SIDE, _FINE_SIDE = 128, 768


class Scale:
    """What the plants and the vegetation of one photo say about its scale. The first look is at zoom 1."""

    def __init__(self, image: Image, photo: Size, record: Record) -> None:
        self._image, self._threshold = image, record.threshold
        self._size = record.working_size(photo)
        self._closest = max(photo) / max(self._size)  # enlarging a photo shows nothing new
        self._middle, self._large = _familiar_sides(record.heads)

    def closer(self, boxes: Boxes, zoom: float) -> float | None:
        """Return the zoom for another look, if the boxes of one at this zoom call for it."""
        if zoom * _LEAST_ZOOM > self._closest:
            return None
        sure = self._single_plants(boxes.where(boxes.scores > self._threshold))
        green = _greener_than_soil(self._image, _COARSE_SIDE)  # most photos get this far, so it must be cheap
        scores = _best_scores(sure, green)[green]
        unexplained = np.count_nonzero(scores == 0) / max(1, len(scores))
        side = zoom * _typical(sure.sizes * self._size)
        if not side or (unexplained > _MOST and side * _LEAST_ZOOM > self._large):
            side = zoom * _typical(self._unexplained_patches(sure))
        limit = _TOO_SMALL * self._middle
        if zoom > 1:
            limit = self._large
        elif unexplained > _SOME and scores.mean() < _SURE:
            limit = max(limit, self._large / _LEAST_ZOOM)
        if not 0 < side < limit:
            return None
        wanted = zoom * min(max(self._large / side, _LEAST_ZOOM), _MOST_ZOOM)
        return wanted if wanted * _LEAST_ZOOM < self._closest else self._closest

    def sureness(self, boxes: Boxes) -> float:
        """Return the mean, over the vegetation, of the best score that covers it; without any, the best score."""
        sure = boxes[boxes.scores > self._threshold]
        if not self._vegetation.any():
            return float(sure.scores.max(initial=0))
        return float(_best_scores(sure, self._vegetation)[self._vegetation].mean())

    def _single_plants(self, sure: Boxes) -> Boxes:
        """Leave out boxes that may be a whole field, which from far enough looks like one large plant."""
        is_large = sure.sizes.prod(axis=1) > _LARGE_SHARE
        if not (is_large.any() and self._patch_side):
            return sure
        sides = np.sqrt((sure.sizes * self._size).prod(axis=1))
        return sure.where(~is_large | (sides < _PATCHES_ACROSS * self._patch_side))

    @cached_property
    def _patch_side(self) -> float:
        return _typical(self._unexplained_patches(Boxes.of()))

    @cached_property
    def _vegetation(self) -> Image:
        return _greener_than_soil(self._image, _FINE_SIDE)

    def _unexplained_patches(self, sure: Boxes) -> Floats:
        """Return their widths and heights at zoom 1."""
        left = self._vegetation & (_best_scores(sure, self._vegetation) == 0)
        patches = cv2.connectedComponentsWithStats(left.view(np.uint8))[2][1:]
        patches = patches[patches[:, cv2.CC_STAT_AREA] > 2]
        return patches[:, 2:4] * self._size / size_of(self._vegetation)


@cache
def _familiar_sides(heads: tuple[Decoding, ...]) -> tuple[float, float]:
    """Return the side of a middling and of a large plant in training, in network pixels."""
    sides = [(width * height) ** 0.5 for head in heads for width, height in head.anchors]
    logs = np.log(sorted(sides) or _SIDES_WITHOUT_ANCHORS)
    middle, large = np.exp(np.interp([0.5, 0.75], np.linspace(0, 1, len(logs)), logs))  # np.quantile is slow to load
    return float(middle), float(large)


def _typical(sizes: Floats) -> float:
    """Return the median side by area, so that specks never outvote the plants that a closer look would cut up."""
    areas = np.sort(sizes.prod(axis=1))
    return float(areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)]) ** 0.5 if len(areas) else 0.0


def _greener_than_soil(image: Image, side: int) -> Image:
    """Excess green is measured from the photo's own soil, since dim light and white balance shift it."""
    planes = cv2.split(cv2.resize(image, shrunk(size_of(image), side)))
    blue, green, red = (plane.astype(np.float32) for plane in planes)
    others = blue + red
    excess = (2 * green - others) / (green + others + _NOISE)
    sample = np.sort(excess[::8, ::8], axis=None)
    return excess > min(sample[len(sample) // 2], _GREENER_THAN_SOIL) + _GREENER_THAN_SOIL


def _best_scores(boxes: Boxes, like: Image) -> Floats:
    scores, rising = np.zeros(like.shape, np.float32), boxes[::-1]
    for (left, top, right, bottom), score in zip(pixel_boxes(rising, like), rising.scores.tolist(), strict=True):
        scores[top:bottom, left:right] = score
    return scores
