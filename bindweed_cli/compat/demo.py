"""`detector demo`: a video or a camera, frame by frame."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import cv2

from bindweed_cli.core.outputs import OutputFile, OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.darknet import reports
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.drawing import annotate, encode_annotated
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.video import Frame, Video, VideoFile

_RECENT_FRAMES = 10


@dataclass(frozen=True)
class DemoSettings:
    thresh: float
    ext_output: bool
    out_filename: Path | None
    prefix: str | None
    time_limit_sec: float
    benchmark: bool
    is_shown: bool

    @property
    def draws(self) -> bool:
        return not self.benchmark and bool(self.is_shown or self.out_filename or self.prefix)


def detect_frames(detector: Detector, video: Video, settings: DemoSettings) -> Generator[tuple[str, Image], None, None]:
    """Yield each frame's text and picture. What was recorded is kept if the source fails or is stopped."""

    def detect(frame: Frame) -> tuple[str, Image]:
        size = size_of(frame.pixels)
        # For video, Darknet resizes with OpenCV.
        boxes = detector(cv2.resize(frame.pixels, detector.record.working_size(size)), settings.thresh)
        boxes = reports.shown(boxes, detector.names)
        lines = reports.text_lines(boxes, detector.names, size, with_boxes=settings.ext_output)
        picture = annotate(frame.pixels, boxes, detector.names) if settings.draws else frame.pixels
        return "" if settings.benchmark else lines, picture

    stack = ExitStack()
    try:
        savers = _savers(settings, video.rate, stack) if settings.draws else []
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
            yield f"Objects:\n\n{lines}\nFPS:{recent:.1f} \t AVG_FPS:{average:.1f}\n", picture
            if 0 < settings.time_limit_sec < now - start:
                return
    finally:
        stack.close()  # unlike `with`, this passes on no error, which would discard the staged video


def _savers(settings: DemoSettings, rate: float, stack: ExitStack) -> list[Callable[[Image], None]]:
    savers: list[Callable[[Image], None]] = []
    if settings.out_filename:
        staged = stack.enter_context(OutputFile(settings.out_filename, "demo").staging())
        savers.append(stack.enter_context(VideoFile(staged, rate)).write)
    if settings.prefix:
        folder, start = os.path.split(settings.prefix)
        frames = stack.enter_context(closing(OutputFolder(folder, f"demo-{start}")))
        names = (f"{start}_{number:08d}.jpg" for number in itertools.count(1))
        frames.replace_all([])  # or a longer run's last frames would follow these

        def save_frame(picture: Image) -> None:
            name = next(names)
            frames.claim([name])
            frames.write(name, encode_annotated(picture))

        savers.append(save_frame)
    return savers
