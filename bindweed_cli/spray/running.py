"""The fail-safe loops: however one ends, every valve is closed."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue

from bindweed_cli.imaging.video import Frame
from bindweed_cli.spray import signals
from bindweed_cli.spray.boom import Fault, Travel
from bindweed_cli.spray.hardware import Driver, Odometer
from bindweed_cli.spray.planner import Plan
from bindweed_cli.spray.sprayer import Event, Sprayer, in_order

Report = Callable[[Event], None]
Watch = Callable[[Frame, Plan | None], None]

_TICK_S, _STALL_S, _CLICK_S = 0.015, 2.0, 0.3
_SWITCH_INTERVAL_S = 0.0002  # between threads: Python's own 5 ms would hold up a valve
_MAX_UNREAD, _CLOSING_TRIES = 100_000, 3


@signals.deferred()
def run_recorded(sprayer: Sprayer, frames: Iterable[Frame], report: Report, watch: Watch | None = None) -> None:
    """Report the valve times of a video's every frame, as fast as they can be had."""
    origin = time.perf_counter()

    def send(events: list[Event]) -> None:
        for event in events:
            report(event)

    try:
        for frame in frames:
            origin = frame.arrived - frame.time_s
            send(sprayer.update(frame.pixels, frame.time_s, time.perf_counter() - origin))
            if sprayer.fault or signals.pending:
                break
            if watch:
                watch(frame, sprayer.plan)
        send(sprayer.stop(time.perf_counter() - origin) if signals.pending else sprayer.finish())
    except Exception as error:
        send(sprayer.fail(str(error), time.perf_counter() - origin))
        raise
    if sprayer.fault:
        raise Fault(sprayer.fault)


@signals.deferred()
def run_live(
    sprayer: Sprayer,
    frames: Iterable[Frame],
    report: Report,
    driver: Driver | None = None,
    odometer: Odometer | None = None,
    watch: Watch | None = None,
) -> None:
    """Spray until the frames end, or raise what went wrong.

    One thread plans, and another switches the valves. The caller's only reports, so a slow `report` delays no valve.
    """
    scheduler = _Scheduler(sprayer, driver, odometer)
    planning = threading.Thread(target=scheduler.plan, args=(frames, watch), daemon=True)
    usual_interval_s = sys.getswitchinterval()
    scheduler.start()
    try:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        planning.start()
        while not (scheduler.is_stopped or signals.pending):
            with suppress(Empty):
                report(scheduler.events.get(timeout=_TICK_S))
    except Exception as error:
        scheduler.stop(error)
    finally:
        scheduler.stop()
        scheduler.join(_STALL_S)
        if scheduler.is_alive():
            scheduler.error = scheduler.error or Fault("The valves' driver hangs.")
            scheduler.close_valves()
        sys.setswitchinterval(usual_interval_s)
        try:
            while not scheduler.events.empty():
                report(scheduler.events.get())
        finally:
            planning.join(_STALL_S)  # Python can abort if it exits while a thread is inside a library
    if scheduler.error:
        raise scheduler.error


@signals.deferred()
def click_each(driver: Driver, nozzles: int, announce: Callable[[int], None]) -> None:
    """Open each valve in turn, briefly."""

    def hold(opened: int | None) -> None:
        until = time.perf_counter() + _CLICK_S
        while time.perf_counter() < until and not signals.pending:
            driver.switch([nozzle == opened for nozzle in range(nozzles)])
            time.sleep(_TICK_S)

    try:
        for nozzle in range(nozzles):
            hold(None)
            if not signals.pending:
                announce(nozzle)
            hold(nozzle)
    finally:
        driver.switch([False] * nozzles)


class _Scheduler(threading.Thread):
    """A thread that switches each valve at its time, and closes them all when anything else falls behind.

    It puts what happened on `events`. Without a driver, commands go there before they are due.
    """

    def __init__(self, sprayer: Sprayer, driver: Driver | None, odometer: Odometer | None) -> None:
        super().__init__(daemon=True)
        self._planner, self._timer, self._driver, self._odometer = sprayer.planner, sprayer.timer, driver, odometer
        self.events: SimpleQueue[Event] = SimpleQueue()
        self.error: BaseException | None = None
        self.is_stopped = False
        self._origin: float | None = None  # time 0 of the frames, by time.perf_counter
        self._is_open = [False] * sprayer.boom.nozzles
        self._newest: tuple[Plan, float] | None = None  # with its deadline
        self._stalls_at_s = self._woke = math.inf
        self._queued: list[Event] = []
        self._wake = threading.Event()

    def _now_s(self) -> float:
        return 0.0 if self._origin is None else time.perf_counter() - self._origin

    def plan(self, frames: Iterable[Frame], watch: Watch | None) -> None:
        """Run this in another thread."""
        try:
            for frame in frames:
                if self.is_stopped:
                    return
                origin = self._origin = frame.arrived - frame.time_s
                if reading := self._odometer.travel() if self._odometer else None:
                    reading = reading._replace(time_s=reading.time_s - origin)
                if plan := self._planner.update(frame.pixels, frame.time_s, reading):
                    self._take(plan)
                if watch:
                    watch(frame, plan)
            self._planner.odometry.check_ending()
            self.stop()
        except BaseException as error:
            self.stop(error)
        finally:
            if isinstance(frames, Generator):
                frames.close()  # which frees the camera

    def _take(self, plan: Plan) -> None:
        now_s = self._now_s()
        if time.perf_counter() > self._woke + _STALL_S:
            raise Fault("The valves' driver hangs.")
        self._newest = plan, plan.deadline(now_s)
        if plan.deadline(now_s) > now_s or self._stalls_at_s == math.inf:
            self._stalls_at_s = now_s + plan.timeout_s + _STALL_S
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
                    self.events.put(Event("heartbeat", None, self._now_s()))
                next_s = self._queued[0].at_s if self._queued else math.inf
                deadline_s = newest[1] if newest and any(self._is_open) else math.inf
                self._wake.wait(min(_TICK_S, min(next_s, deadline_s) - self._now_s()))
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
        now_s = self._now_s()
        if self.error:
            self.events.put(Event("fault", None, now_s, reason=str(self.error) or type(self.error).__name__))
        closes = [Event("close", nozzle, now_s) for nozzle in range(len(self._is_open))]
        for event in closes if self._driver else self._timer.close(now_s):
            self.events.put(event)

    def _commands(self, newest: tuple[Plan, float] | None) -> list[Event]:
        now_s, self._woke = self._now_s(), time.perf_counter()
        if now_s > self._stalls_at_s:
            raise Fault(f"No fresh frame for {_STALL_S:g} s: the camera or the detector lags, or has stalled.")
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
        ahead_s = _TICK_S * (2 if self._driver else 6)  # real valves are decided late, on the newest travel
        return self._timer.commands(plan, travel, now_s, min(until_s, now_s + ahead_s))

    def _switch(self, commands: list[Event], speed: float) -> None:
        if self._driver:
            queued, now_s = in_order(self._queued + commands), self._now_s()
            commands = [event for event in queued if event.at_s <= now_s]
            self._queued = queued[len(commands) :]
        for command in commands:
            self._is_open[command.nozzle or 0] = command.event == "open"
        if self._driver:  # once, so that an opening that has wholly passed does not squirt in the wrong place
            self._driver.switch(list(self._is_open))
            now_s = self._now_s()
            commands = [replace(one, late_s=now_s - one.at_s, late_m=(now_s - one.at_s) * speed) for one in commands]
        for command in commands:
            self.events.put(command)
