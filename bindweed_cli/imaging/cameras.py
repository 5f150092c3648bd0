"""Live cameras: opening them, timing their frames, and keeping only the newest."""

import os
import re
import threading
import time
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import cv2

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image

FIRST_FRAME_S = 10.0
_CAMERA = re.compile(r"\d{1,2}|/dev/(video\d+|v4l/.+)|(rtsps?|https?|udp)://.+")
_PIPELINE = re.compile(r"\s*\w+(src|bin3?)\b[^!]*!")
_MOST_JITTER_S = 0.02
_CLOCK_TOLERANCE = 1.001


class Frame(NamedTuple):
    number: int  # from 0; a camera's dropped frames leave gaps
    time_s: float  # since the first frame
    pixels: Image
    arrived: float  # by time.perf_counter


Frames = Generator[Frame, None, None]


def is_camera(source: str) -> bool:
    if source.isdecimal() and os.path.exists(source):
        return False
    return bool(_CAMERA.fullmatch(source)) or _is_pipeline(source)


def _is_pipeline(source: str) -> bool:
    return bool(_PIPELINE.match(source)) and not os.path.exists(source)


def camera_name(source: str) -> str:
    """Name a camera without its password."""
    if _is_pipeline(source):
        return source.replace("!", " ").split()[0]
    return re.sub(r"(?<=://)[^/]*@|(?<=\w)\?.*", "", source)


def open_camera(source: str) -> cv2.VideoCapture:
    if not _is_pipeline(source):
        capture = cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source)
        cure = "Check that it is connected, and free."
    elif cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
        cure = "Its pipeline must end in `videoconvert ! video/x-raw,format=BGR ! appsink`."
    else:
        raise BindweedError(
            "This OpenCV has no GStreamer, as none from pip has. Use the board's own build: see docs/install.md."
        )
    if not capture.isOpened():
        raise BindweedError(f"Cannot open camera {camera_name(source)}. {cure}")
    return capture


def camera_frames(capture: cv2.VideoCapture, name: str) -> Frames:
    """Yield every frame. The camera's own clock, where it has one, takes the jitter out of their arrival."""
    number, start, arrived, stamp = 0, 0.0, 0.0, 0.0
    try:
        while True:
            works, pixels = capture.read()
            now = time.perf_counter()
            if not works:
                raise _lost(name)
            earlier, stamp = stamp, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            expected = arrived + (stamp - earlier) * _CLOCK_TOLERANCE if number and stamp > earlier else now
            arrived = min(now, max(expected, now - _MOST_JITTER_S))
            start = start or arrived
            yield Frame(number, arrived - start, pixels, arrived)
            number += 1
    finally:
        capture.release()


def newest(frames: Frames, name: str, patience_s: float) -> Frames:
    """Read on in a thread, and yield the newest frame whenever one is asked for."""
    changed, finished = threading.Condition(), threading.Event()
    waiting: list[Frame] = []  # at most one
    endings: list[Exception | None] = []

    def read_on() -> None:
        ending = None
        try:
            with closing(frames):
                for frame in frames:
                    if finished.is_set():
                        break
                    with changed:
                        waiting[:] = [frame]
                        changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    reader = threading.Thread(target=read_on, daemon=True)
    reader.start()
    timeout = FIRST_FRAME_S
    try:
        while True:
            with changed:
                if not changed.wait_for(lambda: waiting or endings, timeout):
                    raise _lost(name)
                if endings and endings[0]:
                    raise endings[0]
                if not waiting:
                    return
                frame = waiting.pop()
            yield frame
            timeout = patience_s
    finally:
        finished.set()
        reader.join(0.1)  # Python can abort if it exits while a thread is inside OpenCV


def _lost(name: str) -> BindweedError:
    return BindweedError(f"Lost camera {name}: it sends no frames.")
