"""A thread that switches each valve at its time, and closes them all when anything else falls behind."""

import bisect
import math
import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from bindweed_cli.spray.course import Fault
from bindweed_cli.spray.drivers import Driver
from bindweed_cli.spray.lookout import Sight
from bindweed_cli.spray.odometers import Odometer
from bindweed_cli.spray.sprayer import Sprayer
from bindweed_cli.spray.valves import Event

TICK_S = 0.015
_AHEAD_S = 2 * TICK_S  # real valves are decided as late as can be, on the newest travel
_STALL_S = 2.0
_MOST_UNREAD = 100_000


class Scheduler:
    """Puts what happened on `events`. Without a driver, commands go there before they are due."""

    def __init__(self, sprayer: Sprayer, driver: Driver | None, odometer: Odometer | None) -> None:
        self._valves, self._driver, self._odometer = sprayer.valves, driver, odometer
        self.events: SimpleQueue[Event] = SimpleQueue()
        self.error: BaseException | None = None
        self.is_open = [False] * sprayer.boom.nozzles
        self.is_stopped = False
        self.origin: float | None = None  # time 0 of the frames, by time.perf_counter
        self._granted: tuple[Sight, float] | None = None  # and until when
        self._stalls_at_s = math.inf
        self._pending: list[Event] = []
        self._speed, self._woke = 0.0, math.inf
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def now_s(self) -> float:
        return 0.0 if self.origin is None else time.perf_counter() - self.origin

    def start(self) -> None:
        self._thread.start()

    def take(self, sight: Sight | None) -> None:
        """Call this after every frame."""
        now_s = self.now_s()
        if time.perf_counter() > self._woke + _STALL_S:
            raise Fault("The valves' driver hangs.")
        self._stalls_at_s = now_s + _STALL_S + (sight.lease_s if sight else 0.0)
        if sight:
            self._granted = sight, sight.good_until(now_s)
            self._wake.set()

    def stop(self, error: BaseException | None = None) -> None:
        """Close every valve, from any thread. The first call gives the reason."""
        if not self.is_stopped:
            self.error, self.is_stopped = error, True
        self._wake.set()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join(_STALL_S)
        if self._thread.is_alive():
            self.error = self.error or Fault("The valves' driver hangs.")
            self._close_all()

    def _run(self) -> None:
        told = None
        try:
            if self._driver:
                _ask_for_priority()
            while not self.is_stopped:
                self._wake.clear()
                granted = self._granted
                self._pass_on(self._commands(granted))
                if granted is not told:
                    told = granted
                    self.events.put(Event("heartbeat", None, self.now_s()))
                self._wake.wait(self._sleep_s(granted))
        except BaseException as error:
            self.stop(error)
        finally:
            self._close_all()

    def _commands(self, granted: tuple[Sight, float] | None) -> list[Event]:
        now_s, self._woke = self.now_s(), time.perf_counter()
        if now_s > self._stalls_at_s:
            raise Fault(f"No frame has been finished for {_STALL_S:g} s: the camera or the detector has stalled.")
        if self.events.qsize() > _MOST_UNREAD:
            raise Fault("Nothing reads the events.")
        measured = self._odometer.travel() if self._odometer else None
        if not granted:
            return []
        sight, until_s = granted
        if now_s >= until_s:
            return self._valves.hold(until_s, now_s)
        travel = measured._replace(time_s=now_s) if measured else sight.travel
        self._speed = max(0.0, travel.speed)
        ahead_s = _AHEAD_S if self._driver else 3 * _AHEAD_S
        return self._valves.commands(sight, travel, now_s, min(until_s, now_s + ahead_s))

    def _pass_on(self, commands: list[Event]) -> None:
        if self._driver:
            self._pending = sorted(self._pending + commands, key=lambda event: event.at_s)
            count = bisect.bisect(self._pending, self.now_s(), key=lambda event: event.at_s)
            commands, self._pending = self._pending[:count], self._pending[count:]
        is_open = list(self.is_open)
        for command in commands:
            is_open[command.nozzle or 0] = command.event == "open"
        self.is_open = is_open
        if self._driver:  # once, so that an opening that has wholly passed does not squirt in the wrong place
            self._driver.switch(is_open)
            now_s = self.now_s()
            commands = [
                replace(one, late_s=now_s - one.at_s, late_m=(now_s - one.at_s) * self._speed) for one in commands
            ]
        for command in commands:
            self.events.put(command)

    def _sleep_s(self, granted: tuple[Sight, float] | None) -> float:
        now_s = self.now_s()
        waits = [TICK_S, *(event.at_s - now_s for event in self._pending[:1])]
        if granted and any(self.is_open):
            waits.append(granted[1] - now_s)
        return max(0.0, min(waits))

    def _close_all(self) -> None:
        self.is_open = [False] * len(self.is_open)
        try:
            if self._driver:
                self._driver.switch(self.is_open)
        except Exception as error:
            self.error = self.error or error
        now_s = self.now_s()
        if self.error:
            self.events.put(Event("fault", None, now_s, reason=str(self.error) or type(self.error).__name__))
        closes = [Event("close", nozzle, now_s) for nozzle in range(len(self.is_open))]
        for event in closes if self._driver else self._valves.shut(now_s):
            self.events.put(event)


def _ask_for_priority() -> None:
    """On Linux, let this thread go before ordinary work as it wakes, if the user is allowed to."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
