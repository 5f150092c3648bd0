"""Laying one picture on another by ORB features."""

from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image

LEAST_INLIERS = 14
_MATCHING_BITS = 60  # how many of a descriptor's 256 may differ
_SMALLEST_SIDE = 40  # ORB finds nothing this near to the edges


class Features(NamedTuple):
    points: Floats  # (count, 2): x and y in pixels, or in any unit that the caller converts them to
    descriptors: Image  # (count, 32) bytes


class Registration(NamedTuple):
    matrix: Floats  # 2 by 3, from the first picture's points to the second's
    inliers: Floats  # the first picture's points that agree with it


def find_features(image: Image, count: int) -> Features:
    """Return up to `count` features of a BGR picture."""
    orb = cv2.ORB.create(count, nlevels=3, edgeThreshold=19, fastThreshold=7)
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    keypoints, descriptors = orb.detectAndCompute(grey, None) if min(grey.shape) > _SMALLEST_SIDE else ((), None)
    if descriptors is None:
        return Features(np.zeros((0, 2)), np.zeros((0, 32), np.uint8))
    return Features(np.reshape(cv2.KeyPoint.convert(keypoints), (-1, 2))[:count], descriptors[:count])


def register(first: Features, second: Features, tolerance: float, *, affine: bool = False) -> Registration | None:
    """Return the shift, turn and zoom that enough matched features agree on, to within `tolerance`.

    With `affine`, the picture may also be sheared and stretched.
    """
    if min(len(first.points), len(second.points)) < LEAST_INLIERS:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    rows = np.array([(one.queryIdx, one.trainIdx) for one in matches if one.distance <= _MATCHING_BITS])
    if len(rows) < LEAST_INLIERS:
        return None
    start, end = first.points[rows[:, 0]], second.points[rows[:, 1]]
    if affine:
        matrix, agrees = cv2.estimateAffine2D(start, end, ransacReprojThreshold=tolerance)
    else:
        matrix, agrees = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=tolerance, maxIters=200)
    if matrix is None or agrees.sum() < LEAST_INLIERS:
        return None
    return Registration(np.asarray(matrix, np.float64), start[agrees.ravel() > 0])
