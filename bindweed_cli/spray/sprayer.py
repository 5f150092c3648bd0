"""From a camera's frames to valve times, a frame at a time."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from bindweed_cli.imaging.images import Image
from bindweed_cli.model.record import Record
from bindweed_cli.spray.boom import Boom, Fault
from bindweed_cli.spray.planner import Detect, Plan, Planner
from bindweed_cli.spray.valves import Event, ValveTimer

__all__ = ["Boom", "Sprayer"]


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
        function, blank = (
            getattr(detect, "func", detect),
            Record((), (0, 0), False, "darknet", 32, grey=not needs_colour),
        )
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
