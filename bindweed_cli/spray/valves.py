"""When each valve must open and close. Positions are metres along the boom's path."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Span = tuple[float, float]
_SHORTEST_PAUSE_S = 0.03  # a valve cannot usefully close for less
_STANDING_M_PER_S = 0.02


@dataclass(frozen=True)
class Event:
    """A command that is due at `at_s`. It went out `late_s` after that, in which the boom travels `late_m`."""

    event: Literal["open", "close", "heartbeat"]
    nozzle: int | None
    at_s: float
    late_s: float = 0.0
    late_m: float = 0.0


@dataclass(frozen=True)
class Travel:
    """The boom's position and speed at a frame's time, and the time now."""

    position: float
    speed: float
    time_s: float
    now_s: float


class Valve:
    def __init__(self, nozzle: int, delay_s: float) -> None:
        self._nozzle, self._delay_s = nozzle, delay_s
        self._is_open = False
        self._last_at_s = self.settled = -float("inf")  # commands up to here have gone out, and cannot be taken back

    def commands(self, wanted: Iterable[Span], spared: Iterable[Span], travel: Travel, ahead_s: float) -> list[Event]:
        """Return the commands that fall due within `ahead_s`, or are already overdue."""
        if travel.speed < _STANDING_M_PER_S:  # a standing boom would flood one spot
            self.settled = travel.position
            return [self.shut(travel.now_s)] if self._is_open else []
        horizon = travel.position + travel.speed * (travel.now_s - travel.time_s + self._delay_s + ahead_s)
        spans = [
            span
            for span in _without(_merged(wanted, _SHORTEST_PAUSE_S * travel.speed), _merged(spared, 0))
            if span[1] > self.settled
        ]
        events = []
        here = travel.position + travel.speed * (travel.now_s - travel.time_s + self._delay_s)
        if self._is_open and not (
            spans and spans[0][0] <= max(here, self.settled)
        ):  # its weed has moved, or is no weed
            events.append(self._switch(max(here, self.settled), travel))
        for start, stop in spans:
            if not self._is_open and start <= horizon:
                events.append(self._switch(max(start, self.settled), travel))
            if not self._is_open or stop > horizon:
                break
            events.append(self._switch(stop, travel))
        return events

    def shut(self, now_s: float) -> Event:
        """Close now or, if a command for later has gone out, right after it."""
        self._is_open, self._last_at_s = False, max(now_s, self._last_at_s)
        return Event("close", self._nozzle, self._last_at_s)

    def _switch(self, position: float, travel: Travel) -> Event:
        self._is_open, self.settled = not self._is_open, position
        self._last_at_s = max(
            self._last_at_s, travel.time_s + (position - travel.position) / travel.speed - self._delay_s
        )
        late_s = max(0.0, travel.now_s - self._last_at_s)
        return Event("open" if self._is_open else "close", self._nozzle, self._last_at_s, late_s, late_s * travel.speed)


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
                left += [(start, low)] * (low > start)
                start = high
        left += [(start, stop)] * (stop > start)
    return left
