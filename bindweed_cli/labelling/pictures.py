"""Photos for the page, upright and in bounded memory: whole, close up, and the plant under a click."""

import threading
from functools import lru_cache

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, area, iou
from bindweed_cli.imaging.images import Image, encode_jpeg, read_small, resize, shrunk, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import excess_green
from bindweed_cli.labelling.decisions import Box, Sheet, boxes_in
from bindweed_cli.labelling.questions import SAME_PLANT, Drafts

LARGEST_SIDE = 8192
_KEPT_SIDE, _KEPT_PHOTOS = 3000, 6
_KEPT_CLOSE_UPS = 80  # photos' worth
_CLOSE_UP_SIDE, _MARGIN, _LEAST_WINDOW = 320, 1.45, 88
_BACKDROP = 32
_CLICK_SIDE, _LEAST_GREEN, _USUAL_SIDE = 1024, 0.06, 0.05
_SURE = 0.1
_LEAST_BRIGHTNESS, _MOST_GAIN = 80, 4


class Pictures:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # one photo is decoded at a time, and once
        self._read = lru_cache(_KEPT_PHOTOS)(_visible)
        self._close_ups = lru_cache(_KEPT_CLOSE_UPS)(self._cut_all)

    def whole(self, path: str, side: int) -> bytes:
        if side > _KEPT_SIDE:
            with self._lock:
                return encode_jpeg(_visible(path, side))
        pixels = self._pixels(path)
        return encode_jpeg(resize(pixels, shrunk(size_of(pixels), side)))

    def close_up(self, path: str, box: Box, others: tuple[Box, ...] = ()) -> bytes:
        """Cut out the `others` too, so that a page of many photos decodes each only once."""
        with self._lock:
            return self._close_ups(path, others if box in others else (box,))[box]

    def plant_at(self, path: str, x: float, y: float, drafts: Drafts, sheet: Sheet) -> Box:
        """Box the plant at a point: by the model, else by its green, else at the usual size."""
        faint = _unlabelled_at(drafts.faint, x, y, sheet)
        if len(faint) and faint.scores[0] > _SURE:
            return boxes_in(faint)[0]
        pixels = self._pixels(path)
        green = _green_at(resize(pixels, shrunk(size_of(pixels), _CLICK_SIDE)), x, y)
        side = np.median(np.sqrt(area(sheet.labels.xyxy))) if sheet.named else _USUAL_SIDE
        half = side / 2 * np.sqrt(np.array(drafts.size[::-1]) / drafts.size)
        usual = Boxes.of(np.array([-half, half]) + np.array([x, y]), [0])
        return boxes_in(Boxes.merge([_unlabelled_at(green, x, y, sheet), faint, usual]).clipped())[0]

    def _cut_all(self, path: str, boxes: tuple[Box, ...]) -> dict[Box, bytes]:
        pixels = self._pixels(path)
        return {box: _cut(pixels, box) for box in boxes}

    def _pixels(self, path: str) -> Image:
        with self._lock:
            return self._read(path, _KEPT_SIDE)


def _visible(path: str, side: int) -> Image:
    """Read a photo, brightened if it is too dark to label."""
    pixels = read_small(path, side)
    gain = min(_LEAST_BRIGHTNESS / max(1, pixels[::16, ::16].mean()), _MOST_GAIN)
    return cv2.convertScaleAbs(pixels, alpha=gain) if gain > 1 else pixels


def _cut(pixels: Image, box: Box) -> bytes:
    width, height = size_of(pixels)
    window = np.array(window_around(box, (width, height))) * (width, height, width, height)
    left, top, right, bottom = window.round().astype(int).tolist()
    part = pixels[max(top, 0) : bottom, max(left, 0) : right]
    padding = np.maximum([[-top, bottom - height], [-left, right - width], [0, 0]], 0)
    square = np.pad(part, padding, constant_values=_BACKDROP) if padding.any() else part
    return encode_jpeg(resize(square, shrunk(size_of(square), _CLOSE_UP_SIDE)), 85)


def window_around(box: Box, size: Size) -> Box:
    """Return a square with room around a box, inside the photo as far as it fits."""
    corners = np.reshape(box, (2, 2)) * size
    longest = np.ptp(corners, axis=0).max()
    side = max(min(max(_MARGIN * longest, _LEAST_WINDOW * max(1, max(size) / _KEPT_SIDE)), min(size)), longest)
    room = np.array(size) - side
    start = np.where(room > 0, (corners.mean(axis=0) - side / 2).clip(0, room.clip(0)), room / 2)
    left, top, right, bottom = (np.array([start, start + side]) / size).ravel().tolist()
    return left, top, right, bottom


def _unlabelled_at(boxes: Boxes, x: float, y: float, sheet: Sheet) -> Boxes:
    holds_point = ((boxes.xyxy[:, :2] <= (x, y)) & (boxes.xyxy[:, 2:] >= (x, y))).all(axis=1)
    overlaps = iou(boxes.xyxy[:, None], sheet.labels.xyxy).max(axis=1, initial=0)
    chosen = boxes[np.flatnonzero(holds_point & (overlaps <= SAME_PLANT))]
    return Boxes(chosen.xyxy, chosen.classes, chosen.scores)


def _green_at(pixels: Image, x: float, y: float) -> Boxes:
    """Box the leaves around a point, taking as leaf what is nearer to its green than to the soil's."""
    size = np.array(size_of(pixels))
    greenness = cv2.GaussianBlur(excess_green(pixels), (5, 5), 0)
    column, row = np.minimum((size * (x, y)).astype(int), size - 1).tolist()
    reach = max(2, int(size.max()) // 128)
    near = slice(max(row - reach, 0), row + reach + 1), slice(max(column - reach, 0), column + reach + 1)
    leaf, soil = greenness[near].max(), np.quantile(greenness[::4, ::4], 0.3)
    if leaf - soil < _LEAST_GREEN:
        return Boxes.of()
    is_leaf = greenness > soil + 0.4 * (leaf - soil)
    joined = cv2.dilate(is_leaf.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2))
    parts = cv2.connectedComponents(joined)[1]
    own = parts[near].ravel()[greenness[near].argmax()]
    left, top, width, height = cv2.boundingRect(((parts == own) & is_leaf).view(np.uint8))
    slack = reach / 2
    corners = np.array([left - slack, top - slack, left + width + slack, top + height + slack])
    return Boxes.of(corners / np.tile(size, 2), [0])
