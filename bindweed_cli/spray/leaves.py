"""A weed's leaves as a few small boxes, which are sprayed in place of its own."""

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, Ints, area
from bindweed_cli.core.masks import Masks
from bindweed_cli.imaging.images import Image, shrunk
from bindweed_cli.tracking.tracks import Tracks

_CELLS = 12  # along each side of a box
_MAP_SIDE = 512
_WHOLE = np.array([[0.0, 0, 1, 1]])


def leaf_pieces(masks: Masks, weeds: Boxes) -> Boxes:
    """Return the pieces, each with its weed's class and score."""
    class_map = _class_map(masks)
    return _placed(weeds, [_shape(class_map, *weed) for weed in zip(weeds.xyxy, weeds.classes, strict=True)])


class LeafShapes:
    """Each tracked weed's leaves, from the newest of the frames that showed most of it."""

    def __init__(self) -> None:
        self._shapes: dict[int, Floats] = {}
        self._shown: dict[int, tuple[float, float]] = {}  # the share in view, and the box's area

    def update(self, masks: Masks, seen: Tracks, tracked: Ints) -> None:
        for key in self._shapes.keys() - set(tracked.tolist()):
            del self._shapes[key], self._shown[key]
        if not len(seen):
            return
        class_map = _class_map(masks)
        shares = area(seen.xyxy.clip(0, 1)) / area(seen.xyxy)
        for key, xyxy, class_id, share in zip(seen.ids.tolist(), seen.xyxy, seen.classes, shares, strict=True):
            shown, size = self._shown.get(key, (0.0, 0.0))
            if share > shown - 0.01 or area(xyxy) > 1.2 * size:  # a vine may be longer than the picture
                self._shapes[key], self._shown[key] = _shape(class_map, xyxy, class_id), (share, float(area(xyxy)))

    def pieces(self, weeds: Tracks) -> Boxes:
        if not self._shapes:
            return weeds
        return _placed(weeds, [self._shapes.get(key, _WHOLE) for key in weeds.ids.tolist()])


def _class_map(masks: Masks) -> Image:
    return masks.resized(shrunk(masks.size, _MAP_SIDE)).class_map


def _shape(class_map: Image, xyxy: Floats, class_id: int) -> Floats:
    """Return the runs of cells that hold leaf, in fractions of the box. What the map cannot tell is sprayed."""
    height, width = class_map.shape
    left, top, right, bottom = (xyxy * (width, height, width, height)).round().astype(int).tolist()
    is_leaf = class_map[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)] == class_id + 1
    if not is_leaf.any():
        return _WHOLE
    beyond = np.maximum([(-top, bottom - height), (-left, right - width)], 0)
    whole = np.pad(is_leaf, beyond, constant_values=True).astype(np.float32)
    cells = cv2.resize(whole, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) > 0
    rows, edges = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    return np.column_stack([edges[::2], rows[::2], edges[1::2], rows[::2] + 1]) / _CELLS


def _placed(weeds: Boxes, shapes: list[Floats]) -> Boxes:
    owners = weeds[np.repeat(np.arange(len(weeds)), [len(shape) for shape in shapes])]
    within = np.concatenate([_WHOLE[:0], *shapes])
    return Boxes(np.tile(owners.xyxy[:, :2], 2) + within * np.tile(owners.sizes, 2), owners.classes, owners.scores)
