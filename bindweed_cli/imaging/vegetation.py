"""Telling vegetation from soil by its excess green."""

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.imaging.images import Image, size_of

Mask = Image
"""(height, width) bytes: 255 on the plant, 0 off it."""

_DARKEST = 45  # below this R + G + B, the ratios are sensor noise
_LEAST_CONTRAST = 0.06
_PALEST_GREEN, _SURELY_GREEN = 0.1, 0.2
_SAMPLES_ACROSS = 64


def excess_green(bgr: Image) -> Image:
    """Return 2g - r - b per pixel, on channels normalised to sum to 1. Near black it is 0."""
    blue, green, red = cv2.split(bgr)
    total = cv2.add(cv2.add(blue, red, dtype=cv2.CV_16U), green, dtype=cv2.CV_16U)
    share = cv2.divide(green, cv2.max(total, (1,) * 4), scale=3, dtype=cv2.CV_32F)
    share -= 1
    share *= total > _DARKEST
    return share


def _smoothed(bgr: Image) -> Image:
    return cv2.GaussianBlur(bgr, (3, 3), 0.7)


def otsu_mask(bgr: Image) -> Mask | None:
    """Split a plant from its soil by Otsu's threshold on excess green.

    Otsu splits anything, so bare soil and red leaves are caught afterwards, and give None.
    """
    greenness = excess_green(_smoothed(bgr))
    # Saturated green would pull the threshold up into the paler leaves.
    levels = cv2.convertScaleAbs(np.maximum(greenness, -0.1), alpha=255 / 0.6, beta=255 / 6)
    mask = cv2.threshold(levels, 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]
    if cv2.countNonZero(mask) in (0, mask.size):
        return None
    blue, green, red, _ = cv2.mean(bgr, mask)
    contrast = cv2.mean(greenness, mask)[0] - cv2.mean(greenness, cv2.bitwise_not(mask))[0]
    if contrast < _LEAST_CONTRAST or green < 1.02 * red or green < 1.05 * blue:
        return None
    return _tidied(_grown(bgr, _tidied(mask)))


def _grown(bgr: Image, seed: Mask) -> Mask:
    """Redraw a mask by hysteresis on CIELAB's a*, which keeps stalks and pale leaves, and leaves out dark shade."""
    redness = cv2.GaussianBlur(cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab)[..., 1].astype(np.float32), (3, 3), 0.6)
    soil = redness[cv2.dilate(seed, np.ones((5, 5), np.uint8)) == 0]
    if len(soil) < 10:
        return seed
    level = np.median(soil)
    contrast, deviation = level - cv2.mean(redness, seed)[0], 1.48 * np.median(np.abs(soil - level))
    weak = redness < level - np.clip(2.5 * deviation, 0.3 * contrast, 0.6 * contrast)
    strong = (seed > 0) & (redness < level - 0.7 * contrast)
    if contrast <= 2 or not strong.any():
        return seed
    parts = cv2.connectedComponents(weak.view(np.uint8))[1]
    return np.isin(parts, np.unique(parts[strong])) * np.uint8(255)


def _tidied(mask: Mask) -> Mask:
    """Drop specks, and fill the pinholes that glints leave in a leaf."""
    parts, areas = _parts(mask)
    largest = areas[1:].max()
    is_plant = areas >= max(3, largest // 40)
    is_plant[0] = False
    holes, areas = _parts((~is_plant).view(np.uint8).take(parts))
    is_plant = areas < largest // 150
    is_plant[0] = True
    return (is_plant * np.uint8(255)).take(holes)


def _parts(mask: Mask) -> tuple[Image, Image]:
    count, parts = cv2.connectedComponents(mask)
    return parts, np.bincount(np.asarray(parts, np.int32).ravel(), minlength=count)


def clear_vegetation(bgr: Image, ground: Image | None = None) -> Mask:
    """Mark what is green beyond doubt. `ground` is (n, 3) colours that sample the picture, if parts of it are blank.

    Mosaics from high up are pale, but their soil is even, so a paler green stands out from it.
    """
    step = max(1, max(size_of(bgr)) // _SAMPLES_ACROSS)
    sample = np.sort(excess_green(bgr[::step, ::step] if ground is None else ground[None]), axis=None)
    low, usual = sample[len(sample) // 10], sample[len(sample) // 2]
    least = np.clip(usual + 8 * (usual - low), _PALEST_GREEN, _SURELY_GREEN)
    # Excess green > least, green > red, and not near black. Each is linear in the channels, which saves a division.
    conditions = np.array([(-1 - least, 2 - least, -1 - least, 0), (0, 1, -1, 0), (1, 1, 1, -_DARKEST)])
    green = cv2.inRange(cv2.transform(_smoothed(bgr), conditions), (1, 1, 1), (255, 255, 255))
    return cv2.morphologyEx(green, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))


def pixel_boxes(boxes: Boxes, image: Image) -> list[list[int]]:
    size = np.array(size_of(image))
    corners = boxes.pixels(*size).round().astype(np.int64)
    starts = corners[:, :2].clip(0, size - 1)
    return np.hstack([starts, corners[:, 2:].clip(starts + 1, size)]).tolist()


def box_mask(image: Image, box: list[int]) -> tuple[Mask | None, float]:
    """Return the plant in a box, and the share of the ground around the box that is green too."""
    left, top, right, bottom = box
    margin = 3 + max(right - left, bottom - top) // 10  # Otsu needs some soil to compare with
    x, y = max(0, left - margin), max(0, top - margin)
    if (wider := otsu_mask(image[y : bottom + margin, x : right + margin])) is None:
        return None, 0
    mask = np.ascontiguousarray(wider[top - y : bottom - y, left - x : right - x])
    return mask, (cv2.countNonZero(wider) - cv2.countNonZero(mask)) / max(1, wider.size - mask.size)


def boxed(boxes: Boxes, image: Image) -> Mask:
    """Mark all that lies inside any box."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for left, top, right, bottom in pixel_boxes(boxes, image):
        mask[top:bottom, left:right] = 255
    return mask
