import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from passes import GROUND, drawn_pass, drive, view, write_video
from samples import mosaic_of

import bindweed_cli
from bindweed_cli import Boxes
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.tracking.motion import GroundMotion
from bindweed_cli.tracking.tracks import Tracker


def test_a_small_fast_plant_is_one_track_counted_once():
    tracker, motion, ids = Tracker(2), GroundMotion(), set()
    for number, (frame, boxes) in enumerate(drive([(100, 2500, 120, 2520, 1), (130, 2460, 150, 2480, 1)], 40, 20)):
        ids |= set(tracker.update(boxes, motion.shift(frame, number / 30)).ids.tolist())
    assert (len(ids), tracker.counts.tolist()) == (2, [0, 2])


def test_a_missed_frame_keeps_the_track_and_a_flicker_is_not_counted():
    tracker, motion = Tracker(2), GroundMotion()
    for number, (frame, boxes) in enumerate(drive([(100, 2700, 140, 2740, 0), (300, 2700, 320, 2720, 1)], 20, 20)):
        found = boxes[np.where(boxes.classes == 0, number % 3 != 1, number == 4)]
        tracker.update(found, motion.shift(frame, number / 30))
    assert tracker.counts.tolist() == [1, 0]


@pytest.mark.slow
def test_a_pan_across_real_photos_counts_each_plant_once(shared):
    image, labels = mosaic_of(Reader().load([shared / "data/beet/valid"]), 1, 22)
    detector, width = bindweed_cli.load(threads=1), image.shape[1]
    perfect, real, motion = Tracker(2), Tracker(2), GroundMotion()
    for number, left in enumerate(range(0, width - 512 + 1, 60)):
        frame = image[:, left : left + 512]
        shift = motion.shift(frame, number / 30)
        perfect.update(Boxes.of((labels.pixels(width, 512) - (left, 0, left, 0)) / 512, labels.classes), shift)
        real.update(detector(frame), shift)
    in_photos = sum(len(detector(photo)) for photo in np.hsplit(image, 22))
    np.testing.assert_allclose(perfect.counts, np.bincount(labels.classes), rtol=0.05)
    assert real.counts.sum() == pytest.approx(in_photos, rel=0.05)


def test_detect_writes_a_video_and_lines_and_counts_once(bindweed):
    frames, pan = drawn_pass()
    write_video("pan.avi", frames)
    for _ in range(2):
        printed = bindweed("detect", "pan.avi").stdout
    counts = re.match(r"pan.avi: (\d+) sugar_beet, (\d+) weed in 33 frames", printed).groups()
    assert list(map(int, counts)) == pytest.approx(pan.tolist(), abs=1)
    lines = [json.loads(line) for line in Path("predictions/pan.jsonl").read_text().splitlines()]
    assert [line["time_s"] for line in lines] == pytest.approx(np.arange(33) / 25)
    assert len({one["track_id"] for line in lines for one in line["objects"]}) < 2 * pan.sum()
    assert cv2.VideoCapture("predictions/pan.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 33


def test_plants_that_come_back_into_view_are_counted_once():
    tracker, motion = Tracker(2), GroundMotion()
    tops = [*range(2700, 1900, -40), *range(1900, 2700, 40), *range(2700, 1900, -40)]
    for number, top in enumerate(tops):
        frame, boxes = view([(100, 2600, 140, 2640, 0), (200, 2300, 230, 2330, 1)], top)
        tracker.update(boxes, motion.shift(frame, number / 30))
    assert tracker.counts.tolist() == [1, 1]


def test_unrelated_ground_never_matches_even_where_it_is_expected(shared):
    photos = [cv2.imread(str(path)) for path in sorted((shared / "data/sesame/valid").glob("*.jp*g"))[::4]]
    motion = GroundMotion()
    assert len(photos) > 20
    for number, photo in enumerate(photos):
        motion.shift(photo, number / 30, np.array([0, 0.4]))
        assert not motion.is_measured


@pytest.mark.parametrize(("tilt", "is_lost"), [(10, False), (45, True)])
@pytest.mark.slow
def test_a_camera_that_looks_ahead_is_lost_however_slowly_it_moves(tilt, is_lost):
    lens = np.array([[250, 0, 100], [0, 250, 75], [0, 0, 1]])
    turn = lens @ cv2.Rodrigues(np.array([np.radians(tilt), 0, 0]))[0] @ np.linalg.inv(lens)
    motion, lost = GroundMotion(), []
    for number in range(90):
        to_ground = np.array([[1, 0, 100], [0, 1, 2000 - 4 * number], [0, 0, 1]]) @ turn
        frame = cv2.warpPerspective(GROUND, to_ground, (200, 150), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
        motion.shift(frame, number / 30)
        lost.append(motion.is_lost)
    assert any(lost) == is_lost


@pytest.mark.parametrize("count", [3, 9])
@pytest.mark.slow
def test_a_video_whose_motion_is_lost_has_boxes_but_no_count(bindweed, count):
    frames = [cv2.flip(frame, axis) for axis in (0, 1, -1) for frame in drawn_pass()[0][::14]]
    result = bindweed("detect", write_video("jumps.avi", frames[:count], rate=5), "--no-images", status=1)
    assert "cannot be counted" in result.stderr
    assert "counted once" not in result.output
    lines = Path("predictions/jumps.jsonl").read_text().splitlines()
    assert len(lines) == count
    assert json.loads(lines[-1])["objects"]
