"""From frames to the stretches of ground that each nozzle must spray."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.masks import Masks
from bindweed_cli.core.names import class_numbers
from bindweed_cli.imaging.images import Image
from bindweed_cli.spray.boom import Boom, Forward, Span, Travel
from bindweed_cli.spray.course import Course, Fault
from bindweed_cli.spray.leaves import Shapes
from bindweed_cli.tracking.tracks import REMEMBERED, Tracker

_LEASE_FRAMES, _LEAST_LEASE_S, _MOST_LEASE_S = 2.5, 0.085, 1.5
_SHORTEST_PAUSE_S = 0.03  # a valve cannot usefully close for less


class Sight(NamedTuple):
    """What one frame with a known position tells. It never changes, so another thread may act on it."""

    travel: Travel
    forward: Forward | None
    spans: list[list[Span]]  # by nozzle, in order
    lease_s: float  # how long valves may work on it
    plants: Boxes  # in this frame
    length_m: float  # of the picture

    def good_until(self, now_s: float) -> float:
        """Return when valves must close, if it is ready now and no other follows."""
        return min(now_s, self.travel.time_s + self.lease_s) + self.lease_s


class Lookout:
    def __init__(
        self,
        detect: Callable[[Image], Boxes | Masks],
        names: Sequence[str],
        boom: Boom,
        spray: Sequence[str],
        spare: Sequence[str],
    ) -> None:
        self._detect, self._boom, self._tracker = detect, boom, Tracker(len(names))
        self._sprayed, self._spared = class_numbers(spray, names), class_numbers(spare, names)
        self.course, self._shapes = Course(boom), Shapes()
        self._last_s: float | None = None
        self._intervals: deque[float] = deque(maxlen=9)

    def see(self, frame: Image, time_s: float, odometer: Travel | None = None) -> Sight | None:
        """Return None while the position is unknown, and raise a `Fault` once it is lost."""
        if self._last_s is not None:
            if not time_s > self._last_s:
                raise BindweedError(f"Frame times must rise, but {time_s} follows {self._last_s}.")
            self._intervals.append(time_s - self._last_s)
        self._last_s = time_s
        course, detected = self.course, self._detect(frame)
        found = detected.boxes if isinstance(detected, Masks) else detected
        seen, travelled = course.update(frame, time_s, odometer, len(found) > 0)
        plants = self._tracker.update(found if course.is_known else Boxes.of(), seen, travelled)
        if not course.is_known:
            return None
        if isinstance(detected, Masks):
            self._shapes.update(detected, plants[np.isin(plants.classes, self._sprayed)], self._tracker.tracks.ids)
        if self._boom.offset_m > (REMEMBERED - 2) * course.length_m:
            raise Fault(f"--offset is in metres, and at most {REMEMBERED - 2} times the picture's length.")
        lease_s = _LEASE_FRAMES * median_low(self._intervals or [0.0])
        lease_s = min(max(lease_s, _LEAST_LEASE_S), _MOST_LEASE_S)
        return Sight(course.travel, course.forward, self._spans(), lease_s, plants, course.length_m)

    def _spans(self) -> list[list[Span]]:
        if not self.course.forward:
            return [[] for _ in range(self._boom.nozzles)]
        tracks = self._tracker.tracks
        front = ((tracks.xyxy.reshape(-1, 2, 2) - 0.5) @ self.course.ahead).max(axis=1)
        # Those that the nozzles have only just passed are still reported, as late.
        tracks = tracks[front > -1 - self._boom.offset_m / self.course.length_m]
        weeds = self._shapes.pieces(tracks[np.isin(tracks.classes, self._sprayed)])
        wanted = self._by_lane(weeds, self._boom.margin_m)
        pause_m = _SHORTEST_PAUSE_S * max(0.0, self.course.travel.speed)
        spans = [_merged(lane, pause_m) for lane in wanted]
        if not self._spared:
            return spans
        spared = self._by_lane(tracks[np.isin(tracks.classes, self._spared)], 0.0)
        return [_without(lane, _merged(holes, 0)) for lane, holes in zip(spans, spared, strict=True)]

    def _by_lane(self, boxes: Boxes, margin_m: float) -> list[list[Span]]:
        boom, course, margins = self._boom, self.course, np.array([-margin_m, margin_m])
        corners = (boxes.xyxy.reshape(-1, 2, 2) - 0.5) * course.metres
        along = np.sort(corners @ course.ahead, axis=1) + margins + boom.offset_m
        across = (np.sort(corners @ course.right, axis=1) + margins) / boom.width_m + 0.5
        lanes: list[list[Span]] = [[] for _ in range(boom.nozzles)]
        spans = (along + course.travel.position).tolist()
        for (left, right), (start, stop) in zip(across.clip(0, 1).tolist(), spans, strict=True):
            for lane in lanes[math.floor(left * boom.nozzles) : math.ceil(right * boom.nozzles)]:
                lane.append((start, stop))
        return lanes


def _merged(spans: Iterable[Span], gap: float) -> list[Span]:
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _without(spans: Sequence[Span], holes: Sequence[Span]) -> list[Span]:
    """Cut sorted holes out of spans."""
    left = []
    for start, stop in spans:
        for low, high in holes:
            if low < stop and high > start:
                left.append((start, low))
                start = high
        left.append((start, stop))
    return [(start, stop) for start, stop in left if start < stop]
