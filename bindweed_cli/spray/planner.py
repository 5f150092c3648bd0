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
from bindweed_cli.model.record import Record
from bindweed_cli.spray.boom import Boom, Fault, Forward, Span, Travel
from bindweed_cli.spray.leaves import LeafShapes
from bindweed_cli.spray.odometry import Odometry
from bindweed_cli.tracking.tracks import MAX_DISTANCE, Tracker

Detect = Callable[[Image], Boxes | Masks]
_TIMEOUT_FRAMES, _MIN_TIMEOUT_S, _MAX_TIMEOUT_S = 2.5, 0.085, 1.5
_SHORTEST_PAUSE_S = 0.03  # a valve cannot usefully close for less


class Plan(NamedTuple):
    """What to spray, as of one frame with a known position. It never changes, so another thread may act on it."""

    travel: Travel
    odometer_zero: float | None  # the odometer's reading at position 0, if valves are to follow it
    forward: Forward | None
    spans: list[list[Span]]  # by nozzle, in order
    timeout_s: float  # how long valves may work on it
    plants: Boxes  # in this frame
    length_m: float  # of the picture

    def deadline(self, now_s: float) -> float:
        """Return when valves must close, if it is ready now and no other follows."""
        return min(now_s, self.travel.time_s + self.timeout_s) + self.timeout_s


class Planner:
    def __init__(self, detect: Detect, record: Record, boom: Boom, spray: Sequence[str], spare: Sequence[str]) -> None:
        self._detect, self._boom, self._tracker = detect, boom, Tracker(len(record.names))
        self._sprayed, self._spared = record.require_weeds(spray), class_numbers(spare, record.names)
        if set(self._sprayed) <= set(self._spared):
            raise BindweedError("Every class is crop or spared, so there is nothing to spray.")
        self.odometry, self._shapes = Odometry(boom, needs_colour=not record.grey), LeafShapes()
        self._times: deque[float] = deque(maxlen=10)

    def update(self, frame: Image, time_s: float, odometer: Travel | None = None) -> Plan | None:
        """Return None while the position is unknown, and raise a `Fault` once it is lost."""
        if self._times and not time_s > self._times[-1]:
            raise BindweedError(f"Frame times must rise, but {time_s} follows {self._times[-1]}.")
        self._times.append(time_s)
        odometry = self.odometry
        shifts = odometry.update(frame, time_s, odometer)
        found = self._detect(frame) if odometry.is_known else Boxes.of()
        plants = self._tracker.update(found.boxes if isinstance(found, Masks) else found, *shifts)
        if not odometry.is_known:
            return None
        if isinstance(found, Masks):
            self._shapes.update(found, plants[np.isin(plants.classes, self._sprayed)], self._tracker.tracks.ids)
        if self._boom.offset_m > (MAX_DISTANCE - 2) * odometry.length_m:
            raise Fault(f"--offset is in metres, and at most {MAX_DISTANCE - 2} times the picture's length.")
        interval_s = median_low(np.diff(self._times).tolist() or [0.0])
        timeout_s = min(max(_TIMEOUT_FRAMES * interval_s, _MIN_TIMEOUT_S), _MAX_TIMEOUT_S)
        travel, zero, length_m = odometry.travel, odometry.odometer_zero, odometry.length_m
        return Plan(travel, zero, odometry.forward, self._spans(), timeout_s, plants, length_m)

    def _spans(self) -> list[list[Span]]:
        if not self.odometry.forward:
            return [[] for _ in range(self._boom.nozzles)]
        tracks = self._tracker.tracks
        front = ((tracks.xyxy.reshape(-1, 2, 2) - 0.5) @ self.odometry.ahead).max(axis=1)
        # Those that the nozzles have only just passed are still reported, as late.
        tracks = tracks[front > -1 - self._boom.offset_m / self.odometry.length_m]
        weeds = self._shapes.pieces(tracks[np.isin(tracks.classes, self._sprayed)])
        pause_m = _SHORTEST_PAUSE_S * max(0.0, self.odometry.travel.speed)
        spans = [_merged(lane, pause_m) for lane in self._by_lane(weeds, self._boom.margin_m)]
        if not self._spared:
            return spans
        spared = self._by_lane(tracks[np.isin(tracks.classes, self._spared)], 0.0)
        return [_without(lane, _merged(holes, 0)) for lane, holes in zip(spans, spared, strict=True)]

    def _by_lane(self, boxes: Boxes, margin_m: float) -> list[list[Span]]:
        boom, odometry, margins = self._boom, self.odometry, np.array([-margin_m, margin_m])
        corners = (boxes.xyxy.reshape(-1, 2, 2) - 0.5) * odometry.size_m
        along = np.sort(corners @ odometry.ahead, axis=1) + margins + boom.offset_m
        across = (np.sort(corners @ odometry.right, axis=1) + margins) / boom.width_m + 0.5
        lanes: list[list[Span]] = [[] for _ in range(boom.nozzles)]
        spans = (along + odometry.travel.position).tolist()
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
