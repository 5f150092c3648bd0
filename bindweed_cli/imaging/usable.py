"""The one judgement of whether a photo, frame or window shows usable ground.

Ground has texture at every scale, and more than one hue. Noise has texture only at the finest scales, and a covered
lens or the sky only at the coarsest. Each picture is sampled on the same grid, so its size does not matter.
The limits lie between what real photos and generated blind pictures gave: see tests/imaging/test_usable.py.
"""

import cv2
import numpy as np

from bindweed_cli.core.boxes import Flags
from bindweed_cli.imaging.images import Image, size_of

NO_COLOUR = "has no colour"
_GRID = 128  # samples along each side
_LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32) / 20**0.5  # white noise keeps its deviation
_DARKEST, _BRIGHTEST = 15, 235  # mean grey levels
_CELL, _DARKEST_PATCH, _BRIGHTEST_PATCH = 8, 20, 245  # pixels, and grey levels


def why_unusable(image: Image, *, needs_colour: bool = True) -> str | None:
    """Return None for a picture of ground. Otherwise, return words that follow its name, such as "is too dark"."""
    sample = cv2.resize(image, (_GRID, _GRID))
    sample = cv2.cvtColor(sample, cv2.COLOR_GRAY2BGR) if sample.ndim == 2 else sample
    greys = [cv2.cvtColor(sample, cv2.COLOR_BGR2GRAY).astype(np.float32)]
    for _ in range(3):
        greys.append(_halved(greys[-1]))
    level = cv2.mean(greys[-1])[0]
    if not _DARKEST < level < _BRIGHTEST:
        return "is too dark" if level < 128 else "is overexposed"
    finest, fine, medium, coarse = map(_contrast, greys)
    colours = _halved(_halved(_halved(sample))).reshape(-1, 3).astype(np.float32)
    if level > 70 and fine < 0.025 * level and _is_sky_coloured(colours):
        return "shows only sky or glare"
    # White noise halves from each scale to the next. What a camera has smoothed or striped is even along its rows.
    along_rows = cv2.meanStdDev(greys[-1] - cv2.reduce(greys[-1], 1, cv2.REDUCE_AVG))[1].item()
    is_noise = medium + 2 * coarse < 0.62 * finest or along_rows < min(5, 0.72 * medium, 0.5 * fine)
    # Blur has faint shapes, and little at finer scales but white noise and an echo of those shapes.
    texture = max(0.0, medium**2 - finest**2 / 16, 0.6 * (fine**2 - finest**2 / 4)) ** 0.5 - 0.38 * coarse
    if is_noise or (coarse < 8 and (texture < max(0.28, 0.004 * level) or coarse > 4.5 * fine)):
        return "shows only noise or blur, as through a covered lens"
    return NO_COLOUR if needs_colour and _is_monochrome(colours) else None


def why_partly_unusable(image: Image, *, needs_colour: bool = True) -> str | None:
    """Judge each half of a picture too, since a whole one passes if a third of it is ground."""
    halves = (half for axis in (0, 1) for half in np.array_split(image, 2, axis))
    in_part = (f"{why}, on one side" for half in halves if (why := why_unusable(half, needs_colour=False)))
    return why_unusable(image, needs_colour=needs_colour) or next(in_part, None)


def blind_patches(image: Image) -> Flags:
    """Mark what is dark or overexposed over 4 by 4 cells, and a cell around it. Less is a leaf's shadow or a glint."""
    width, height = (max(1, side // _CELL) for side in size_of(image))
    levels = _halved(cv2.cvtColor(cv2.resize(image, (2 * width, 2 * height)), cv2.COLOR_BGR2GRAY))
    is_blind = (levels <= _DARKEST_PATCH) | (levels >= _BRIGHTEST_PATCH)
    patches = cv2.dilate(cv2.erode(is_blind.view(np.uint8), np.ones((4, 4))), np.ones((7, 7)))
    return cv2.resize(patches, size_of(image)) > 0 if patches.any() else np.zeros(image.shape[:2], bool)


def _halved(image: Image) -> Image:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _contrast(grey: Image) -> float:
    """Return the contrast between neighbouring pixels that 6 of the picture's 16 parts reach.

    So a time stamp on a black frame is not texture, and a mosaic's empty corners do not hide it.
    """
    parts = cv2.resize(np.abs(cv2.filter2D(grey, -1, _LAPLACIAN)), (4, 4), interpolation=cv2.INTER_AREA)
    return sorted(parts.ravel().tolist())[-6]


def _is_sky_coloured(colours: Image) -> bool:
    """Tell whether nearly all of (n, 3) colours lie between blue and white."""
    blue, green, red = colours.T
    return bool(np.mean((blue > green - 2) & (green - red > (blue - red) / 4 - 2)) > 0.9)


def _is_monochrome(colours: Image) -> bool:
    """Tell whether (n, 3) colours lie on one line, as the shades of a grey or tinted picture do."""
    mean, _, variances = cv2.PCACompute2(colours, np.empty(0))
    (blue, green, red), (along, across, _) = mean[0].tolist(), (np.abs(variances[:, 0]) ** 0.5).tolist()
    is_soil = along < 32 and blue < 0.95 * green and 0.6 * red < green < 0.885 * red  # even, brown soil has one hue too
    return across < 0.5 + 0.035 * min(along, 30) and not is_soil
