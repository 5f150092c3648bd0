import json
import resource
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from passes import BLACK, GROUND, drawn_pass, write_video
from samples import blob_model, write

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
@pytest.mark.slow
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
        (["--valves", "gpio:2,3,4,5,6,7", "--travel", "encoder:5@9", "--replay", "--forward", "up"], "share a pin"),
        (["--test"], "needs --valves"),
    ],
)
def test_a_wrong_call_touches_no_valve(bindweed, arguments, message):
    assert message in bindweed("spray", "pan.avi", *BOOM, *arguments, status=2).stderr


def noise(level, deviation, seed):
    return np.random.default_rng(seed).normal(level, deviation, GROUND[:300].shape).clip(0, 255).astype(np.uint8)


def mud(seed):
    blotches = cv2.resize(np.random.default_rng(0).normal(1, 0.15, (5, 7)), (400, 300), interpolation=cv2.INTER_CUBIC)
    return (blotches[..., None] * (40, 60, 85) + noise(10, 2, seed)).astype(np.uint8)


@pytest.mark.parametrize("blind", [partial(noise, 14, 8), partial(noise, 30, 8), mud], ids=["14", "30", "mud"])
def test_a_picture_that_shows_nothing_is_a_fault_whatever_the_model_finds(bindweed, monkeypatch, blind):
    monkeypatch.setattr(bindweed_cli.Detector, "__call__", lambda *_, **__: Boxes.of([0, 0, 1, 1], [1]))
    frames = [GROUND[top : top + 300] for top in range(2700, 2300, -16)] + [blind(seed) for seed in range(30)]
    result = bindweed("spray", write_video("pass.avi", frames), *BOOM, "--speed", 0.5, "--forward", "up", status=1)
    assert "Check the camera, its lens" in result.stderr
    assert result.stdout.count("heartbeat") == 25
    assert '"open"' in result.stdout
    assert not valves_left_open(result.stdout)


@pytest.mark.parametrize("side", [np.s_[:150], np.s_[150:], np.s_[:, :200], np.s_[:, 200:]])
@pytest.mark.parametrize("level", [5, 30])
def test_a_picture_with_one_blind_side_opens_nothing_and_is_a_fault(side, level):
    boom = bindweed_cli.Boom(4, 0.4, 0.3, speed_m_per_s=0.5, forward="up")
    sprayer, events = bindweed_cli.Sprayer(lambda _: Boxes.of([0, 0, 1, 1], [0]), ["weed"], boom), []
    for number in range(10):
        frame = GROUND[2700 - 20 * number :][:300].copy()
        frame[side] = noise(level, 8, number)[side]
        events += sprayer.update(frame, number / 25)
    assert sprayer.fault
    assert {event.event for event in events} == {"fault", "close"}


def test_a_grey_video_is_refused(bindweed):
    frames = [cv2.cvtColor(cv2.cvtColor(one, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR) for one in drawn_pass()[0][:5]]
    assert "has no colour" in bindweed.error("spray", write_video("grey.avi", frames), *BOOM)
    assert "has no colour" in bindweed("detect", "grey.avi", status=1).stderr
    line = json.loads(Path("predictions/grey.jsonl").read_text().splitlines()[0])
    assert (line["objects"], line["unusable"]) == ([], "has no colour")


def test_ground_that_passes_between_frames_is_a_fault(bindweed):
    video = write_video("pass.avi", [GROUND[top : top + 300] for top in (2700, 2300, 1900)], rate=5)
    assert "0.12 m of ground passed unseen" in bindweed.error(
        "spray", video, *BOOM, "--speed", 2.475, "--forward", "up"
    )


def test_the_weeds_are_the_classes_that_are_not_crop(bindweed):
    ground = GROUND[:400].copy()
    ground[100:124, 40:64] = 0, 255, 0
    video = write_video("pass.avi", [ground[top : top + 300] for top in range(100, 0, -20)])
    call = ["spray", video, *BOOM, "--model", blob_model()]  # which finds its second class
    write("blobs.names", "sugar beet\nbindweed\n")
    assert "--crop" in bindweed.error(*call)
    assert '"open"' in bindweed(*call, "--crop", "sugar beet").stdout
    assert '"open"' in bindweed(*call, "--spray", "bindweed", "--tile", 256).stdout
    assert '"open"' not in bindweed(*call, "--crop", "bindweed").stdout
    assert "nothing to spray" in bindweed.error(*call, "--crop", "bindweed", "--crop", "sugar beet")

    detector, boom = bindweed_cli.load("blobs.cfg", crops=["sugar beet"]), bindweed_cli.Boom(2, 0.4, 0, 0, 0, 1, "up")
    assert bindweed_cli.Sprayer(detector, detector.names, boom).update(ground[:300], 0)[0].event == "open"
    with pytest.raises(bindweed_cli.BindweedError, match="crop"):
        bindweed_cli.Sprayer(lambda frame: detector(frame), detector.names, boom)
