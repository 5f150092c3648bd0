"""From a camera's frames to valve times. It drives no hardware."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import class_numbers
from bindweed_cli.detect.tracking import Tracker
from bindweed_cli.imaging.images import Image
from bindweed_cli.spray.valves import Event, Span, Travel, Valve

Forward = Literal["up", "right", "down", "left"]
_AHEAD = dict(zip(get_args(Forward), np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]), strict=True))
_CLEARLY_MOVED = 0.01  # of the frame
_FRAMES_AHEAD = 3
_SPEED_SMOOTHING = 0.4


@dataclass(frozen=True)
class Boom:
    """Equal lanes across the ground that the camera sees, numbered from 0 on the left, facing forward."""

    nozzles: int
    width_m: float
    offset_m: float  # from the nozzles forward to the picture's centre
    delay_s: float = 0.0  # from a command to spray on the ground, and the camera's own lag
    margin_m: float = 0.02
    speed_m_per_s: float | None = None  # None takes it from the ground's motion
    forward: Forward | None = None  # the picture's edge at which new ground appears; None finds it


class _Patch(NamedTuple):
    class_id: int
    lanes: range
    span: Span


class Sprayer:
    """Call `update` with every frame, and pass the events on to the valves."""

    def __init__(
        self,
        detect: Callable[[Image], Boxes],
        names: Sequence[str],
        boom: Boom,
        spray: Sequence[str] = ("weed",),
        spare: Sequence[str] = (),
    ) -> None:
        self._detect, self._boom, self._tracker = detect, boom, Tracker(len(names))
        self._sprayed, self._spared = class_numbers(spray, names), class_numbers(spare, names)
        self._valves = [Valve(nozzle, boom.delay_s) for nozzle in range(boom.nozzles)]
        self._forward, self._drift = boom.forward, np.zeros(2)
        self._travel: Travel | None = None
        self._patches: dict[int, _Patch] = {}

    def update(self, frame: Image, time_s: float, now_s: float | None = None) -> list[Event]:
        """Take a frame that was captured at `time_s`. Return the commands that will soon be due, and a heartbeat.

        `now_s` is the same clock at this call, if the frame has waited. The time taken here is added.
        """
        start, earlier = time.perf_counter(), self._travel
        if earlier and time_s <= earlier.time_s:
            raise BindweedError(f"Frame times must rise, but {time_s} follows {earlier.time_s}.")
        self._tracker.update(frame, self._detect(frame))
        self._drift += self._tracker.shift
        if not self._forward and np.abs(self._drift).max() > _CLEARLY_MOVED:
            self._forward = min(_AHEAD, key=lambda way: _AHEAD[way] @ self._drift)
        ahead = _AHEAD[self._forward or "up"]
        right, size = np.array([-ahead[1], ahead[0]]), np.array(frame.shape[1::-1])
        metres = size * self._boom.width_m / abs(right @ size)  # the frame's width and height on the ground

        position, speed, interval = 0.0, self._boom.speed_m_per_s or 0.0, 0.0
        if earlier:
            interval = time_s - earlier.time_s
            step = speed * interval if speed else float(-ahead @ (self._tracker.shift * metres))
            position, speed = earlier.position + step, step / interval
            if min(speed, earlier.speed) > 0.5 * max(speed, earlier.speed):  # smooth jitter, but not a start or a stop
                speed += (1 - _SPEED_SMOOTHING) * (earlier.speed - speed)
        tracks = self._tracker.tracks
        corners = (tracks.xyxy.reshape(-1, 2, 2) - 0.5) * metres
        self._place(
            tracks.ids.tolist(),
            tracks.classes.tolist(),
            corners @ right,
            corners @ ahead + position + self._boom.offset_m,
        )

        now_s = (time_s if now_s is None else now_s) + time.perf_counter() - start
        self._travel = Travel(position, speed, time_s, now_s)
        events = self._commands(self._travel, _FRAMES_AHEAD * max(interval, now_s - time_s))
        behind = position - self._boom.width_m
        self._patches = {key: patch for key, patch in self._patches.items() if patch.span[1] > behind}
        return [*events, Event("heartbeat", None, now_s)]

    @property
    def has_moved(self) -> bool:
        return self._forward is not None

    def finish(self) -> list[Event]:
        """Return the commands for the weeds still ahead of the nozzles, at the last speed."""
        return self._commands(self._travel, math.inf) if self._travel else []

    def stop(self, now_s: float) -> list[Event]:
        """Close every valve, as when the camera is lost."""
        self._patches.clear()
        return [valve.shut(now_s) for valve in self._valves]

    def _place(self, ids: list[int], classes: list[int], across: Floats, along: Floats) -> None:
        boom = self._boom
        margins = np.isin(classes, self._sprayed)[:, None] * np.array([-boom.margin_m, boom.margin_m])
        lanes = ((np.sort(across, axis=1) + margins) / boom.width_m + 0.5) * boom.nozzles
        spans = np.sort(along, axis=1) + margins
        for key, class_id, (first, last), (start, stop) in zip(
            ids, classes, lanes.tolist(), spans.tolist(), strict=True
        ):
            self._patches[key] = _Patch(class_id, range(math.floor(first), math.ceil(last)), (start, stop))

    def _commands(self, travel: Travel, ahead_s: float) -> list[Event]:
        events = []
        for nozzle, valve in enumerate(self._valves):
            own = [patch for patch in self._patches.values() if nozzle in patch.lanes]
            wanted, spared = (
                [patch.span for patch in own if patch.class_id in classes] for classes in (self._sprayed, self._spared)
            )
            events += valve.commands(wanted, spared, travel, ahead_s)
        return sorted(events, key=lambda event: event.at_s)
