"""From a camera's frames to valve times, a frame at a time."""

import math
import time
from collections.abc import Callable, Sequence

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.masks import Masks
from bindweed_cli.imaging.images import Image
from bindweed_cli.spray.boom import Boom
from bindweed_cli.spray.course import Fault
from bindweed_cli.spray.lookout import Lookout, Sight
from bindweed_cli.spray.valves import Event, Valves

__all__ = ["Boom", "Sprayer"]


class Sprayer:
    """Call `update` with every frame, and pass the events on to the valves.

    If `detect` gives masks, as a detector's `segment` does, valves open for a weed's leaves and not its box.
    """

    def __init__(
        self,
        detect: Callable[[Image], Boxes | Masks],
        names: Sequence[str],
        boom: Boom,
        spray: Sequence[str] = ("weed",),
        spare: Sequence[str] = (),
    ) -> None:
        self.boom, self.names = boom, tuple(names)
        self.lookout, self.valves = Lookout(detect, names, boom, spray, spare), Valves(boom)
        self.sight: Sight | None = None  # the last frame's, if its position was known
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
        events = self.valves.hold(self._until_s, now_s) if time_s > self._until_s else []
        try:
            self.sight = self.lookout.see(frame, time_s)
            if not self.sight:
                return events
            now_s = self._now_s = now_s + time.perf_counter() - start
            self._until_s = self.sight.good_until(now_s)
            events += self.valves.commands(self.sight, self.sight.travel, now_s, self._until_s)
        except Fault as fault:
            return events + self.fail(str(fault), now_s)
        return [*events, Event("heartbeat", None, now_s)]

    def finish(self) -> list[Event]:
        """Return the commands for the weeds still ahead of the nozzles, at the last speed."""
        if self._now_s is None or self.fault:
            return []
        try:
            self.lookout.course.check_ending()
        except Fault as fault:
            return self.fail(str(fault), self._now_s)
        return self.valves.commands(self.sight, self.sight.travel, self._now_s, math.inf) if self.sight else []

    def stop(self, now_s: float) -> list[Event]:
        """Close every valve, as when the camera is lost."""
        self.sight = None
        return self.valves.shut(now_s)

    def fail(self, reason: str, now_s: float) -> list[Event]:
        """Stop for good."""
        self.fault = reason
        return [Event("fault", None, now_s, reason=reason), *self.stop(now_s)]
