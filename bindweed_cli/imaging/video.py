"""Frames from a video file or a live camera, and into a video file."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import BinaryIO, NamedTuple

import cv2

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.photo_files import Size

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".mts")
_SILENCE_S = 0.5
_USUAL_RATE = 30.0
_MAX_BAD_FRAMES = 1000
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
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


def is_video(source: str) -> bool:
    return is_camera(source) or source.lower().endswith(VIDEO_SUFFIXES)


class Video:
    def __init__(self, source: str) -> None:
        self.is_live = is_camera(source)
        self.name = _camera_name(source) if self.is_live else source
        self._capture = _open_camera(source) if self.is_live else _open_file(source)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else _USUAL_RATE

    def frames(self, *, in_real_time: bool = False) -> Frames:
        """Yield every frame of a file, or a camera's newest. A lost camera or a cut file ends in an error.

        `in_real_time` plays a file as if it were a camera.
        """
        if not self.is_live and not in_real_time:
            return self._file_frames()
        frames = camera_frames(self._capture, self.name) if self.is_live else _paced(self._file_frames())
        return newest(frames, self.name, max(_SILENCE_S, 3 / self.rate))

    def _file_frames(self) -> Frames:
        number, time_s = 0, -1 / self.rate
        try:
            while True:
                works, pixels = self._capture.read()
                if not works:
                    break
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000  # phones vary their frame rate
                time_s = stamp if stamp > time_s else time_s + 1 / self.rate
                yield Frame(number, time_s, pixels, time.perf_counter())
                number += 1
            # OpenCV reports a frame that it cannot decode just as it does the end.
            goes_on = any(self._capture.grab() for _ in range(_MAX_BAD_FRAMES))
        finally:
            self._capture.release()
        if not number or goes_on or _is_cut_short(self.name):
            raise BindweedError(f"{self.name} breaks off after {number:,} frames. It is cut short or damaged.")


def _open_file(path: str) -> cv2.VideoCapture:
    if not os.path.isfile(path):
        raise BindweedError(f"{path}: no such file. Give a video, or a camera's number or address.")
    with _for_opencv(path) as name:
        capture = cv2.VideoCapture(name)
    if not capture.isOpened():
        raise BindweedError(f"Cannot open {path}. It is damaged, or not a video.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # off by default in some versions
    return capture


def _paced(frames: Frames) -> Frames:
    start = 0.0
    for frame in frames:
        start = start or frame.arrived - frame.time_s
        time.sleep(max(0.0, start + frame.time_s - time.perf_counter()))
        yield frame._replace(arrived=start + frame.time_s)


class VideoFile(AbstractContextManager["VideoFile"]):
    """A video being written. OpenCV hides a failed write, so closing reads the file back."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate, self._frames = path, rate, 0
        self._writer = cv2.VideoWriter()
        self._size: Size = (0, 0)

    def write(self, pixels: Image) -> None:
        if not self._frames:
            self._size = size_of(pixels)
            self._path.touch()  # its error names the cause
            with _for_opencv(self._path) as name:
                self._writer.open(name, cv2.VideoWriter.fourcc(*"mp4v"), self._rate, self._size)
            if not self._writer.isOpened():
                raise self._failure("Check that the disk has room, and that this OpenCV writes such videos.")
        self._writer.write(resize(pixels, self._size))
        self._frames += 1

    def __exit__(self, *_: object) -> None:
        if not self._writer.isOpened():
            return
        self._writer.release()
        with _for_opencv(self._path) as name:
            written = cv2.VideoCapture(name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])  # undecoded
        is_whole = all(written.grab() for _ in range(self._frames)) and not _is_cut_short(str(self._path))
        written.release()
        if not is_whole:
            raise self._failure("Check that the disk has room.")

    def _failure(self, advice: str) -> BindweedError:
        self._path.unlink(missing_ok=True)
        return BindweedError(f"Cannot write the video {self._path.name}. {advice}")


@contextmanager
def _for_opencv(path: str | Path) -> Iterator[str]:
    """FFmpeg takes a relative name with a colon for an address, and OpenCV crashes on a name that is not UTF-8."""
    whole = os.path.abspath(path)
    if not re.search("[\udc80-\udcff]", whole):
        yield whole
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video").with_suffix(Path(path).suffix)
        link.symlink_to(whole)
        yield str(link)


def _is_cut_short(path: str) -> bool:
    """Compare an MP4, MOV, AVI, MKV or WebM with its declared length. OpenCV's frame count is only an estimate."""
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        start = file.read(256)
        if start.startswith(_MATROSKA):
            return _segment_end(start) > length
        if start.startswith(b"RIFF"):
            return 8 + int.from_bytes(start[4:8], "little") > length
        return start[4:8] in (b"ftyp", b"moov", b"wide") and _last_box_end(file, length) > length


def _segment_end(start: bytes) -> int:
    at = start.find(_SEGMENT) + len(_SEGMENT)
    width = 9 - int.from_bytes(start[at : at + 1], "big").bit_length()
    unknown = 2 ** (7 * width) - 1  # what a live recording declares
    size = int.from_bytes(start[at : at + width], "big") & unknown
    return 0 if size == unknown else at + width + size


def _last_box_end(file: BinaryIO, length: int) -> int:
    end = 0
    while end < length:
        file.seek(end)
        header = file.read(16)
        size = int.from_bytes(header[:4], "big")
        if size == 1:
            size = int.from_bytes(header[8:], "big")
        if size < 8 or not header[4:8].isalnum():  # a box that runs to the end, or a phone's trailer
            return length
        end += size
    return end


def is_camera(source: str) -> bool:
    if source.isdecimal() and os.path.exists(source):
        return False
    return bool(_CAMERA.fullmatch(source)) or _is_pipeline(source)


def _is_pipeline(source: str) -> bool:
    return bool(_PIPELINE.match(source)) and not os.path.exists(source)


def _camera_name(source: str) -> str:
    """Name a camera without its password."""
    if _is_pipeline(source):
        return source.replace("!", " ").split()[0]
    return re.sub(r"(?<=://)[^/]*@|(?<=\w)\?.*", "", source)


def _open_camera(source: str) -> cv2.VideoCapture:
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
        raise BindweedError(f"Cannot open camera {_camera_name(source)}. {advice}")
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
