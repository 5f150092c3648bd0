import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from passes import GROUND, NAMES, write_video
from samples import ROOT

from bindweed_cli import Boom, Boxes, Sprayer
from bindweed_cli.imaging.video import Frame
from bindweed_cli.spray import planner
from bindweed_cli.spray.running import run_live

BOOM = ("--model", "beet-int8", "--nozzles", 6, "--width", 0.5)
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(str(ROOT / one) for one in ("", "tests", "examples"))}


@pytest.mark.slow
def test_a_thousand_bursts_of_signals_each_leave_every_pin_closed_and_the_process_ended():
    call = [sys.executable, Path(__file__).with_name("signal_bursts.py")]
    runs = [subprocess.Popen([*call, str(first), str(first + 250)], env=ENVIRONMENT) for first in range(0, 1000, 250)]
    assert [run.wait(300) for run in runs] == [0] * 4


def test_a_callers_own_handler_raises_only_once_the_valves_are_closed_and_again_in_the_next_run(monkeypatch):
    monkeypatch.setattr(planner, "_MIN_TIMEOUT_S", 1.5)
    states = []

    class Valves:
        def switch(self, is_open):
            if any(is_open) or any(states[-1:]):
                os.kill(os.getpid(), signal.SIGUSR1)
                time.sleep(0.02)
            states.append(is_open[0])

    def frames():
        yield Frame(0, 0.0, GROUND[:300], time.perf_counter())
        while True not in states:
            time.sleep(0.01)

    def handler(*_):
        raise TimeoutError

    usual = signal.signal(signal.SIGUSR1, handler)
    try:
        for _ in range(2):
            states.clear()
            sprayer = Sprayer(lambda _: Boxes.of([0, 0, 1, 1], [1]), NAMES, Boom(1, 0.4, 0, 0, 0, 0.03, "up"))
            with pytest.raises(TimeoutError):
                run_live(sprayer, frames(), print, Valves())
            assert (True in states, states[-1]) == (True, False)
            assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, usual)


def test_a_signal_ends_a_process_that_is_stuck_on_a_full_pipe():
    program = """
from bindweed_cli.spray import signals
signals._GRACE_S = 0.1
with signals.deferred(ends_process=True):
    print("x" * 10**6)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=ENVIRONMENT) as run:
        run.stdout.read(1)
        run.terminate()
        assert run.wait(20) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTSTP])
def test_a_signal_closes_an_open_valve_while_the_detector_hangs(number):
    """The valves' own timeout is made endless, so that only the signal can close them."""
    write_video("pass.avi", [GROUND[top : top + 300] for top in (2700, 2690, 2680)], rate=1)
    program = """
import itertools, signal, time, bindweed_cli as b
from bindweed_cli.commands.main import main
from bindweed_cli.spray import hardware, planner, running
for name in "SIGHUP", "SIGTSTP":
    signal.signal(getattr(signal, name), signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
planner._MIN_TIMEOUT_S = planner._MAX_TIMEOUT_S = 60
hardware._BOOT_S = 0
calls = itertools.count()
b.Detector.__call__ = lambda *_, **__: time.sleep(60 * next(calls)) or b.Boxes.of([0, 0, 0.1, 1], [1])
main()
"""
    far, near = pty.openpty()
    call = ["spray", "pass.avi", *BOOM, "--offset", 0, "--margin", 0.01, "--speed", 0.021, "--forward", "up"]
    call += ["--replay", "--valves", f"serial:{os.ttyname(near)}"]
    with (
        subprocess.Popen(
            [sys.executable, "-c", program, *map(str, call)], stdout=subprocess.PIPE, env=ENVIRONMENT
        ) as run,
        open(far, "rb") as line,
    ):
        first = json.loads(run.stdout.readline())
        while first["event"] != "open":
            first = json.loads(run.stdout.readline())
        run.send_signal(number)
        printed = run.communicate(timeout=20)[0].decode()
        os.close(near)
        states = [one.split()[1] for one in line.read1(2**16).splitlines()]
    assert run.returncode == (1 if number == signal.SIGINT else 128 + number)
    assert (states[0], states[-2], states[-1]) == (b"0", b"1", b"0")
    assert [json.loads(one)["event"] for one in printed.splitlines()[-6:]] == ["close"] * 6
