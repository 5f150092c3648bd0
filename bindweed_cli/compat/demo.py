"""`detector demo`: a video or a camera, frame by frame."""

import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from pathlib import Path

import cv2

from bindweed_cli.core.errors import notes
from bindweed_cli.core.outputs import OutputFile, OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.darknet import reports
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.drawing import annotate, encode_annotated
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.video import Frame, Video, VideoFile

Save = Callable[[Image], None]
_RECENT_FRAMES = 10
_WINDOW = "Demo"
_QUIT_KEYS = (27, ord("q"))  # 27 is Esc


def detect_frames(
    detector: Detector,
    video: Video,
    *,
    thresh: float,
    ext_output: bool,
    dont_show: bool,
    out_filename: Path | None,
    prefix: str | None,
    time_limit_sec: float,
    benchmark: bool,
) -> Generator[str, None, None]:
    """Show and record each frame, and yield its text. What was recorded is kept if the source fails or is stopped."""
    is_shown = not (dont_show or prefix or benchmark) and _open_window()
    draws = not benchmark and (is_shown or out_filename or prefix)

    def detect(frame: Frame) -> tuple[str, Image]:
        size = size_of(frame.pixels)
        # For video, Darknet resizes with OpenCV.
        boxes = detector(cv2.resize(frame.pixels, detector.record.working_size(size)), thresh)
        boxes = reports.shown(boxes, detector.names)
        lines = reports.text_lines(boxes, detector.names, size, with_boxes=ext_output)
        picture = annotate(frame.pixels, boxes, detector.names) if draws else frame.pixels
        return "" if benchmark else lines, picture

    stack = ExitStack()
    try:
        savers = _savers(out_filename, prefix, video.rate, stack) if draws else []
        frames = stack.enter_context(closing(video.frames()))
        # A camera's frames must not wait in a queue.
        results = map(detect, frames) if video.is_live else stack.enter_context(closing(in_streams(detect, frames)))
        start = time.perf_counter()
        moments = deque([start], _RECENT_FRAMES)
        for count, (lines, picture) in enumerate(results, 1):
            for save in savers:
                save(picture)
            now = time.perf_counter()
            recent, average = len(moments) / (now - moments[0]), count / (now - start)
            moments.append(now)
            yield f"Objects:\n\n{lines}\nFPS:{recent:.1f} \t AVG_FPS:{average:.1f}\n"
            if is_shown:
                cv2.imshow(_WINDOW, picture)
                if cv2.waitKey(1) & 0xFF in _QUIT_KEYS:
                    return
            if 0 < time_limit_sec < now - start:
                return
    finally:
        stack.close()  # unlike `with`, this passes on no error, which would discard the staged video


def _open_window() -> bool:
    # Qt ends the whole process when it finds no screen, so OpenCV must not be asked.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        cause = "There is no screen"
    else:
        try:
            cv2.namedWindow(_WINDOW, cv2.WINDOW_NORMAL)
            return True
        except cv2.error:
            cause = "This build of OpenCV is headless"
    notes.warning(f"{cause}, so no window is shown. To keep the pictures, add -out_filename result.mp4")
    return False


def _savers(out_filename: Path | None, prefix: str | None, rate: float, stack: ExitStack) -> list[Save]:
    savers: list[Save] = []
    if out_filename:
        staged = stack.enter_context(OutputFile(out_filename, "demo").staging())
        savers.append(stack.enter_context(VideoFile(staged, rate)).write)
    if prefix:
        folder, start = os.path.split(prefix)
        frames = stack.enter_context(closing(OutputFolder(folder, f"demo-{start}")))
        names = (f"{start}_{number:08d}.jpg" for number in itertools.count(1))
        frames.replace_all([])  # or a longer run's last frames would follow these

        def save_frame(picture: Image) -> None:
            name = next(names)
            frames.claim([name])
            frames.write(name, encode_annotated(picture))

        savers.append(save_frame)
    return savers
