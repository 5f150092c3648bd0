"""The fail-safe loops: however one ends, every valve is closed."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty

from bindweed_cli.imaging.cameras import Frame
from bindweed_cli.spray.course import Fault
from bindweed_cli.spray.drivers import Driver
from bindweed_cli.spray.lookout import Sight
from bindweed_cli.spray.odometers import Odometer
from bindweed_cli.spray.scheduler import TICK_S, Scheduler
from bindweed_cli.spray.sprayer import Sprayer
from bindweed_cli.spray.valves import Event

Report = Callable[[Event], None]
Watch = Callable[[Frame, Sight | None], None]

# Each would otherwise end or freeze the process with its valves as they are.
_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK")
_THREAD_TURN_S = 0.0002  # Python's own 5 ms would hold up a switch
_ON_TIME_S = 0.002
_CLICK_S = 0.3


@dataclass
class Tally:
    openings: int = 0
    late: int = 0
    worst_m: float = 0.0

    def add(self, event: Event) -> None:
        if event.event == "open":
            self.openings += 1
            self.late += event.late_s > _ON_TIME_S
            self.worst_m = max(self.worst_m, event.late_m)


def run_recorded(sprayer: Sprayer, frames: Iterable[Frame], report: Report, watch: Watch | None = None) -> None:
    """Report the valve times of a video's every frame, as fast as they can be had."""
    origin = time.perf_counter()

    def send(events: list[Event]) -> None:
        for event in events:
            report(event)

    with _signals_as_exits():
        try:
            for frame in frames:
                origin = frame.arrived - frame.time_s
                send(sprayer.update(frame.pixels, frame.time_s, time.perf_counter() - origin))
                if sprayer.fault:
                    break
                if watch:
                    watch(frame, sprayer.sight)
            send(sprayer.finish())
        except Exception as error:
            send(sprayer.fail(str(error), time.perf_counter() - origin))
            raise
        except BaseException:
            send(sprayer.stop(time.perf_counter() - origin))
            raise
    if sprayer.fault:
        raise Fault(sprayer.fault)


def run_live(
    sprayer: Sprayer,
    frames: Iterable[Frame],
    report: Report,
    driver: Driver | None = None,
    odometer: Odometer | None = None,
    watch: Watch | None = None,
) -> None:
    """Spray until the frames end, or raise what went wrong.

    One thread looks at the frames, and another switches the valves. The caller's only reports, so it is free to take
    a signal while the detector hangs, and a slow `report` delays no valve.
    """
    scheduler = Scheduler(sprayer, driver, odometer)
    looking = threading.Thread(target=_look, args=(sprayer, frames, scheduler, odometer, watch), daemon=True)
    turn_s = sys.getswitchinterval()
    with _signals_as_exits():
        try:
            sys.setswitchinterval(_THREAD_TURN_S)
            scheduler.start()
            looking.start()
            while not scheduler.is_stopped:
                with suppress(Empty):
                    report(scheduler.events.get(timeout=TICK_S))
        except Exception as error:
            scheduler.stop(error)
        finally:
            scheduler.stop()
            scheduler.join()
            sys.setswitchinterval(turn_s)
            while not scheduler.events.empty():
                report(scheduler.events.get())
            if looking.is_alive():
                looking.join(0.5)  # Python can abort if it exits while a thread is inside a library
    if scheduler.error:
        raise scheduler.error


def _look(
    sprayer: Sprayer, frames: Iterable[Frame], scheduler: Scheduler, odometer: Odometer | None, watch: Watch | None
) -> None:
    try:
        for frame in frames:
            if scheduler.is_stopped:
                return
            origin = scheduler.origin = frame.arrived - frame.time_s
            travel = odometer.travel() if odometer else None
            if travel:
                travel = travel._replace(time_s=travel.time_s - origin)
            sight = sprayer.lookout.see(frame.pixels, frame.time_s, travel)
            scheduler.take(sight)
            if watch:
                watch(frame, sight)
        sprayer.lookout.course.check_ending()
        scheduler.stop()
    except BaseException as error:
        scheduler.stop(error)
    finally:
        if isinstance(frames, Generator):
            frames.close()  # which frees the camera


def click_each(driver: Driver, nozzles: int, announce: Callable[[int], None]) -> None:
    """Open each valve in turn, briefly."""

    def hold(opened: int | None) -> None:
        for _ in range(round(_CLICK_S / TICK_S)):
            driver.switch([nozzle == opened for nozzle in range(nozzles)])
            time.sleep(TICK_S)

    with _signals_as_exits():
        try:
            for nozzle in range(nozzles):
                hold(None)
                announce(nozzle)
                hold(nozzle)
        finally:
            driver.switch([False] * nozzles)


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Leave alone those that the caller handles or ignores."""
    is_main = threading.current_thread() is threading.main_thread()
    known = [getattr(signal, name) for name in _SIGNALS if is_main and hasattr(signal, name)]
    taken = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
