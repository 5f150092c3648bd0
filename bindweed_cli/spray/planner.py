"""From frames to the stretches of ground that each nozzle must spray: over a weed's box, or only over its leaves."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, Ints, area
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.masks import Masks
from bindweed_cli.core.names import class_numbers
from bindweed_cli.imaging.images import Image, shrunk
from bindweed_cli.model.record import Record
from bindweed_cli.spray.boom import Boom, Fault, Forward, Span, Travel
from bindweed_cli.spray.odometry import Odometry
from bindweed_cli.tracking.tracks import MAX_DISTANCE, Tracker, Tracks

Detect = Callable[[Image], Boxes | Masks]
_TIMEOUT_FRAMES, _MIN_TIMEOUT_S, _MAX_TIMEOUT_S = 2.5, 0.085, 1.5
_SHORTEST_PAUSE_S = 0.03  # a valve cannot usefully close for less
_CELLS = 12  # along each side of a weed's box, to shape its leaves
_MAP_SIDE = 512
_WHOLE = np.array([[0.0, 0, 1, 1]])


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


def leaf_pieces(masks: Masks, weeds: Boxes) -> Boxes:
    """Return the weeds' leaves as a few small boxes, each with its weed's class and score."""
    class_map = _class_map(masks)
    return _placed(weeds, [_shape(class_map, *weed) for weed in zip(weeds.xyxy, weeds.classes, strict=True)])


class LeafShapes:
    """Each tracked weed's leaves, from the newest of the frames that showed most of it."""

    def __init__(self) -> None:
        self._shapes: dict[int, Floats] = {}
        self._shown: dict[int, tuple[float, float]] = {}  # the share in view, and the box's area

    def update(self, masks: Masks, seen: Tracks, tracked: Ints) -> None:
        for key in self._shapes.keys() - set(tracked.tolist()):
            del self._shapes[key], self._shown[key]
        if not len(seen):
            return
        class_map = _class_map(masks)
        shares = area(seen.xyxy.clip(0, 1)) / area(seen.xyxy)
        for key, xyxy, class_id, share in zip(seen.ids.tolist(), seen.xyxy, seen.classes, shares, strict=True):
            shown, size = self._shown.get(key, (0.0, 0.0))
            if share > shown - 0.01 or area(xyxy) > 1.2 * size:  # a vine may be longer than the picture
                self._shapes[key], self._shown[key] = _shape(class_map, xyxy, class_id), (share, float(area(xyxy)))

    def pieces(self, weeds: Tracks) -> Boxes:
        if not self._shapes:
            return weeds
        return _placed(weeds, [self._shapes.get(key, _WHOLE) for key in weeds.ids.tolist()])


def _class_map(masks: Masks) -> Image:
    return masks.resized(shrunk(masks.size, _MAP_SIDE)).class_map


def _shape(class_map: Image, xyxy: Floats, class_id: int) -> Floats:
    """Return the runs of cells that hold leaf, in fractions of the box. What the map cannot tell is sprayed."""
    height, width = class_map.shape
    left, top, right, bottom = (xyxy * (width, height, width, height)).round().astype(int).tolist()
    is_leaf = class_map[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)] == class_id + 1
    if not is_leaf.any():
        return _WHOLE
    beyond = np.maximum([(-top, bottom - height), (-left, right - width)], 0)
    whole = np.pad(is_leaf, beyond, constant_values=True).astype(np.float32)
    cells = cv2.resize(whole, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) > 0
    rows, edges = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    return np.column_stack([edges[::2], rows[::2], edges[1::2], rows[::2] + 1]) / _CELLS


def _placed(weeds: Boxes, shapes: list[Floats]) -> Boxes:
    owners = weeds[np.repeat(np.arange(len(weeds)), [len(shape) for shape in shapes])]
    within = np.concatenate([_WHOLE[:0], *shapes])
    return Boxes(np.tile(owners.xyxy[:, :2], 2) + within * np.tile(owners.sizes, 2), owners.classes, owners.scores)
