"""Photos for the page, upright and in bounded memory, and the plant under a click."""

import os
import threading
from functools import lru_cache

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image, encode_jpeg, resize, shrunk, size_of
from bindweed_cli.imaging.photo_files import check_not_annotated
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.imaging.vegetation import boxed, clear_vegetation
from bindweed_cli.labelling.labels import Box, box_labels
from bindweed_cli.labelling.project import Project

_SMALL_SIDE, _KEPT_JPEGS = 480, 24
_CLICK_SIDE, _CLICK_REACH, _SLACK = 1024, 3, 0.004
_LEAST_BRIGHTNESS, _MOST_GAIN = 80, 4


def read_ground(
    path: str, side: int, detector: Detector | None, *, needs_colour: bool = False
) -> tuple[Picture, Image]:
    """Return a photo as the detector needs it and reduced to this longer side, or say why it cannot be labelled."""
    picture = Picture.read(
        path, lambda size: max(shrunk(size, side), detector.needed_size(size) if detector else (0, 0))
    )
    check_not_annotated(path, picture.header)
    if why := why_unusable(picture.pixels, needs_colour=needs_colour):
        raise BindweedError(f"{path} {why}.")
    return picture, resize(picture.pixels, shrunk(picture.size, side))


class Pictures:
    def __init__(self, project: Project) -> None:
        self._project, self._decoding = project, threading.Semaphore(2)
        self._jpegs = lru_cache(_KEPT_JPEGS)(self._encode)
        self.left_out: dict[int, str] = {}  # why photos could not be labelled, when they were last read
        self._left_out_at: dict[int, float] = {}

    def read(
        self, number: int, side: int = _SMALL_SIDE, detector: Detector | None = None
    ) -> tuple[Picture, Image] | None:
        """Return None for a photo that cannot be labelled, and note why."""
        try:
            with self._decoding:
                read = read_ground(self._project.path(number), side, detector)
        except BindweedError as error:
            self.left_out[number], self._left_out_at[number] = str(error), self._changed_at(number)
            return None
        self.left_out.pop(number, None)
        return read

    def pixels(self, number: int, side: int = _SMALL_SIDE) -> Image:
        if read := self.read(number, side):
            return read[1]
        raise BindweedError(self.left_out.get(number))

    def notice_mended(self) -> bool:
        changed = (one for one in list(self.left_out) if self._changed_at(one) != self._left_out_at.get(one))
        return any(map(self.read, changed))

    def jpeg(self, number: int, side: int) -> bytes:
        return self._jpegs(number, side, self._changed_at(number))

    def plant_at(self, number: int, x: float, y: float) -> Box | None:
        """Box the clump of unlabelled green at a point. No model helps, since models are scored against boxes."""
        pixels = self.pixels(number, _CLICK_SIDE)
        labelled = self._project.labels[number].numbered(self._project.classes)
        clumps = find_clumps(clear_vegetation(pixels) & ~boxed(labelled, pixels))
        left, top = (np.array(size_of(pixels)) * (x, y) - _CLICK_REACH).astype(int).clip(0)
        near = clumps.numbers[top : top + 2 * _CLICK_REACH + 1, left : left + 2 * _CLICK_REACH + 1]
        if not near.any():
            return None
        corners = clumps.xyxy[np.bincount(near[near > 0]).argmax() - 1] + _SLACK * np.array([-1, -1, 1, 1])
        return box_labels(Boxes.of(corners, [0]).clipped())[0].box

    def _changed_at(self, number: int) -> float:
        path = self._project.path(number)
        return os.path.getmtime(path) if os.path.exists(path) else 0

    def _encode(self, number: int, side: int, _changed_at: float) -> bytes:
        """Brighten a photo that is too dim to label."""
        pixels = self.pixels(number, side)
        gain = min(_LEAST_BRIGHTNESS / max(1, pixels[::16, ::16].mean()), _MOST_GAIN)
        return encode_jpeg(cv2.convertScaleAbs(pixels, alpha=gain) if gain > 1 else pixels)
