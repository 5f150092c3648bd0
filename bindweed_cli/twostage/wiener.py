"""The adaptive Wiener filter."""

from typing import Any

import cv2
import numpy as np

from bindweed_cli.imaging.images import Image


def wiener(image: Image, window: int = 3, noise: float | None = None) -> Image:
    """Smooth each channel of a byte image where it varies no more than noise does, and keep its edges.

    `noise` is a variance. It defaults to each channel's mean local variance. The border is mirrored.
    """
    if window == 1:
        return image
    mean = cv2.boxFilter(image, cv2.CV_32F, (window, window))
    variance = cv2.sqrBoxFilter(image, cv2.CV_32F, (window, window))
    cv2.subtract(variance, cv2.multiply(mean, mean), variance)
    # A floor under the noise keeps flat regions from dividing by zero.
    level: Any = tuple(np.maximum(cv2.mean(variance) if noise is None else (noise,) * 4, 1e-9))
    smoothing = cv2.divide(level, cv2.max(variance, level, variance), variance)
    correction = cv2.multiply(cv2.subtract(mean, image, mean, dtype=cv2.CV_32F), smoothing, mean)
    return cv2.add(image, correction, dtype=cv2.CV_8U)
