"""From a camera's frames to the times at which each valve opens and closes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from bindweed_cli.imaging.images import Image
from bindweed_cli.model.record import Record
from bindweed_cli.spray.boom import STANDING_M_PER_S, Boom, Fault, Forward, Span, Travel
from bindweed_cli.spray.planner import Detect, Plan, Planner

__all__ = ["Boom", "Event", "Sprayer", "in_order"]
_SHORTEST_SPAN_M = 0.002  # not worth an opening


@dataclass(frozen=True)
class Event:
    """A command that is due at `at_s`. It went out `late_s` after that, in which the boom travels `late_m`."""

    event: Literal["open", "close", "heartbeat", "fault"]
    nozzle: int | None
    at_s: float
    late_s: float = 0.0
    late_m: float = 0.0
    reason: str | None = None  # of a fault

    def as_json(self) -> dict[str, Any]:
        times = {"at_s": round(self.at_s, 4), "late_s": round(self.late_s, 4), "late_m": round(self.late_m, 4)}
        reason = {"reason": self.reason} if self.reason else {}
        return {"event": self.event, "nozzle": self.nozzle, **times, **reason}


class Sprayer:
    """Call `update` with every frame, and pass the events on to the valves.

    If `detect` gives masks, as a detector's `segment` does, valves open for a weed's leaves and not its box.
    `spray` defaults to the model's weeds. `needs_colour` is for a `detect` of your own, which has no record.
    """

    def __init__(
        self,
        detect: Detect,
        names: Sequence[str],
        boom: Boom,
        spray: Sequence[str] = (),
        spare: Sequence[str] = (),
        needs_colour: bool = True,
    ) -> None:
        self.boom, self.names = boom, tuple(names)
        # The record of a detector, its `segment`, or a `partial` of either. Any other function has a blank one.
        function = getattr(detect, "func", detect)
        blank = Record((), (0, 0), False, "darknet", 32, grey=not needs_colour)
        record = replace(getattr(getattr(function, "__self__", function), "record", blank), names=self.names)
        self.planner, self.timer = Planner(detect, record, boom, spray, spare), ValveTimer(boom)
        self.plan: Plan | None = None  # the last frame's, if its position was known
        self.fault: str | None = None  # why it has stopped for good
        self._now_s: float | None = None
        self._until_s = -math.inf

    def update(self, frame: Image, time_s: float, now_s: float | None = None) -> list[Event]:
        """Take a frame that was captured at `time_s`. Return the commands that will soon be due, and a heartbeat.

        `now_s` is the same clock at this call, if the frame has waited. The time taken here is added.
        A frame whose position is unknown gives no opening and no heartbeat. Once the position is lost, this and
        every later call returns a fault, and a close for each valve.
        """
        start = time.perf_counter()
        now_s = self._now_s = time_s if now_s is None else now_s
        if self.fault:
            return self.fail(self.fault, now_s)
        events = self.timer.pause(self._until_s, now_s) if time_s > self._until_s else []
        try:
            self.plan = self.planner.update(frame, time_s)
            if not self.plan:
                return events
            now_s = self._now_s = now_s + time.perf_counter() - start
            self._until_s = self.plan.deadline(now_s)
            events += self.timer.commands(self.plan, self.plan.travel, now_s, self._until_s)
        except Fault as fault:
            return events + self.fail(str(fault), now_s)
        return [*events, Event("heartbeat", None, now_s)]

    def finish(self) -> list[Event]:
        """Return the commands for the weeds still ahead of the nozzles, at the last speed."""
        if self._now_s is None or self.fault:
            return []
        try:
            self.planner.odometry.check_ending()
        except Fault as fault:
            return self.fail(str(fault), self._now_s)
        return self.timer.commands(self.plan, self.plan.travel, self._now_s, math.inf) if self.plan else []

    def stop(self, now_s: float) -> list[Event]:
        """Close every valve, as when the camera is lost."""
        self.plan = None
        return self.timer.close(now_s)

    def fail(self, reason: str, now_s: float) -> list[Event]:
        """Stop for good."""
        self.fault = reason
        return [Event("fault", None, now_s, reason=reason), *self.stop(now_s)]


class ValveTimer:
    def __init__(self, boom: Boom) -> None:
        self._boom = boom
        self._forward: Forward | None = None
        self._valves = [_Valve(nozzle, boom.delay_s) for nozzle in range(boom.nozzles)]
        self._has_opened = False

    def commands(self, plan: Plan, travel: Travel, now_s: float, until_s: float) -> list[Event]:
        """Return the commands that fall due by `until_s`, or are already overdue."""
        if plan.forward != self._forward:
            if self._has_opened:
                raise Fault("The machine has gone further the other way, so its direction is unknown. Give --forward.")
            self._forward = plan.forward
            self._valves = [_Valve(valve.nozzle, self._boom.delay_s) for valve in self._valves]
        events = []
        for valve, spans in zip(self._valves, plan.spans, strict=True):
            events += valve.commands(spans, travel, now_s, until_s)
        self._has_opened |= bool(events)
        return in_order(events)

    def pause(self, at_s: float, now_s: float) -> list[Event]:
        """Close the open valves. They open again if the next plan asks for it."""
        return in_order([valve.close(at_s, now_s) for valve in self._valves if valve.is_open])

    def close(self, now_s: float) -> list[Event]:
        return [valve.close(now_s, now_s) for valve in self._valves]


class _Valve:
    def __init__(self, nozzle: int, delay_s: float) -> None:
        self.nozzle, self._delay_s = nozzle, delay_s
        self.is_open = False
        self._last_at_s = -math.inf
        self._committed = -math.inf  # commands up to here have gone out, and cannot be taken back
        self._furthest = -math.inf

    def commands(self, spans: Sequence[Span], travel: Travel, now_s: float, until_s: float) -> list[Event]:
        self._furthest = max(self._furthest, travel.position)
        if travel.speed < STANDING_M_PER_S:  # a standing boom would flood one spot, and a backing one spray twice
            self._committed = self._furthest
            return [self.close(now_s, now_s)] if self.is_open else []
        here, horizon = (travel.position_at(time_s + self._delay_s) for time_s in (now_s, until_s))
        spans = [span for span in spans if span[1] > self._committed + _SHORTEST_SPAN_M]
        events = []
        reached = max(here, self._committed)
        goes_on = spans and spans[0][0] <= reached + _SHORTEST_SPAN_M
        if self.is_open and not goes_on:  # its weed has moved, or is no weed
            events.append(self._switch(reached, travel, now_s))
        for start, stop in spans:
            start = max(start, self._committed)
            if not self.is_open and start <= horizon:
                events.append(self._switch(start, travel, now_s))
            if not self.is_open or stop > horizon:
                break
            events.append(self._switch(stop, travel, now_s))
        return events

    def close(self, at_s: float, now_s: float) -> Event:
        """Close at a time or, if a command for later has gone out, right after it."""
        self.is_open, self._last_at_s = False, max(at_s, self._last_at_s)
        return Event("close", self.nozzle, self._last_at_s, max(0.0, now_s - self._last_at_s))

    def _switch(self, position: float, travel: Travel, now_s: float) -> Event:
        self.is_open, self._committed = not self.is_open, position
        self._last_at_s = max(self._last_at_s, travel.time_at(position) - self._delay_s)
        late_s = max(0.0, now_s - self._last_at_s)
        return Event("open" if self.is_open else "close", self.nozzle, self._last_at_s, late_s, late_s * travel.speed)


def in_order(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.at_s)
