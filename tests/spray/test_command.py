import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import pytest
from passes import BLACK, GROUND, drawn_pass, write_video
from samples import ROOT

import bindweed_cli
from bindweed_cli import Boxes

BOOM = ("--model", "beet-int8", "--nozzles", 6, "--width", 0.5, "--offset", 0.4)


def valves_left_open(printed):
    state = {}
    for event in map(json.loads, printed.splitlines()):
        state[event["nozzle"]] = event["event"]
    return [nozzle for nozzle, last in state.items() if last == "open"]


def test_spray_prints_events_and_leaves_every_valve_closed(bindweed):
    frames, pan = drawn_pass()
    write_video("pan.avi", frames)
    printed = bindweed("spray", "pan.avi", *BOOM).stdout
    assert printed.count('"open"') >= pan[1]
    assert printed.count('"heartbeat"') == 33
    assert not valves_left_open(printed)
    assert "no class thistle" in bindweed.error("spray", "pan.avi", *BOOM, "--spray", "thistle")


@pytest.mark.parametrize("hangs", [False, True])
def test_a_live_camera_drops_stale_frames_and_its_loss_closes_every_valve(bindweed, monkeypatch, hangs):
    class Camera:
        frames = 0

        def __init__(self, source):
            pass

        def read(self):
            self.frames += 1
            time.sleep(2 if hangs and self.frames > 100 else 0.002)
            return self.frames <= 100, GROUND[:300]

        isOpened = release = lambda self: True
        get = lambda self, key: 30  # noqa: E731

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(bindweed_cli.Detector, "__call__", lambda *_, **__: time.sleep(0.03) or Boxes.of())
    result = bindweed("spray", "rtsp://me:secret@127.0.0.1/a", *BOOM, "--nozzles", 3, status=1)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(one["event"], one["nozzle"]) for one in events[-3:]] == [("close", 0), ("close", 1), ("close", 2)]
    assert events[-4]["event"] == "fault"
    assert 1 < len(events) - 4 < 50
    assert "Lost camera rtsp://127.0.0.1/a" in result.stderr


def test_a_model_must_be_named(bindweed):
    assert "bindweed map --gt" in bindweed("spray", "pan.avi", *BOOM[2:], status=2).stderr


@pytest.mark.parametrize("name", ["maize", "bonn", "black"])
def test_a_video_without_a_known_position_is_a_fault(bindweed, shared, name):
    if name == "maize":
        video = shared / "field/maize-rows.mp4"
    elif name == "bonn":
        paths = sorted((shared / "data/bonn").rglob("*.jpg"))[:8]
        video = write_video("bonn.avi", [cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2) for path in paths])
    else:
        video = write_video("black.avi", [BLACK] * 40)
    result = bindweed("spray", video, *BOOM, status=1)
    events = [json.loads(line)["event"] for line in result.stdout.splitlines()]
    assert events[-7:] == ["fault", *["close"] * 6]
    assert "open" not in events
    assert "none late" not in result.stderr


def test_a_record_keeps_the_events_and_every_frame_even_after_a_fault(bindweed):
    frames = drawn_pass()[0][:12]
    printed = [
        bindweed("spray", write_video("pan.avi", frames), *BOOM, "--record", "kept").stdout,
        bindweed("spray", write_video("pan.avi", [*frames, frames[0] * 0]), *BOOM, "--record", "kept", status=1).stdout,
    ]
    assert sorted(path.read_text() for path in Path("kept").glob("*.jsonl")) == sorted(printed)
    counts = [cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) for path in Path("kept").glob("*.mp4")]
    assert sorted(counts) == [12, 13]


@pytest.mark.parametrize("live", [[], ["--replay"]])
def test_a_record_on_a_full_disk_is_a_fault_whose_closes_are_still_printed(bindweed, live):
    video = write_video("pass.avi", [GROUND[top : top + 300] for top in range(2700, 2600, -2)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        result = bindweed("spray", video, *BOOM, "--record", "kept", *live, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [json.loads(line)["event"] for line in result.stdout.splitlines()[-7:]] == ["fault", *["close"] * 6]
    assert "Cannot write" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--valves", "gpio:2,3,4,5,6,7", "--forward", "up"], "--replay"),
        (["--valves", "gpio:2,3,4,5,6,7", "--replay"], "--forward"),
        (["--valves", "gpio:2,3,4,5,6,6", "--replay", "--forward", "up"], "6 different pins"),
        (["--valves", "usb", "--replay", "--forward", "up"], "serial:"),
        (["--travel", "encoder:5", "--replay", "--forward", "up"], "pulses per metre"),
        (["--test"], "needs --valves"),
    ],
)
def test_a_wrong_call_touches_no_valve(bindweed, arguments, message):
    assert message in bindweed("spray", "pan.avi", *BOOM, *arguments, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGTSTP])
def test_a_signal_closes_an_open_valve_while_the_detector_hangs(number):
    """The valves' own lease is made endless, so that only the signal can close them."""
    write_video("pass.avi", [GROUND[top : top + 300] for top in (2700, 2690, 2680)], rate=1)
    program = """
import itertools, signal, time, bindweed_cli as b
from bindweed_cli.commands.main import main
from bindweed_cli.spray import lookout, scheduler
for name in "SIGHUP", "SIGTSTP":
    signal.signal(getattr(signal, name), signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
lookout._LEAST_LEASE_S = lookout._MOST_LEASE_S = scheduler._STALL_S = 60
calls = itertools.count()
b.Detector.__call__ = lambda *_, **__: time.sleep(60 * next(calls)) or b.Boxes.of([0, 0, 0.1, 1], [1])
main()
"""
    far, near = pty.openpty()
    call = ["spray", "pass.avi", *BOOM, "--offset", 0, "--margin", 0.01, "--speed", 0.021, "--forward", "up"]
    call += ["--replay", "--valves", f"serial:{os.ttyname(near)}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with (
        subprocess.Popen(
            [sys.executable, "-c", program, *map(str, call)], stdout=subprocess.PIPE, env=environment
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
