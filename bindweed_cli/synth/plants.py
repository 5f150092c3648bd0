"""Plants cut out of labelled photos."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bindweed_cli.datasets.dataset import UNKNOWN, Annotations
from bindweed_cli.datasets.outlines import drawn
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.vegetation import Mask, box_mask, pixel_boxes

NOT_GREEN = "no green plant in the box"
_MOST_SHARED = 0.1  # of a plant's pixels, inside other labels' boxes
_MOST_GREEN_AROUND = 0.2


@dataclass(frozen=True)
class CutOut:
    """One label's pixels. Both arrays cover its box."""

    pixels: Image
    mask: Mask
    corner: tuple[int, int]  # of that box, in the photo
    class_id: int
    photo: int
    label_margin: float  # how far the label lies outside the plant, per side, in pixels
    soil_brightness: float
    rejection: str | None  # why it must not be pasted elsewhere

    @cached_property
    def side(self) -> int:
        return int(max(self.mask.shape))

    @cached_property
    def colour(self) -> tuple[float, ...]:
        return tuple(cv2.mean(self.pixels, self.mask)[:3])


def cut_plants(image: Image, labels: Annotations, photo: int, known: Image | None = None) -> list[CutOut]:
    """Return a plant for every label. One that cannot be told from the soil has its whole box as mask.

    `known` is the photo's own mask of classes, if it has one.
    """
    boxes = pixel_boxes(labels, image)
    cover = np.zeros(image.shape[:2], np.uint16)
    for left, top, right, bottom in boxes:
        cover[top:bottom, left:right] += 1
    plants = []
    for row, (left, top, right, bottom) in enumerate(boxes):
        box, class_id = np.s_[top:bottom, left:right], int(labels.classes[row])
        pixels = image[box].copy()
        mask: Mask | None
        green_around, shared = 0.0, cover[box] > 1
        if labels.outlines[row]:
            mask, shared = drawn(labels.outlines[row], size_of(image))[box] * np.uint8(255), np.zeros_like(shared)
        elif known is not None and UNKNOWN not in known[box]:
            mask = (known[box] == class_id + 1) * np.uint8(255)
        else:
            mask, green_around = box_mask(image, boxes[row])
        rejection = None
        if mask is None or labels.crowd[row] or cv2.countNonZero(mask) < max(8, 0.02 * mask.size):
            mask, rejection = np.full(pixels.shape[:2], 255, np.uint8), NOT_GREEN
        elif _is_cut_off(mask, boxes[row], image):
            rejection = "cut by the photo's edge"
        elif cv2.mean(shared.view(np.uint8), mask)[0] > _MOST_SHARED or green_around > _MOST_GREEN_AROUND:
            rejection = "entangled with a neighbour"
        width, height = cv2.boundingRect(mask)[2:]
        label_margin = (right - left - width + bottom - top - height) / 4
        soil = float(np.mean(cv2.mean(pixels, 255 - mask)[:3]))
        plants.append(CutOut(pixels, mask, (left, top), class_id, photo, label_margin, soil, rejection))
    return plants


def _is_cut_off(mask: Mask, box: list[int], image: Image) -> bool:
    """Tell whether more than a leaf's tip touches the photo's edge."""
    (left, top, right, bottom), (width, height) = box, size_of(image)
    sides = ((left, mask[:, :2].T), (top, mask[:2]), (width - right, mask[:, -2:].T), (height - bottom, mask[-2:]))
    # A portrait of one plant is cropped closely, and loses little but tips.
    most = 0.3 if mask.size > 0.6 * width * height else 0.12
    return any(gap <= 2 and np.count_nonzero(side.any(axis=0)) > most * side.shape[1] for gap, side in sides)
