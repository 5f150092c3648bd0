"""How far the ground moved between frames."""

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of

_SIDE = 256
_LEAST_PEAK = 0.08
_SPOTS = np.stack(np.meshgrid(*[np.linspace(0.15, 0.85, 6)] * 2), axis=-1).reshape(-1, 2)


class GroundMotion:
    def __init__(self) -> None:
        self._previous: Image | None = None
        self._shift: Floats = np.zeros(2)

    def shift(self, image: Image) -> Floats:
        """Return the movement since the last frame, in fractions of it. A blank or blurred one keeps the last."""
        width, height = (cv2.getOptimalDFTSize(max(16, side) // 2) * 2 for side in shrunk(size_of(image), _SIDE))
        small = resize(image, (width, height))
        grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY) if small.ndim == 3 else small.copy()
        previous, self._previous = self._previous, grey
        if previous is not None and previous.shape == grey.shape and (moved := _movement(previous, grey)) is not None:
            self._shift = moved / (width, height)
        return self._shift


def _movement(before: Image, after: Image) -> Floats | None:
    """Phase correlation finds large steps, but rounds towards whole pixels; optical flow then refines it."""
    window = cv2.createHanningWindow(size_of(after), cv2.CV_32F)
    first, second = ((one.astype(np.float32) - np.float32(one.mean())) * window for one in (before, after))
    rough, peak = cv2.phaseCorrelate(first, second)
    if not (peak > _LEAST_PEAK and first.any() and second.any()):
        return None
    spots = (_SPOTS * size_of(after)).astype(np.float32)
    guess = (spots + rough).astype(np.float32)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, spots, guess, maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return np.median((ends - spots)[found.ravel() > 0], axis=0) if found.any() else np.array(rough)
