"""Frames from a video file or a camera."""

import os
import re
import threading
import time
from collections.abc import Generator
from typing import NamedTuple

import cv2

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".mts")
_CAMERA = re.compile(r"\d{1,2}|/dev/(video\d+|v4l/.+)|(rtsps?|https?|udp)://.+")
_FIRST_FRAME_S, _SILENCE_S = 10.0, 0.5
_USUAL_RATE = 30.0


class Frame(NamedTuple):
    number: int  # from 0; a camera's dropped frames leave gaps
    time_s: float  # since the first frame
    pixels: Image
    arrived: float  # by time.perf_counter


def is_camera(source: str) -> bool:
    return bool(_CAMERA.fullmatch(source)) and not (source.isdecimal() and os.path.exists(source))


def is_video(source: str) -> bool:
    return is_camera(source) or source.lower().endswith(VIDEO_SUFFIXES)


class Video:
    def __init__(self, source: str) -> None:
        self.is_live = is_camera(source)
        self.name = re.sub(r"(?<=://)[^/]*@|(?<=\w)\?.*", "", source) if self.is_live else source  # without a password
        if not self.is_live and not os.path.isfile(source):
            raise BindweedError(f"{source}: no such file. Give a video, or a camera's number or address.")
        self._capture = (
            cv2.VideoCapture(int(source)) if self.is_live and source.isdecimal() else cv2.VideoCapture(source)
        )
        if not self._capture.isOpened():
            cause = "Check that it is connected, and free." if self.is_live else "It is damaged, or not a video."
            raise BindweedError(f"Cannot open {'camera ' * self.is_live}{self.name}. {cause}")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else _USUAL_RATE

    def frames(self) -> Generator[Frame, None, None]:
        """Yield every frame of a file, or a camera's newest. A lost camera or a cut file ends in an error."""
        return self._newest() if self.is_live else self._all()

    def _all(self) -> Generator[Frame, None, None]:
        promised, number, time_s = self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0, -1 / self.rate
        try:
            while (read := self._capture.read())[0]:
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000  # phones vary their frame rate
                time_s = stamp if stamp > time_s else time_s + 1 / self.rate
                yield Frame(number, time_s, read[1], time.perf_counter())
                number += 1
        finally:
            self._capture.release()
        if not number or time_s + 1 / self.rate < 0.9 * (promised - 2) / self.rate:
            raise BindweedError(
                f"{self.name} ends after {number} of {promised:.0f} frames. It is cut short or damaged."
            )

    def _newest(self) -> Generator[Frame, None, None]:
        changed, finished = threading.Condition(), threading.Event()
        waiting: list[Frame | None] = []  # at most the newest; None once the camera has failed

        def read_on() -> None:
            number, start = 0, None
            while not finished.is_set():
                works, pixels = self._capture.read()
                now = time.perf_counter()
                start = start or now
                with changed:
                    waiting[:] = [Frame(number, now - start, pixels, now) if works else None]
                    changed.notify()
                if not works:
                    break
                number += 1
            self._capture.release()

        threading.Thread(target=read_on, daemon=True).start()
        patience = _FIRST_FRAME_S
        try:
            while True:
                with changed:
                    frame = waiting.pop() if changed.wait_for(lambda: waiting, patience) else None
                if frame is None:
                    raise BindweedError(f"Lost camera {self.name}: it sends no frames.")
                yield frame
                patience = max(_SILENCE_S, 3 / self.rate)
        finally:
            finished.set()
