"""Boxes drawn on photos, and sheets of such pictures."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Ints
from bindweed_cli.core.names import Names
from bindweed_cli.imaging.images import Image, encode_jpeg, size_of, with_longer_side
from bindweed_cli.imaging.photo_files import ANNOTATED

# BGR. None is green or brown, and the first two stay apart for colour-blind eyes.
_COLOURS = (
    (255, 210, 60),
    (40, 90, 255),
    (255, 120, 235),
    (60, 235, 255),
    (255, 255, 255),
    (255, 140, 130),
    (170, 190, 255),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MOST_TAGS = 40
_WASH = 0.65
PREVIEW = "preview.jpg"
SHEET_PICTURES = 12
_SHEET_COLUMNS, SHEET_CELL = 4, 400


def colour_of(class_id: int) -> tuple[int, int, int]:
    return _COLOURS[class_id % len(_COLOURS)]


def annotate(image: Image, boxes: Boxes, names: Names, *, scores: bool = True, legend: Ints | None = None) -> Image:
    """Return a copy with the boxes, and a legend of counts by class: their own, unless others are given."""
    picture = image.copy()
    width, height = size_of(picture)
    unit = max(1.0, max(width, height) / 640)
    corners = boxes.pixels(width, height).clip(0, [width - 1, height - 1] * 2).round().astype(np.int32)
    counts: Ints = np.bincount(boxes.classes)
    for class_id in np.flatnonzero(counts).tolist():
        outlines = corners[boxes.classes == class_id][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        cv2.polylines(picture, list(outlines), True, colour_of(class_id), round(1.6 * unit))
    if scores:
        for row in np.argsort(-boxes.scores)[:_MOST_TAGS][::-1]:
            left, top, right, _ = corners[row]
            tag = _tag(f"{names[boxes.classes[row]]} {boxes.scores[row]:.2f}", boxes.classes[row], unit)
            if tag.shape[1] > 1.5 * (right - left):  # a long tag would hide a small plant's neighbours
                tag = _tag(f"{boxes.scores[row]:.2f}", boxes.classes[row], unit)
            _stamp(picture, tag, left, top - len(tag))
    left, counts = 0, counts if legend is None else legend
    for class_id in np.flatnonzero(counts).tolist():
        tag = _tag(f"{names[class_id]}: {counts[class_id]}", class_id, unit)
        if left + tag.shape[1] <= width:
            _stamp(picture, tag, left, height)
        left += tag.shape[1]
    return picture


def tinted(image: Image, class_map: Image) -> Image:
    """Return a copy in which each leaf has a wash of its class's colour. The map may have any size."""
    kinds = cv2.resize(class_map, size_of(image), interpolation=cv2.INTER_NEAREST)
    picture = image.copy()
    for kind in range(1, int(kinds.max()) + 1):
        leaves = (kinds == kind).view(np.uint8)
        left, top, width, height = cv2.boundingRect(leaves)
        if width:
            window = np.s_[top : top + height, left : left + width]
            wash = np.column_stack([np.eye(3) * (1 - _WASH), np.multiply(colour_of(kind - 1), _WASH)])
            cv2.copyTo(cv2.transform(image[window], wash), leaves[window], picture[window])
    return picture


@lru_cache(1024)
def _tag(text: str, class_id: int, unit: float) -> Image:
    scale, thickness, margin = 0.4 * unit, max(1, round(0.8 * unit)), round(2 * unit)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, thickness)
    tag = np.full((height + descent + margin, width + 2 * margin, 3), colour_of(class_id), np.uint8)
    return cv2.putText(tag, text, (margin, height + margin // 2), _FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)


def _stamp(picture: Image, tag: Image, left: int, top: int) -> None:
    """Put a tag as near its place as the picture's edges allow. A tiny picture gets none."""
    height, width = tag.shape[:2]
    if 3 * height <= picture.shape[0] and width <= picture.shape[1]:
        left, top = min(max(left, 0), picture.shape[1] - width), min(max(top, 0), picture.shape[0] - height)
        picture[top : top + height, left : left + width] = tag


def encode_annotated(picture: Image) -> bytes:
    """Encode with a mark, by which training refuses the picture as a photo."""
    return encode_jpeg(picture, 88, ANNOTATED)


def thumbnail(image: Image, boxes: Boxes, names: Names) -> Image:
    return annotate(with_longer_side(image, SHEET_CELL), boxes, names, scores=False)


def sheet(thumbnails: Sequence[Image]) -> bytes:
    """Lay thumbnails out in a grid, as an annotated JPEG."""
    height, width = (max(one.shape[axis] for one in thumbnails) + 4 for axis in (0, 1))
    columns = min(_SHEET_COLUMNS, len(thumbnails))
    page = np.full((-(-len(thumbnails) // columns) * height, columns * width, 3), 255, np.uint8)
    for index, one in enumerate(thumbnails):
        top, left = index // columns * height + 2, index % columns * width + 2
        page[top : top + one.shape[0], left : left + one.shape[1]] = one
    return encode_annotated(page)
