"""Live cameras: opening them, timing their frames, and keeping only the newest."""

import os
import re
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import NamedTuple

import cv2

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image

_FIRST_FRAME_S = 10.0
_CAMERA = re.compile(r"\d{1,2}|/dev/(video\d+|v4l/.+)|(rtsps?|https?|udp)://.+")
_PIPELINE = re.compile(r"\s*\w+(src|bin3?)\b[^!]*!")
_CLOCK_TOLERANCE = 1.001


class Frame(NamedTuple):
    number: int  # from 0; a camera's dropped frames leave gaps
    time_s: float  # since the first frame
    pixels: Image
    arrived: float  # by time.perf_counter; for a frame that was held up, when it should have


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
        advice = "Check that it is connected, and free."
    elif cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
        advice = "Its pipeline must end in `videoconvert ! video/x-raw,format=BGR ! appsink`."
    else:
        raise BindweedError(
            "This OpenCV has no GStreamer, as none from pip has. Use the board's own build: see docs/install.md."
        )
    if not capture.isOpened():
        raise BindweedError(f"Cannot open camera {camera_name(source)}. {advice}")
    return capture


def camera_frames(capture: cv2.VideoCapture, name: str) -> Frames:
    """Yield every frame. Each is timed by the camera's own stamp, where it has one, however late it arrives."""
    # FFmpeg makes up stamps for a web camera's stream of JPEGs.
    has_clock = not (name.startswith("http") and capture.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"MJPG"))
    number, start, arrived, stamp = 0, 0.0, 0.0, 0.0
    try:
        while True:
            works, pixels = capture.read()
            now = time.perf_counter()
            if not works:
                raise _lost(name)
            earlier, stamp = stamp, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            is_stamped = has_clock and number and stamp > earlier
            arrived = min(now, arrived + (stamp - earlier) * _CLOCK_TOLERANCE) if is_stamped else now
            start = start or arrived
            yield Frame(number, arrived - start, pixels, arrived)
            number += 1
    finally:
        capture.release()


def newest(frames: Frames, name: str, patience_s: float) -> Frames:
    """Read on in a thread, and yield the newest frame whenever one is asked for."""
    waiting: SimpleQueue[Frame | Exception | None] = SimpleQueue()  # at most one frame, and then the ending
    finished = threading.Event()

    def read_on() -> None:
        try:
            with closing(frames):
                for frame in takewhile(lambda _: not finished.is_set(), frames):
                    with suppress(Empty):
                        waiting.get_nowait()
                    waiting.put(frame)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    reader = threading.Thread(target=read_on, daemon=True)
    reader.start()
    try:
        item = waiting.get(timeout=_FIRST_FRAME_S)
        while isinstance(item, Frame):
            yield item
            item = waiting.get(timeout=patience_s)
        if item:
            raise item
    except Empty:
        raise _lost(name) from None
    finally:
        finished.set()
        reader.join(0.5)  # Python can abort if it exits while a thread is inside OpenCV


def _lost(name: str) -> BindweedError:
    return BindweedError(f"Lost camera {name}: it sends no frames.")
