"""What another camera, or another day's light, would make of the same ground."""

import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image, size_of

_LEVELS = np.linspace(0, 1, 256)
_DARKEST = 0.1  # a picture's mean level, below which it is dimmed no further
_GREY = np.full((3, 3), 1 / 3)
_TURN_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
_EXCESS_GREEN = np.array([-0.35, 1, -0.65])  # about 0 on grey and on brown soil


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def relit(image: Image, rng: Generator, strength: float = 1.0) -> Image:
    """Vary the exposure, the gamma and the white balance, a little."""
    gain, gamma = (log_uniform(rng, low, high) ** strength for low, high in ((0.6, 1.3), (0.75, 1.35)))
    return _toned(image, gamma, gain * np.exp(rng.normal(0, 0.04 * strength, 3)))


def through_another_camera(image: Image, rng: Generator) -> Image:
    """Vary all that tells one farm's photos from another's: colours, shade, sharpness, exposure and noise."""
    image = cv2.transform(image, _colours(rng))
    if rng.random() < 0.2:
        image = _shaded(image, rng)
    focus = rng.random()
    if focus < 0.35:
        amount = rng.uniform(0.4, 1.6)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), rng.uniform(0.8, 2)), -amount, 0)
    elif focus < 0.55:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.5, 1.6))
    if rng.random() < 0.15:
        image = _fringed(image, rng)
    image = _exposed(image, rng)
    if rng.random() < 0.3:
        image = _noisy(image, rng)
    if rng.random() < 0.15:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 90))]
        image = np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR))
    return image


def other_leaves(rng: Generator) -> Floats:
    """Return a matrix for BGR that makes leaves greyer, bluer, yellower or darker, and leaves soil as it is."""
    greyer, bluer, lighter = rng.uniform(-0.4, 0.6), rng.uniform(-0.8, 1), rng.uniform(-0.6, 0.25)
    shift = greyer * np.array([0.9, -0.4, 0.4]) + bluer * np.array([0.45, 0, -0.24]) + lighter
    return np.eye(3) + np.outer(shift, _EXCESS_GREEN)


def other_soil(rng: Generator) -> Floats:
    """Return an affine matrix for BGR that makes ground darker, duller or of another tint, before plants are pasted."""
    gains, contrast = log_uniform(rng, 0.3, 1.2) * np.exp(rng.normal(0, 0.05, 3)), rng.uniform(0.75, 1.2)
    return np.column_stack([np.diag(gains * contrast), gains * (1 - contrast) * (85, 100, 115)])


def stained(image: Image, rng: Generator) -> Image:
    """Tint the ground in soft patches, as moss, damp and a lens's shading do. Colour alone must not mean a leaf."""
    cells = int(log_uniform(rng, 2, 32))
    patches = cv2.resize(rng.normal(0.3 - cells / 25, 0.7, (cells, cells)), (64, 64), interpolation=cv2.INTER_CUBIC)
    share = cv2.resize(patches.clip(0, 1).astype(np.float32), size_of(image))
    tint = np.array([rng.uniform(0.45, 1), 1, rng.uniform(0.65, 1)]) * rng.uniform(0.6, 1.1)
    return cv2.blendLinear(cv2.transform(image, np.diag(tint)), image, share, 1 - share)


def _colours(rng: Generator) -> Floats:
    saturation, hue = log_uniform(rng, 0.6, 1.6), np.radians(rng.uniform(-10, 10))
    return _GREY + saturation * (np.cos(hue) * (np.eye(3) - _GREY) + np.sin(hue) * _TURN_ABOUT_GREY)


def _exposed(image: Image, rng: Generator) -> Image:
    gamma, contrast = log_uniform(rng, 0.65, 1.5), log_uniform(rng, 0.7, 1.6)
    middle = (np.mean(cv2.mean(image)[:3]) / 255) ** gamma
    gain = log_uniform(rng, 0.2, 0.7) if rng.random() < 0.3 else log_uniform(rng, 0.7, 1.45)
    gain = max(gain, _DARKEST / max(middle, _DARKEST))
    cast = np.exp(rng.normal(0, 0.14 if rng.random() < 0.3 else 0.05, 3))
    return _toned(image, gamma, contrast * gain * cast, middle * (1 / contrast - 1))


def _fringed(image: Image, rng: Generator) -> Image:
    """Shift the colour channels apart, as a cheap lens does. A white stone then has a green edge."""
    shifts = [np.column_stack([np.eye(2), rng.normal(0, 0.5, 2)]) for _ in range(3)]
    return cv2.merge(
        [
            cv2.warpAffine(channel, shift, size_of(image), borderMode=cv2.BORDER_REPLICATE)
            for channel, shift in zip(cv2.split(image), shifts, strict=True)
        ]
    )


def _noisy(image: Image, rng: Generator) -> Image:
    """Add a sensor's noise, in grains of up to three pixels. A bright picture can bear more of it."""
    grain, channels = log_uniform(rng, 1, 3), rng.choice((1, 3, 3))
    deviation = log_uniform(rng, 0.15, 1) * min(14, 2 + cv2.mean(image)[1] / 6)
    grains = rng.standard_normal((*(int(side / grain) for side in image.shape[:2]), channels), np.float32)
    noise = cv2.resize(grains * deviation, size_of(image))
    return cv2.add(image, noise if channels == 3 else cv2.merge([noise] * 3), dtype=cv2.CV_8U)


def _toned(image: Image, gamma: float, gains: Floats, lift: float = 0) -> Image:
    """Turn each level, from 0 to 1, into (level ** gamma + lift) * gain. A table per channel would be twice as slow."""
    return cv2.transform(cv2.LUT(image, gamma_table(gamma)), np.column_stack([np.diag(gains), 255 * lift * gains]))


def gamma_table(gamma: float) -> Image:
    return (255 * _LEVELS**gamma).round().astype(np.uint8)


def _shaded(image: Image, rng: Generator) -> Image:
    """Lay a hard-edged shadow over part of a picture. Only the sky lights it, so it is bluish."""
    inside = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(inside, [(rng.uniform(-0.4, 1.4, (4, 2)) * size_of(image)).astype(np.int32)], (1,))
    shade = cv2.transform(image, np.diag(rng.uniform(0.3, 0.65) * np.array([1.2, 1.05, 0.92])))
    return cv2.copyTo(shade, inside, image)
