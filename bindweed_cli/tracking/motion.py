"""How far the ground moved between frames, and whether that is known at all. Lengths are fractions of the picture."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of

MAX_BLIND, MAX_BLIND_S = 0.5, 1.0  # how far, and how long, the ground may go unmeasured before it is lost
ADVICE = "The camera must look straight down, see sharply, and move less than a third of its picture per frame."

_SIDE = 256
_MIN_OVERLAP = 0.25
_CLEAR_TREND = 0.9  # of the variance
_STALE_S = 0.11  # so long a step says little about the speed after it
_POINTS = np.stack(np.meshgrid(*[np.linspace(0.15, 0.85, 6)] * 2), axis=-1).reshape(-1, 2)
_PATCH = np.stack(np.meshgrid(*[np.arange(-8, 9, 2, dtype=np.float32)] * 2), axis=-1).reshape(-1, 2)
_MIN_CORRELATION = 0.5
_MAX_GROWTH = 0.6  # per picture travelled: a camera tilted by about 20 degrees
_BOUNCE = 0.15  # growth that a change of height explains


class _Match(NamedTuple):
    shift: Floats
    growth: float  # how much larger the ground appears


class GroundMotion:
    """Matches each frame with the last one that matched. In between, it assumes the last velocity."""

    def __init__(self) -> None:
        self.is_measured = self.is_lost = False
        self.velocity: Floats = np.zeros(2)  # per second
        self._reference: Image | None = None
        self._reference_s: float | None = None
        self._assumed: Floats = np.zeros(2)
        self._steps: deque[Floats] = deque(maxlen=5)  # right, down and seconds
        self._growth = self._travel = 0.0  # over the last few pictures

    def shift(self, image: Image | None, time_s: float, expected: Floats | None = None) -> Floats:
        """Return the movement since the last frame. Pass None for a frame that is not usable.

        `expected` is that movement by another sensor. With it, each frame is matched with the one before.
        """
        grey, self.is_measured = None if image is None else _small_grey(image), False
        if self._reference_s is None:
            self._reference_s = time_s
        seconds = time_s - self._reference_s
        guess = self.velocity * seconds if expected is None else expected
        match = None if grey is None or self._reference is None else _match(self._reference, grey, guess)
        if match and seconds > 0 and self._looks_down(match):
            self.is_measured = True
            if seconds > _STALE_S or any(step[2] > _STALE_S for step in self._steps):
                self._steps.clear()
            self._steps.append(np.append(match.shift, seconds))
            self.velocity = _steady_velocity(np.array(self._steps)[-4:])
        moved = match.shift if match and self.is_measured else guess
        shift, self._assumed = moved - self._assumed, moved
        self.is_lost = not self.is_measured and bool(np.abs(moved).max() > MAX_BLIND or seconds > MAX_BLIND_S)
        is_first = self._reference is None and grey is not None
        if self.is_measured or self.is_lost or is_first or expected is not None:
            self._reference, self._reference_s, self._assumed = grey, time_s, np.zeros(2)
        return shift

    def velocity_in(self, seconds: float) -> Floats:
        """Return the velocity a little after the last measured frame, if it is changing beyond doubt."""
        steps = np.array(self._steps).reshape(-1, 3)
        if len(steps) != self._steps.maxlen:
            return self.velocity
        velocities = steps[:, :2] / steps[:, 2:]
        middles = steps[:, 2].cumsum() - steps[:, 2] / 2
        times, changes = middles - middles.mean(), velocities - velocities.mean(axis=0)
        acceleration = times @ changes / (times @ times)
        if np.sum(np.outer(times, acceleration) ** 2) < _CLEAR_TREND * np.sum(changes**2):
            return self.velocity
        return velocities.mean(axis=0) + acceleration * (steps[:, 2].sum() + seconds - middles.mean())

    def _looks_down(self, match: _Match) -> bool:
        """Ground ahead of a camera keeps growing as it nears. Ground beneath one only passes."""
        step = float(np.abs(match.shift).max())
        fading = max(0.0, 1 - step / 2)
        self._growth, self._travel = fading * self._growth + match.growth, fading * self._travel + step
        return abs(self._growth) < _BOUNCE + _MAX_GROWTH * self._travel


def _steady_velocity(steps: Floats) -> Floats:
    """Average away jitter, but not a start or a stop. One odd step, as from a repeated frame, changes nothing."""
    velocities = steps[:, :2] / steps[:, 2:]
    speeds = np.abs(velocities).max(axis=1)
    typical = sorted(speeds[-3:])[(len(speeds[-3:]) - 1) // 2]
    agreeing = np.abs(speeds - typical) <= 0.25 * typical
    newest = velocities[agreeing][-1]
    total = steps[agreeing & (velocities @ newest >= 0)].sum(axis=0)
    return total[:2] / total[2]


def _small_grey(image: Image) -> Image:
    """Return the picture at an even exposure."""
    width, height = (cv2.getOptimalDFTSize(max(16, side) // 2) * 2 for side in shrunk(size_of(image), _SIDE))
    small = resize(image, (width, height))
    grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY) if small.shape[2:] > (1,) else small
    # Cells of several pixels, so that a dark sensor's noise averages out.
    cells = cv2.resize(grey, (width // 4, height // 4), interpolation=cv2.INTER_AREA)
    mean, contrast = (float(one[0, 0]) for one in cv2.meanStdDev(cells))
    gain = 30 / max(contrast, 1)
    return cv2.addWeighted(grey, gain, grey, 0, 128 - gain * mean)


def _match(before: Image, after: Image, guess: Floats) -> _Match | None:
    """Take the first proposed shift that optical flow confirms."""
    if before.shape != after.shape:
        return None
    matches = (_confirmed(before, after, rough) for rough in _proposals(before, after, guess))
    return next(filter(None, matches), None)


def _proposals(before: Image, after: Image, guess: Floats) -> Iterator[Floats]:
    """Yield shifts in pixels, the cheapest first."""
    yield 2 * _phase_correlation(*(cv2.resize(one, None, fx=0.5, fy=0.5) for one in (before, after)))
    if np.abs(guess).max() < 1 - _MIN_OVERLAP:
        offset = (guess * size_of(after)).round().astype(int)
        yield offset + _phase_correlation(_overlap(before, -offset), _overlap(after, offset))
        yield offset  # the machine's own shadow can hold the correlation at no shift


def _overlap(image: Image, offset: Floats) -> Image:
    (left, top), (right, bottom) = np.maximum(offset, 0), np.minimum(offset, 0) + size_of(image)
    return image[top:bottom, left:right]


def _phase_correlation(before: Image, after: Image) -> Floats:
    first, second = (one.astype(np.float32) - 128 for one in (before, after))
    return np.array(cv2.phaseCorrelate(first, second, cv2.createHanningWindow(size_of(after), cv2.CV_32F))[0])


def _confirmed(before: Image, after: Image, rough: Floats) -> _Match | None:
    """Follow points across the overlap, most of which must move as one flat ground would."""
    size = np.array(size_of(after))
    if not np.all(np.abs(rough) < (1 - _MIN_OVERLAP) * size):
        return None
    points = (np.maximum(-rough, 0) + _POINTS * (size - np.abs(rough))).astype(np.float32)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, (points + rough).astype(np.float32), maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    kept = found.ravel() > 0
    if kept.sum() < len(points) / 2:
        return None
    points, ends = points[kept], ends[kept]
    tolerance = 1 + 0.02 * float(np.abs(rough).max())
    affine, agrees = cv2.estimateAffine2D(points, ends, ransacReprojThreshold=tolerance, maxIters=100)
    if affine is None or agrees.sum() < len(_POINTS) / 2:
        return None
    points, ends = points[agrees.ravel() > 0], ends[agrees.ravel() > 0]
    # On unrelated ground, points just stay near the guess.
    if _patch_correlation(before, points, after, np.asarray(ends, np.float32)) < _MIN_CORRELATION:
        return None
    return _Match(np.median(ends - points, axis=0) / size, float(affine[0, 0] + affine[1, 1]) / 2 - 1)


def _patch_correlation(before: Image, points: Floats, after: Image, ends: Floats) -> float:
    """Return the median correlation of the patches around each point and its end."""
    first, second = _patches(before, points), _patches(after, ends)
    spread = np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1))
    return float(np.median((first * second).sum(axis=1) / (spread + 1)))


def _patches(image: Image, centres: Floats) -> Floats:
    patches = cv2.remap(image, centres[:, None] + _PATCH, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return patches - patches.mean(axis=1, keepdims=True)
