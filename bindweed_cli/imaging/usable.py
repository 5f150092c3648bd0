"""The one judgement of whether a photo, frame or window shows usable ground.

Ground has texture at every scale, and more than one hue. Noise has texture only at the finest scale, and a covered
lens or the sky only at the coarsest. Each picture is sampled on the same grid, so its size does not matter.
"""

import cv2
import numpy as np

from bindweed_cli.imaging.images import Image

_GRID = 128  # samples along each side
_LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32) / 20**0.5  # white noise keeps its deviation
_DARKEST, _BRIGHTEST = 8, 245  # mean grey levels


def why_unusable(image: Image, *, needs_colour: bool = True) -> str | None:
    """Return None for a picture of ground. Otherwise, return words that follow its name, such as "is too dark"."""
    sample = cv2.resize(image, (_GRID, _GRID))
    if sample.ndim == 2:
        sample = cv2.cvtColor(sample, cv2.COLOR_GRAY2BGR)
    grey = cv2.cvtColor(sample, cv2.COLOR_BGR2GRAY).astype(np.float32)
    level = cv2.mean(grey)[0]
    if level < _DARKEST:
        return "is too dark"
    if level > _BRIGHTEST:
        return "is overexposed"
    finest, fine, medium, coarse = _texture(grey)
    colours = _halved(_halved(_halved(sample))).reshape(-1, 3).astype(np.float32)
    if level > 110 and fine < 0.025 * level and _is_sky_coloured(colours):
        return "shows only sky or glare"
    # Noise halves from each scale to the next. What is left over is the scene's own texture.
    scene = max(0.0, medium**2 - (finest / 4) ** 2) ** 0.5
    is_noise = scene < max(0.65, 0.007 * level) or medium < 0.29 * finest
    if is_noise or coarse > min(2.5 * scene, 4.5 * fine):
        return "shows only noise or blur, as through a covered lens"
    if needs_colour and _is_monochrome(colours):
        return "has no colour"
    return None


def _halved(image: Image) -> Image:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _texture(grey: Image) -> list[float]:
    """Return the contrast at four scales, finest first, that 6 of the picture's 16 parts reach.

    So a time stamp on a black frame is not texture, and a mosaic's empty corners do not hide it.
    """
    contrasts = []
    for _ in range(4):
        parts = cv2.resize(np.abs(cv2.filter2D(grey, -1, _LAPLACIAN)), (4, 4), interpolation=cv2.INTER_AREA)
        contrasts.append(sorted(parts.ravel().tolist())[-6])
        grey = _halved(grey)
    return contrasts


def _is_sky_coloured(colours: Image) -> bool:
    """Tell whether nearly all of (n, 3) colours lie between blue and white."""
    blue, green, red = colours.T
    return np.count_nonzero((blue > green - 2) & (green - red > (blue - red) / 4 - 2)) > 0.9 * len(colours)


def _is_monochrome(colours: Image) -> bool:
    """Tell whether (n, 3) colours lie on one line, as the shades of a grey or tinted picture do."""
    _, across, along = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(colours.T))))
    blue, green, red = colours.mean(axis=0)
    # Even, brown soil may have a single hue too.
    is_soil = along < 22 and blue < 0.95 * green and 0.6 * red < green < 0.93 * red
    return bool(across < 0.5 + 0.035 * min(along, 30)) and not is_soil
