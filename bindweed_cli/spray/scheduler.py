"""A thread that switches each valve at its time, and closes them all when anything else falls behind."""

import math
import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from bindweed_cli.spray import signals
from bindweed_cli.spray.boom import Fault, Travel
from bindweed_cli.spray.drivers import Driver
from bindweed_cli.spray.odometers import Odometer
from bindweed_cli.spray.planner import Plan
from bindweed_cli.spray.sprayer import Sprayer
from bindweed_cli.spray.valves import Event, in_order

TICK_S = 0.015
STALL_S = 2.0
_AHEAD_S = 2 * TICK_S  # real valves are decided as late as can be, on the newest travel
_MAX_UNREAD = 100_000
_CLOSING_TRIES = 3


class Scheduler(threading.Thread):
    """Puts what happened on `events`. Without a driver, commands go there before they are due."""

    def __init__(self, sprayer: Sprayer, driver: Driver | None, odometer: Odometer | None) -> None:
        super().__init__(daemon=True)
        self._timer, self._driver, self._odometer = sprayer.timer, driver, odometer
        self.events: SimpleQueue[Event] = SimpleQueue()
        self.error: BaseException | None = None
        self.is_stopped = False
        self.origin: float | None = None  # time 0 of the frames, by time.perf_counter
        self._is_open = [False] * sprayer.boom.nozzles
        self._newest: tuple[Plan, float] | None = None  # with its deadline
        self._stalls_at_s = self._woke = math.inf
        self._queued: list[Event] = []
        self._wake = threading.Event()

    def now_s(self) -> float:
        return 0.0 if self.origin is None else time.perf_counter() - self.origin

    def take(self, plan: Plan) -> None:
        now_s = self.now_s()
        if time.perf_counter() > self._woke + STALL_S:
            raise Fault("The valves' driver hangs.")
        self._newest = plan, plan.deadline(now_s)
        if plan.deadline(now_s) > now_s or self._stalls_at_s == math.inf:
            self._stalls_at_s = now_s + plan.timeout_s + STALL_S
        self._wake.set()

    def stop(self, error: BaseException | None = None) -> None:
        """Close every valve, from any thread. The first call gives the reason."""
        if not self.is_stopped:
            self.error, self.is_stopped = error, True
        self._wake.set()

    def run(self) -> None:
        announced = None
        try:
            if self._driver:
                with suppress(AttributeError, OSError):  # real-time priority, where the user is allowed it
                    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
            while not (self.is_stopped or signals.pending):
                self._wake.clear()
                newest = self._newest
                self._switch(self._commands(newest), max(0.0, newest[0].travel.speed) if newest else 0.0)
                if newest is not announced:
                    announced = newest
                    self.events.put(Event("heartbeat", None, self.now_s()))
                due = [event.at_s for event in self._queued[:1]] + (
                    [newest[1]] if newest and any(self._is_open) else []
                )
                self._wake.wait(min([TICK_S, *(at_s - self.now_s() for at_s in due)]))
        except BaseException as error:
            self.stop(error)
        finally:
            self.stop()
            self.close_valves()

    def close_valves(self) -> None:
        for _ in range(_CLOSING_TRIES):
            try:
                if self._driver:
                    self._driver.switch([False] * len(self._is_open))
                break
            except Exception as error:
                self.error = self.error or error
        now_s = self.now_s()
        if self.error:
            self.events.put(Event("fault", None, now_s, reason=str(self.error) or type(self.error).__name__))
        closes = [Event("close", nozzle, now_s) for nozzle in range(len(self._is_open))]
        for event in closes if self._driver else self._timer.close(now_s):
            self.events.put(event)

    def _commands(self, newest: tuple[Plan, float] | None) -> list[Event]:
        now_s, self._woke = self.now_s(), time.perf_counter()
        if now_s > self._stalls_at_s:
            raise Fault(
                f"No frame was ready in time for {STALL_S:g} s: the camera or the detector lags or has stalled."
            )
        if self.events.qsize() > _MAX_UNREAD:
            raise Fault("Nothing reads the events.")
        reading = self._odometer.travel() if self._odometer else None
        if not newest:
            return []
        plan, until_s = newest
        if now_s >= until_s:
            return self._timer.pause(until_s, now_s)
        travel = plan.travel
        if reading and plan.odometer_zero is not None:
            travel = Travel(reading.position - plan.odometer_zero, reading.speed, now_s)
        ahead_s = _AHEAD_S if self._driver else 3 * _AHEAD_S
        return self._timer.commands(plan, travel, now_s, min(until_s, now_s + ahead_s))

    def _switch(self, commands: list[Event], speed: float) -> None:
        if self._driver:
            queued, now_s = in_order(self._queued + commands), self.now_s()
            commands = [event for event in queued if event.at_s <= now_s]
            self._queued = queued[len(commands) :]
        for command in commands:
            self._is_open[command.nozzle or 0] = command.event == "open"
        if self._driver:  # once, so that an opening that has wholly passed does not squirt in the wrong place
            self._driver.switch(list(self._is_open))
            now_s = self.now_s()
            commands = [replace(one, late_s=now_s - one.at_s, late_m=(now_s - one.at_s) * speed) for one in commands]
        for command in commands:
            self.events.put(command)
