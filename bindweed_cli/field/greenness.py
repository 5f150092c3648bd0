"""What a survey can tell from a window's colours alone, to check the model against."""

import cv2
import numpy as np

from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import Mask, excess_green

_PALEST, _SUREST = 0.1, 0.2  # in excess green
_BLACK, _NOISY, _BLUEST = 12, 45, 1.15  # a channel; the three together; blue over green


def greener_than_soil(bgr: Image, colours: Image) -> Mask:
    """Mark what is green beyond doubt, given (n, 3) colours sampled from the ground.

    Mosaics from high up are pale, but their soil is even, so a paler green stands out from it.
    """
    low, usual = np.quantile(excess_green(colours[None]), (0.1, 0.5))
    least = np.clip(usual + 8 * (usual - low), _PALEST, _SUREST)
    # Each condition is linear in the channels, which saves dividing by their sum.
    conditions = np.array([(-1 - least, 2 - least, -1 - least, 0), (0, 1, -1, 0), (1, 1, 1, -_NOISY)])
    green = cv2.inRange(cv2.transform(cv2.GaussianBlur(bgr, (3, 3), 0.7), conditions), (1, 1, 1), (255, 255, 255))
    return cv2.morphologyEx(green, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))


def may_be_soil(colours: Image) -> bool:
    """Where nothing is green, tell bare ground from a picture that is black, colourless or in false colour."""
    if (colours == colours[:, :1]).all() or colours.max() < _BLACK:
        return False
    blue, green, _ = colours.mean(axis=0)
    return blue < _BLUEST * green
