"""Run by test_signals.py. Forks `bindweed spray` on mock pins again and again, and sends each a burst of signals."""

import atexit
import gc
import mmap
import os
import random
import signal
import sys
import time
from types import SimpleNamespace

import cv2
from gpiozero import Device
from gpiozero.pins.mock import MockFactory, MockPin
from passes import GROUND, NAMES

from bindweed_cli import Boom, Boxes
from bindweed_cli.commands import spray
from bindweed_cli.imaging.video import Frame
from bindweed_cli.model.record import Record
from bindweed_cli.spray import planner, signals
from bindweed_cli.spray.hardware import GpioValves

SIGNALS = "INT TERM HUP QUIT TSTP TTOU USR1 USR2 ALRM XCPU ABRT PROF"
NUMBERS = [getattr(signal, f"SIG{name}") for name in SIGNALS.split()]
CALL = "0 --model any --nozzles 3 --width 0.4 --offset 0 --speed 0.021 --forward up --valves gpio:5,6,7"


class SlowPin(MockPin):
    """Shows its level to the parent. It is slow, so that signals arrive between one pin's closing and the next's."""

    def _change_state(self, value):
        if super()._change_state(value):
            time.sleep(0.001)
            levels[int(self.info.name[4:]) - 5] = value


class AllWeeds:
    names, record = NAMES, Record(NAMES, (32, 32), True, "bindweed", 32)

    def __call__(self, frame, threshold):
        return Boxes.of([0, 0, 1, 1], [1])


def frames(in_real_time):
    yield Frame(0, 0.0, GROUND[:300], time.perf_counter())
    while not signals.pending:
        time.sleep(0.01)


def child():
    status = 99
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        spray.command(CALL.split())
    except SystemExit as ending:
        status = ending.code
        atexit._run_exitfuncs()
    finally:
        os._exit(status)


def burst(seed):
    rng = random.Random(seed)
    if not (pid := os.fork()):
        child()
    give_up = time.monotonic() + 30
    while not any(levels[:]) and time.monotonic() < give_up:
        assert not os.waitpid(pid, os.WNOHANG)[0], "it ended before a valve opened"
        time.sleep(0.002)
    was_open = any(levels[:])
    numbers = rng.choices(NUMBERS, k=rng.randint(2, 30))
    for number in numbers:
        os.kill(pid, number)
        time.sleep(rng.choice([0, 0, 0.0001, 0.001, 0.004]))
    status = os.waitpid(pid, os.WUNTRACED)[1]
    if os.WIFSTOPPED(status):
        os.kill(pid, signal.SIGKILL)
    assert os.WIFEXITED(status), (seed, numbers, status)
    assert os.WEXITSTATUS(status) in [1 if number == signal.SIGINT else 128 + number for number in numbers], seed
    assert (was_open, any(levels[:])) == (True, False), (seed, numbers)


if __name__ == "__main__":
    cv2.setNumThreads(0)
    for one in NUMBERS:  # a test runner may have been told to ignore some
        signal.signal(one, signal.default_int_handler if one == signal.SIGINT else signal.SIG_DFL)
    levels, Device.pin_factory = mmap.mmap(-1, 3), MockFactory(pin_class=SlowPin)
    spray.load, spray.Video = lambda *_, **__: AllWeeds(), lambda _: SimpleNamespace(frames=frames)
    planner._MIN_TIMEOUT_S = planner._MAX_TIMEOUT_S = 60  # so that only a signal closes the valves
    planner.Planner(lambda _: Boxes.of(), AllWeeds.record, Boom(1, 1, 0), (), ()).update(GROUND[:300], 0)  # warm up
    GpioValves([5, 6, 7])
    gc.freeze()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        burst(seed)
