"""Telling vegetation from soil by its excess green."""

import cv2
import numpy as np

from bindweed_cli.images import Image

Mask = Image
"""(height, width) bytes: 255 on the plant, 0 off it."""

_DARKEST = 45  # below this R + G + B, the ratios are sensor noise
_LEAST_CONTRAST = 0.06
_SURELY_GREEN = 0.2


def excess_green(bgr: Image) -> Image:
    """Return 2g - r - b per pixel, on channels normalised to sum to 1."""
    blue, green, red = cv2.split(bgr.astype(np.float32))
    total = blue + green + red
    result: Image = (3 * green - total) / np.maximum(total, 1)
    return result


def _greenness(bgr: Image) -> Image:
    smooth = cv2.GaussianBlur(bgr, (3, 3), 0.7)
    result: Image = excess_green(smooth) * (smooth.sum(axis=2, dtype=np.uint16) > _DARKEST)
    return result


def otsu_mask(bgr: Image) -> Mask | None:
    """Split a plant from its soil by Otsu's threshold on excess green.

    Otsu splits anything, so bare soil and red leaves are caught afterwards, and give None.
    """
    greenness = _greenness(bgr)
    # Saturated green would pull the threshold up into the paler leaves.
    levels = ((greenness.clip(-0.1, 0.5) + 0.1) * (255 / 0.6)).astype(np.uint8)
    mask = cv2.threshold(levels, 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]
    if not mask.any() or mask.all():
        return None
    blue, green, red, _ = cv2.mean(bgr, mask)
    contrast = greenness[mask > 0].mean() - greenness[mask == 0].mean()
    if contrast < _LEAST_CONTRAST or green < 1.02 * red or green < 1.05 * blue:
        return None
    return _tidied(mask)


def _tidied(mask: Mask) -> Mask:
    """Drop specks, and fill the pinholes that glints leave in a leaf."""
    largest = _part_areas(mask)[1][1:].max()
    for wanted, least in ((255, max(3, largest // 40)), (0, largest // 150)):
        parts, areas = _part_areas((mask == wanted).astype(np.uint8))
        mask = np.where((areas < least)[parts] & (parts > 0), np.uint8(255 - wanted), mask)
    return mask


def _part_areas(mask: Mask) -> tuple[Image, Image]:
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(mask)
    return parts, statistics[:, cv2.CC_STAT_AREA]


def clear_vegetation(bgr: Image) -> Mask:
    """Mark what is green beyond doubt, anywhere in a photo."""
    green = (_greenness(bgr) > _SURELY_GREEN) & (bgr[..., 1] > bgr[..., 2])
    return cv2.morphologyEx(green.astype(np.uint8) * 255, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
