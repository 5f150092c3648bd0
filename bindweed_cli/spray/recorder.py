"""A pass's events, and a video of what was sprayed."""

import json
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of
from bindweed_cli.imaging.video import Frame, VideoFile
from bindweed_cli.spray.boom import AHEAD, RIGHT
from bindweed_cli.spray.planner import Plan
from bindweed_cli.spray.sprayer import Event, Sprayer

_LONGEST_SIDE = 960
_MAX_QUEUED = 4
_SPRAY, _WHITE = (255, 130, 0), (255, 255, 255)


class Recorder:
    """Draws and encodes in a thread of its own. When that falls behind, a live pass loses frames of its video."""

    def __init__(self, folder: Path, sprayer: Sprayer, rate: float, is_live: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("spray-%Y%m%d-%H%M%S")  # a pass cannot be run again, so none replaces another
        earlier = len(list(folder.glob(f"{stamp}*.jsonl")))
        stem = folder / (f"{stamp}-{earlier + 1}" if earlier else stamp)
        self._lines = stem.with_suffix(".jsonl").open("x", buffering=1)
        self._video = VideoFile(stem.with_suffix(".mp4"), rate)
        self._boom, self._names, self._is_live = sprayer.boom, sprayer.names, is_live
        self._commands: deque[Event] = deque()
        self._is_open = [False] * sprayer.boom.nozzles
        self._pool = ThreadPoolExecutor(1)
        self._waiting: deque[Future[None]] = deque()

    def report(self, event: Event) -> None:
        if event.nozzle is not None:
            self._commands.append(event)
        if self._lines.closed:  # it has failed, and the closes that follow must still be reported elsewhere
            return
        try:
            self._lines.write(json.dumps(event.as_json()) + "\n")
        except OSError as error:
            with suppress(OSError):
                self._lines.close()
            raise BindweedError(f"Cannot write {self._lines.name}: {error.strerror}.") from None

    def watch(self, frame: Frame, plan: Plan | None) -> None:
        while self._waiting and (self._waiting[0].done() or not self._is_live):
            self._waiting.popleft().result()
        if len(self._waiting) < _MAX_QUEUED:
            self._waiting.append(self._pool.submit(self._write, frame, plan))

    def close(self) -> None:
        self._lines.close()
        with self._video:
            self._pool.shutdown()
            for waiting in list(self._waiting):
                waiting.result()

    def _write(self, frame: Frame, plan: Plan | None) -> None:
        while self._commands and self._commands[0].at_s <= frame.time_s:
            command = self._commands.popleft()
            self._is_open[command.nozzle or 0] = command.event == "open"
        picture = resize(frame.pixels, shrunk(size_of(frame.pixels), _LONGEST_SIDE))
        if plan:
            picture = annotate(self._tinted(picture, plan), plan.plants.clipped(), self._names, scores=False)
        self._video.write(np.vstack([picture, self._panel(picture.shape[1], frame.time_s, plan is not None)]))

    def _tinted(self, picture: Image, plan: Plan) -> Image:
        boom, painted = self._boom, picture.copy()
        ahead, right = AHEAD[plan.forward or "up"], RIGHT[plan.forward or "up"]

        def pixel(lane: int, position: float) -> Floats:
            along = (position - plan.travel.position - boom.offset_m) / plan.length_m
            return ((0.5 + right * (lane / boom.nozzles - 0.5) + ahead * along) * size_of(picture)).round().astype(int)

        for lane, spans in enumerate(plan.spans):
            for start, stop in spans:
                cv2.rectangle(painted, pixel(lane, start).tolist(), pixel(lane + 1, stop).tolist(), _SPRAY, cv2.FILLED)
        return cv2.addWeighted(picture, 0.65, painted, 0.35, 0)

    def _panel(self, width: int, time_s: float, is_known: bool) -> Image:
        """A lamp for each valve, and the time."""
        panel = np.zeros((40, width, 3), np.uint8)
        edges = np.linspace(0, width, len(self._is_open) + 1).astype(int)
        for left, right, is_open in zip(edges, edges[1:], self._is_open, strict=False):
            panel[2:16, left + 1 : right] = _SPRAY if is_open else 70
        text = f"{time_s:.2f} s" if is_known else f"{time_s:.2f} s, position unknown"
        return cv2.putText(panel, text, (4, 34), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _WHITE, 1, cv2.LINE_AA)
