import json
import re
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from draw_scenes import soil
from samples import ROOT, mosaic_of, write

import bindweed_cli
from bindweed_cli import Boom, Boxes, Sprayer
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.tracking import Tracker

GROUND = soil(np.random.default_rng(0), 400, 3000).clip(0, 255).astype(np.uint8)
NAMES = ("beet", "weed")


def drive(plants, step, frames, start=2700):
    """Yield 400x300 frames moving up the ground, with perfect detections of (left, top, right, bottom, class)."""
    plants = np.reshape(plants, (-1, 5))
    for top in (start - step * np.arange(frames)).astype(int):
        yield (
            GROUND[top : top + 300],
            Boxes.of((plants[:, :4] - (0, top, 0, top)) / (400, 300, 400, 300), plants[:, 4]).clipped(),
        )


def sprayed(plants, step=10, frames=90, rate=50, turns=0, finish=True, spare=(), **boom):
    """Return (the time when it went out, event) for a boom of four 0.1 m lanes, at 1 mm a pixel."""
    found, events = [], []
    sprayer = Sprayer(
        lambda _: found[-1],
        NAMES,
        Boom(**{"nozzles": 4, "width_m": 0.4, "offset_m": 0.5, "margin_m": 0} | boom),
        spare=spare,
    )
    for number, (frame, boxes) in enumerate(drive(plants, step, frames)):
        for _ in range(turns):
            frame, boxes = (
                np.rot90(frame),
                Boxes.of(boxes.xyxy[:, [1, 2, 3, 0]] * (1, -1, 1, -1) + (0, 1, 0, 1), boxes.classes),
            )
        found.append(boxes)
        events += [(number / rate, event) for event in sprayer.update(np.ascontiguousarray(frame), number / rate)]
    return events + [(frames / rate, event) for event in (sprayer.finish() if finish else sprayer.stop(frames / rate))]


def commands(events):
    return [
        (event.event, event.nozzle, pytest.approx(event.at_s, abs=0.012))
        for _, event in events
        if event.event != "heartbeat"
    ]


def test_a_small_fast_plant_is_one_track_counted_once():
    tracker, ids = Tracker(2), set()
    for frame, boxes in drive([(100, 2500, 120, 2520, 1), (130, 2460, 150, 2480, 1)], 40, 20):
        ids |= set(tracker.update(frame, boxes).ids.tolist())
    assert (len(ids), tracker.counts.tolist()) == (2, [0, 2])


def test_a_missed_frame_keeps_the_track_and_a_flicker_is_not_counted():
    tracker = Tracker(2)
    for number, (frame, boxes) in enumerate(drive([(100, 2700, 140, 2740, 0), (300, 2700, 320, 2720, 1)], 20, 20)):
        tracker.update(frame, boxes[np.where(boxes.classes == 0, number % 3 != 1, number == 4)])
    assert tracker.counts.tolist() == [1, 0]


@pytest.mark.parametrize("step", [25, 60])
def test_a_pan_across_real_photos_counts_each_plant_once(shared, step):
    image, labels = mosaic_of(Reader().load([shared / "data/beet/valid"]), 1, 22)
    detector, width = bindweed_cli.load(), image.shape[1]
    perfect, real = Tracker(2), Tracker(2)
    for left in range(0, width - 512 + 1, step):
        frame = image[:, left : left + 512]
        perfect.update(
            frame, Boxes.of((labels.pixels(width, 512) - (left, 0, left, 0)) / 512, labels.classes).clipped()
        )
        real.update(frame, detector(frame))
    still = np.bincount(bindweed_cli.TiledDetector(detector, 512)(image).classes)
    print(
        f"labels {np.bincount(labels.classes)}, followed {perfect.counts}; detections {still}, followed {real.counts}"
    )
    np.testing.assert_allclose(perfect.counts, np.bincount(labels.classes), rtol=0.05)
    assert real.counts.sum() == pytest.approx(still.sum(), rel=0.05)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("speed", [None, 0.5])
def test_a_weed_on_a_lane_border_opens_both_nozzles_in_good_time(turns, speed):
    # Its near edge starts 0.25 m ahead of the picture's centre, which is 0.5 m ahead of the nozzles.
    events = sprayed(
        [(80, 2550, 120, 2600, 1), (300, 2500, 350, 2550, 0)], turns=turns, speed_m_per_s=speed, delay_s=0.05
    )
    assert commands(events) == [("open", 0, 1.45), ("open", 1, 1.45), ("close", 0, 1.55), ("close", 1, 1.55)]
    assert all(sent < event.at_s and not event.late_s for sent, event in events if event.event != "heartbeat")
    assert sum(event.event == "heartbeat" for _, event in events) == 90


def test_the_opening_follows_the_speed_and_the_margin():
    assert commands(sprayed([(20, 2550, 40, 2600, 1)], step=20, margin_m=0.02)) == [
        ("open", 0, 0.73),
        ("close", 0, 0.82),
    ]


def test_lateness_is_reported_and_not_clamped():
    seen = Boxes.of([0.1, 0.4, 0.2, 0.5], [1])
    sprayer = Sprayer(lambda _: seen, NAMES, Boom(1, 0.4, 0.3, delay_s=0.12, margin_m=0, speed_m_per_s=3, forward="up"))
    event = sprayer.update(GROUND[:300], 0.0)[0]
    assert (event.event, event.at_s) == ("open", pytest.approx(-0.02))
    assert 0.06 <= event.late_m == pytest.approx(3 * event.late_s)


def test_overlapping_openings_merge_and_crops_can_be_spared():
    plants = [(10, 2550, 40, 2600, 1), (50, 2450, 90, 2560, 1), (0, 2480, 30, 2520, 0)]
    assert commands(sprayed(plants)) == [("open", 0, 1.5), ("close", 0, 1.8)]
    assert commands(sprayed(plants, spare=["beet"])) == [
        ("open", 0, 1.5),
        ("close", 0, 1.66),
        ("open", 0, 1.74),
        ("close", 0, 1.8),
    ]


def test_stopping_closes_every_valve_after_its_last_opening():
    assert commands(sprayed([(10, 2400, 40, 2600, 1)], frames=74, finish=False)) == [
        ("open", 0, 1.5),
        ("close", 0, 1.5),
        *(("close", one, 1.48) for one in (1, 2, 3)),
    ]


def test_a_standing_boom_does_not_flood_a_weed():
    frames = list(drive([(10, 2400, 40, 2600, 1)], 10, 110))
    frames[80:80] = [frames[79]] * 10
    found = iter(boxes for _, boxes in frames)
    sprayer = Sprayer(lambda _: next(found), NAMES, Boom(1, 0.4, 0.5, margin_m=0))
    events = [(0, event) for number, (frame, _) in enumerate(frames) for event in sprayer.update(frame, number / 50)]
    assert [(kind, at_s) for kind, _, at_s in commands(events)] == [
        ("open", 1.5),
        ("close", pytest.approx(1.6, abs=0.05)),
        ("open", pytest.approx(1.8, abs=0.05)),
        ("close", 2.1),
    ]


@pytest.fixture
def pan():
    """Write a video that crosses three drawn scenes, and return their plants by class."""
    stems = [ROOT / f"examples/drawn/drawn_{index}" for index in range(3)]
    ground = np.vstack([cv2.imread(f"{stem}.jpg") for stem in stems])
    writer = cv2.VideoWriter("pan.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (768, 512))
    for top in range(1024, -1, -32):
        writer.write(ground[top : top + 512])
    writer.release()
    return np.bincount(np.concatenate([np.loadtxt(f"{stem}.txt")[:, 0] for stem in stems]).astype(int))


def test_detect_writes_a_video_and_lines_and_counts_once(bindweed, pan):
    for _ in range(2):
        printed = bindweed("detect", "pan.avi").stdout
    counts = re.match(r"pan.avi: (\d+) sugar_beet, (\d+) weed in 33 frames", printed).groups()
    assert list(map(int, counts)) == pytest.approx(pan.tolist(), abs=1)
    lines = [json.loads(line) for line in Path("predictions/pan.jsonl").read_text().splitlines()]
    assert [line["time_s"] for line in lines] == pytest.approx(np.arange(33) / 25)
    assert len({one["track_id"] for line in lines for one in line["objects"]}) < 2 * pan.sum()
    assert cv2.VideoCapture("predictions/pan.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 33


def test_a_damaged_video_is_named(bindweed, pan):
    data = Path("pan.avi").read_bytes()
    assert "not a video" in bindweed.error("detect", write("text.mp4", "text"))
    assert not Path("predictions").exists()
    assert "cut short" in bindweed("detect", write("cut.avi", data[: len(data) // 2]), status=1).stderr


def valves_left_open(printed):
    state = {}
    for event in map(json.loads, printed.splitlines()):
        state[event["nozzle"]] = event["event"]
    return [nozzle for nozzle, last in state.items() if last == "open"]


def test_spray_prints_events_and_leaves_every_valve_closed(bindweed, pan):
    printed = bindweed("spray", "pan.avi", "--nozzles", 6, "--width", 0.5, "--offset", 0.4).stdout
    assert printed.count('"open"') >= pan[1]
    assert printed.count('"heartbeat"') == 33
    assert not valves_left_open(printed)
    assert "no class thistle" in bindweed.error(
        "spray", "pan.avi", "--nozzles", 6, "--width", 0.5, "--offset", 0.4, "--spray", "thistle"
    )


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
    monkeypatch.setattr(bindweed_cli.Detector, "__call__", lambda *_: time.sleep(0.03) or Boxes.of())
    result = bindweed(
        "spray", "rtsp://me:secret@127.0.0.1/a", "--nozzles", 3, "--width", 0.5, "--offset", 0.4, status=1
    )
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(one["event"], one["nozzle"]) for one in events[-3:]] == [("close", 0), ("close", 1), ("close", 2)]
    assert 1 < len(events) - 3 < 50
    assert "Lost camera rtsp://127.0.0.1/a" in result.stderr


def test_spray_coverage(bindweed):
    (
        write("gt/obj.names", "beet\nweed"),
        write("gt/a.txt", "1 .1 .1 .1 .2\n1 .9 .1 .1 .2\n0 .5 .5 .2 .2"),
        write("gt/b.txt"),
    )
    write("pred/a.txt", "1 .1 .1 .1 .2 .45\n0 .5 .5 .2 .2 .9")
    rows = {
        (one["nozzles"], one["threshold"]): (one["weeds_covered"], one["ground_sprayed"])
        for one in bindweed.json("map", "--gt", "gt", "--pred", "pred", "--spray")["spray"]
    }
    np.testing.assert_allclose(
        [rows[1, 0.4], rows[4, 0.4], rows[8, 0.4], rows[4, 0.5]], [(1, 0.1), (0.5, 0.025), (0.5, 0.025), (0, 0)]
    )
    assert "50% /   2%" in bindweed("map", "--gt", "gt", "--pred", "pred", "--spray").stdout
