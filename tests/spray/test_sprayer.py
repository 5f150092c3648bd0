import numpy as np
import pytest
from passes import BLACK, GROUND, NAMES, drive, view

from bindweed_cli import Boom, Boxes, Sprayer
from bindweed_cli.core.masks import Leaves, Masks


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


WEEDS = [(20 + 100 * (row % 4), 2600 - 70 * row, 60 + 100 * (row % 4), 2640 - 70 * row, 1) for row in range(36)]


def passed(steps, plants=WEEDS, start=2400, **boom):
    """Drive by steps of (pixels, "seen" | "black" | "dropped") at 50 frames a second.

    Return the events, each with the time at which it can be carried out, and the true travel at each frame.
    """
    travel = np.cumsum([0, *(step for step, _ in steps)])
    found, events = [], []
    sprayer = Sprayer(lambda _: found[-1], NAMES, Boom(4, 0.4, 0.3, margin_m=0, **boom))
    for number, kind in enumerate(["seen", *(kind for _, kind in steps)]):
        if kind != "dropped":
            frame, boxes = view(plants, start - travel[number]) if kind == "seen" else (BLACK, Boxes.of())
            found.append(boxes)
            events += sprayer.update(frame, number / 50)
    return events + sprayer.finish(), travel / 1000


def openings(events):
    """Return (nozzle, opens, closes) in seconds."""
    since, spans = {}, []
    for event in events:
        if event.event == "open":
            since[event.nozzle] = event.at_s
        elif event.event == "close" and event.nozzle in since:
            spans.append((event.nozzle, since.pop(event.nozzle), event.at_s))
    assert not since
    return spans


def kinds(events):
    return [event.event for event in events]


def go(count, step=20, kind="seen"):
    return [(step, kind)] * count


@pytest.fixture(autouse=True)
def instant_detector(monkeypatch):
    """A busy machine must not make commands late."""
    monkeypatch.setattr("bindweed_cli.spray.sprayer.time", type("Clock", (), {"perf_counter": lambda: 0.0}))


@pytest.mark.parametrize("back", [[-12], [-20, -20, -20], [-10] * 9 + [0] * 3])
def test_rolling_back_at_the_start_changes_nothing(back):
    weeds = WEEDS[3:]
    steady = openings(passed(go(40), weeds)[0])
    again = [(step, "seen") for step in [*back, *(-step for step in back)]]
    rolled = openings(passed(again + go(40), weeds)[0])
    assert len(steady) > 10
    np.testing.assert_allclose(np.array(rolled) - (0, len(again) / 50, len(again) / 50), steady, atol=0.004)


def test_a_direction_that_proves_wrong_after_spraying_is_a_fault():
    events, _ = passed(go(15, -20) + go(40), start=2000)
    assert "--forward" in events[-5].reason
    assert "fault" not in kinds(passed(go(15, -20) + go(40), start=2000, forward="up")[0])


def test_a_wrong_forward_and_a_still_picture_are_faults():
    assert "--forward up" in passed(go(20), forward="left")[0][-5].reason
    assert "hardly moved" in passed(go(5, 0))[0][-5].reason
    assert "hardly moved" in passed(go(5, 0), forward="up")[0][-5].reason
    assert "hardly moved" in passed(go(5, 0), forward="up", speed_m_per_s=1)[0][-5].reason


@pytest.mark.parametrize("boom", [{}, {"speed_m_per_s": 1.0}])
@pytest.mark.parametrize("blind", [2, 30])
def test_a_black_picture_closes_the_valves_and_is_a_fault(boom, blind):
    events, _ = passed(go(30) + go(blind, 0, "black"), **boom)
    assert max(closes for _, _, closes in openings(events)) <= 0.6 + 0.1
    assert kinds(events).count("heartbeat") == 31
    assert kinds(events)[-5:] == ["fault", *["close"] * 4]
    assert "is too dark" in events[-5].reason


@pytest.mark.parametrize("kind", ["dropped", "black"])
def test_the_ground_is_found_again_after_a_few_lost_frames(kind):
    steady = openings(passed(go(50))[0])
    broken = openings(passed(go(20) + go(6, 20, kind) + go(24))[0])
    after = [[one for one in spans if one[1] > 0.56] for spans in (broken, steady)]
    assert len(after[1]) > 8
    np.testing.assert_allclose(*after, atol=0.004)


def test_a_gap_of_most_of_a_picture_is_found_from_the_times_and_a_longer_one_is_a_fault():
    assert "fault" not in kinds(passed(go(20) + go(9, 20, "dropped") + go(9))[0])
    events, _ = passed(go(20) + go(18, 20, "dropped") + go(9))
    assert "Lost the ground" in events[-5].reason
    assert max(closes for _, _, closes in openings(events)) <= 0.4 + 0.1


@pytest.mark.parametrize("boom", [{}, {"speed_m_per_s": 1.0}])
def test_ground_that_is_crossed_again_is_sprayed_once(boom):
    events, travel = passed(go(30) + go(6, 0) + go(25, -20) + go(6, 0) + go(45), WEEDS[3:], **boom)
    times = np.arange(len(travel)) / 50
    times_sprayed = np.zeros((4, 1000))
    for nozzle, *span in openings(events):
        start, stop = (np.interp(span, times, travel) * 1000).round().astype(int)
        times_sprayed[nozzle, start:stop] += 1
    assert times_sprayed.max() == 1
    assert times_sprayed.sum() == pytest.approx(8 * 40 + 20, abs=9)


def test_frames_that_hardly_overlap_open_nothing():
    events, _ = passed(go(9, 240))
    assert "open" not in kinds(events)
    assert "Lost the ground" in events[-5].reason


@pytest.mark.parametrize("seed", range(12))
def test_no_valve_is_open_while_the_position_is_unknown(seed):
    rng, steps, speed = np.random.default_rng(seed), go(12), 20
    while len(steps) < 70:
        kind = rng.choice(["seen", "seen", "seen", "black", "dropped"])
        speed = rng.choice([speed, 0, -10, 10, 20, 25])
        steps += go(rng.integers(1, 10), speed, kind)
    events, travel = passed([*steps, (0, "seen")], forward="up")
    times = np.arange(len(travel)) / 50
    # The pass's last commands, for weeds beyond its end, have no frames to be checked against.
    spans = [(nozzle, opens, min(closes, times[-1])) for nozzle, opens, closes in openings(events) if opens < times[-1]]
    sent = {(event.nozzle, event.at_s): event.at_s + event.late_s for event in events if event.event == "open"}
    known = np.array([event.at_s for event in events if event.event == "heartbeat"])
    seen = times[[kind == "seen" for _, kind in [(0, "seen"), *steps, (0, "seen")]]]
    assert spans
    assert set(known) <= set(seen)
    for nozzle, opens, closes in spans:
        for moment in np.arange(sent[nozzle, opens] + 1e-6, closes, 0.002):
            last = known[known <= moment].max()
            assert moment - last < 0.1
            # A valve is open only over a weed, or where the machine would be had it kept an earlier speed.
            row = 2400 + 150 + 300 - 1000 * np.interp(moment, times, travel)
            is_steady = np.ptp(np.diff(travel)[max(0, int(opens * 50) - 9) : int(moment * 50) + 1]) < 1e-9
            assert not is_steady or any(
                left // 100 == nozzle and top - 4 < row < low + 4 for left, top, _, low, _ in WEEDS
            )
    if "fault" in kinds(events):
        assert set(kinds(events)[kinds(events).index("fault") :]) == {"fault", "close"}


def test_with_masks_valves_open_for_the_leaves_alone():
    leaf = np.zeros((3000, 400), np.uint8)
    leaf[2360:2480, 40:60] = leaf[2360:2380, 40:160] = 255  # an L, whose foot is in the second lane
    found, events = [], []
    sprayer = Sprayer(lambda _: found[-1], NAMES, Boom(4, 0.4, 0.5, margin_m=0))
    for number, top in enumerate(range(2700, 1900, -20)):
        frame, boxes = view([(40, 2360, 160, 2480, 1)], top)
        found.append(Masks(boxes, Leaves(leaf[top : top + 300], np.full((300, 400), 2), (400, 300)), (400, 300), 2))
        events += sprayer.update(frame, number / 50)
    np.testing.assert_allclose(
        sorted(openings(events + sprayer.finish())), [(0, 0.87, 0.99), (1, 0.97, 0.99)], atol=0.004
    )


def test_a_weeds_last_leaf_in_view_does_not_shrink_it():
    found, events = [], []
    sprayer = Sprayer(lambda _: found[-1], NAMES, Boom(4, 0.4, 0.5, margin_m=0))
    for number, top in enumerate(range(2700, 2300, -20)):
        frame, boxes = view([(40, 2700, 160, 2800, 1) if top > 2460 else (40, 2700, 90, 2735, 1)], top)
        found.append(boxes)
        events += sprayer.update(frame, number / 50)
    np.testing.assert_allclose(openings(events + sprayer.finish()), [(0, 0.55, 0.65), (1, 0.55, 0.65)], atol=0.004)


def test_braking_does_not_move_the_spray():
    steps = [(step, "seen") for step in [40] * 5 + list(range(39, 14, -1))]  # from 2 m/s, at 2.5 m/s²
    events, travel = passed(steps, WEEDS[3:], delay_s=0.05)
    times = np.arange(len(travel)) / 50
    starts = [np.interp(opens + 0.05, times, travel) for _, opens, _ in openings(events) if 0.3 < opens < 0.54]
    assert len(starts) >= 3
    np.testing.assert_allclose((np.array(starts) - 0.42 + 0.035) % 0.07, 0.035, atol=0.008)
