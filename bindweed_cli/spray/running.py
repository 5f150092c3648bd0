"""The fail-safe loops: however one ends, every valve is closed."""

import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from queue import Empty

from bindweed_cli.imaging.cameras import Frame
from bindweed_cli.spray import signals
from bindweed_cli.spray.boom import Fault
from bindweed_cli.spray.drivers import Driver
from bindweed_cli.spray.odometers import Odometer
from bindweed_cli.spray.planner import Plan, Planner
from bindweed_cli.spray.scheduler import STALL_S, TICK_S, Scheduler
from bindweed_cli.spray.sprayer import Sprayer
from bindweed_cli.spray.valves import Event

Report = Callable[[Event], None]
Watch = Callable[[Frame, Plan | None], None]

_SWITCH_INTERVAL_S = 0.0002  # between threads: Python's own 5 ms would hold up a valve
_CLICK_S = 0.3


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
    scheduler = Scheduler(sprayer, driver, odometer)
    planning = threading.Thread(target=_plan, args=(sprayer.planner, frames, scheduler, odometer, watch), daemon=True)
    usual_interval_s = sys.getswitchinterval()
    scheduler.start()
    try:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        planning.start()
        while not (scheduler.is_stopped or signals.pending):
            with suppress(Empty):
                report(scheduler.events.get(timeout=TICK_S))
    except Exception as error:
        scheduler.stop(error)
    finally:
        scheduler.stop()
        scheduler.join(STALL_S)
        if scheduler.is_alive():
            scheduler.error = scheduler.error or Fault("The valves' driver hangs.")
            scheduler.close_valves()
        sys.setswitchinterval(usual_interval_s)
        try:
            while not scheduler.events.empty():
                report(scheduler.events.get())
        finally:
            planning.join(STALL_S)  # Python can abort if it exits while a thread is inside a library
    if scheduler.error:
        raise scheduler.error


def _plan(
    planner: Planner, frames: Iterable[Frame], scheduler: Scheduler, odometer: Odometer | None, watch: Watch | None
) -> None:
    try:
        for frame in frames:
            if scheduler.is_stopped:
                return
            origin = scheduler.origin = frame.arrived - frame.time_s
            reading = odometer.travel() if odometer else None
            plan = planner.update(
                frame.pixels, frame.time_s, reading and reading._replace(time_s=reading.time_s - origin)
            )
            if plan:
                scheduler.take(plan)
            if watch:
                watch(frame, plan)
        planner.odometry.check_ending()
        scheduler.stop()
    except BaseException as error:
        scheduler.stop(error)
    finally:
        if isinstance(frames, Generator):
            frames.close()  # which frees the camera


@signals.deferred()
def click_each(driver: Driver, nozzles: int, announce: Callable[[int], None]) -> None:
    """Open each valve in turn, briefly."""

    def hold(opened: int | None) -> None:
        until = time.perf_counter() + _CLICK_S
        while time.perf_counter() < until and not signals.pending:
            driver.switch([nozzle == opened for nozzle in range(nozzles)])
            time.sleep(TICK_S)

    try:
        for nozzle in range(nozzles):
            hold(None)
            if not signals.pending:
                announce(nozzle)
            hold(nozzle)
    finally:
        driver.switch([False] * nozzles)
