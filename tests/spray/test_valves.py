"""Real time is involved, so these tests check order and state. benchmarks/sprayer.py measures the timing."""

import os
import pty
import select
import threading
import time
import warnings
from contextlib import closing, suppress

import numpy as np
import pytest
from gpiozero import BadPinFactory, Device, PinFactoryFallback
from gpiozero.pins.mock import MockFactory
from passes import BLACK, GROUND, NAMES, view
from samples import process

from bindweed_cli import BindweedError, Boom, Boxes, Sprayer
from bindweed_cli.imaging.video import Frame
from bindweed_cli.spray import hardware, planner, running
from bindweed_cli.spray.boom import Travel
from bindweed_cli.spray.hardware import Encoder, GpioValves, Receiver, SerialValves, parse_nmea
from bindweed_cli.spray.running import run_live

RMC = b"$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A\r\n"
VTG = b"$GPVTG,054.7,T,034.4,M,005.5,N,010.2,K*48\r\n"
VOID = b"$GPRMC,,V,,,,,,,,,,N*53\r\n"


@pytest.fixture
def pins(monkeypatch):
    monkeypatch.setattr(Device, "pin_factory", MockFactory())
    yield Device.pin_factory
    Device.pin_factory.reset()


@pytest.fixture
def port():
    far, near = pty.openpty()
    yield far, os.ttyname(near)
    for one in far, near:
        with suppress(OSError):
            os.close(one)


class Valves:
    def __init__(self):
        self.states, self.opened, self.closed_again = [], threading.Event(), threading.Event()
        self.breaks = False

    def switch(self, is_open):
        if self.breaks and any(is_open):
            raise OSError("the wire is cut")
        if self.states[-1:] != [list(is_open)]:
            self.states.append(list(is_open))
        if any(is_open):
            self.opened.set()
        elif self.opened.is_set():
            self.closed_again.set()


class Wheel:
    def __init__(self, speed):
        self.speed, self.start, self.breaks = speed, time.perf_counter(), False

    def travel(self):
        if self.breaks:
            raise BindweedError("no fix")
        now = time.perf_counter()
        return Travel(self.speed * (now - self.start), self.speed, now)


@pytest.mark.parametrize("fault", ["stall", "detector", "camera", "black", "driver", "odometer", "reader", "end"])
@pytest.mark.slow
def test_every_fault_closes_an_open_valve(fault, monkeypatch):
    monkeypatch.setattr(running, "_STALL_S", 0.6)
    valves, wheel, events = Valves(), Wheel(0.2), []

    def strikes(kind):
        return kind == fault and valves.opened.is_set()

    def frames():
        for number in range(500):
            time.sleep(0.02)
            if strikes("camera"):
                raise BindweedError("unplugged")
            if strikes("end"):
                return
            valves.breaks, wheel.breaks = strikes("driver"), strikes("odometer")
            now = time.perf_counter()
            top = 2700 - round(200 * (now - wheel.start))
            yield Frame(number, now - wheel.start, BLACK if strikes("black") else GROUND[top : top + 300], now)

    def detect(frame):
        if strikes("stall"):
            assert valves.closed_again.wait(5)
            time.sleep(0.9)
        if strikes("detector"):
            raise RuntimeError("out of memory")
        return Boxes.of([0, 0, 0.2, 1], [1]) if frame.any() else Boxes.of()

    def report(event):
        events.append(event.event)
        if event.event == "open" and fault == "reader":
            raise BrokenPipeError

    sprayer = Sprayer(detect, NAMES, Boom(2, 0.4, 0, forward="up"))
    if fault == "end":
        run_live(sprayer, frames(), report, valves, wheel)
    else:
        with pytest.raises((BindweedError, RuntimeError, OSError)):
            run_live(sprayer, frames(), report, valves, wheel)
    assert valves.states[0] == valves.states[-1] == [False, False]
    assert [True, False] in valves.states
    assert events[-2:] == ["close", "close"]
    assert (events[-3] == "fault") == (fault != "end")
    if fault in ("stall", "black"):  # the valve did not wait for the fault
        assert "close" in events[:-3]


def test_frames_that_stay_too_old_open_nothing_and_are_a_fault(monkeypatch):
    monkeypatch.setattr(running, "_STALL_S", 0.3)
    valves, start = Valves(), time.perf_counter() - 0.5

    def frames():
        for number in range(2000):
            time.sleep(0.02)
            yield Frame(number, number / 50, GROUND[2700 - number :][:300], start + number / 50)

    sprayer = Sprayer(lambda _: Boxes.of([0, 0, 1, 1], [1]), NAMES, Boom(1, 0.4, 0, forward="up"))
    with pytest.raises(BindweedError, match=r"No fresh frame|hangs"):
        run_live(sprayer, frames(), print, valves)
    assert valves.states == [[False]]


def test_between_frames_that_do_not_overlap_valves_follow_the_odometer(monkeypatch):
    """One frame shows two weeds. The wheel passes the first, stops short of the second, and goes on."""
    monkeypatch.setattr(planner, "_MIN_TIMEOUT_S", 30)
    monkeypatch.setattr(planner, "_MAX_TIMEOUT_S", 30)
    frame, boxes = view([(20, 2900, 60, 2950, 1), (320, 2750, 360, 2800, 1)], 2700)
    valves, state, seen = Valves(), [0.0, 0.1], []
    wheel = type("Wheel", (), {"travel": lambda: Travel(*state, time.perf_counter())})

    def frames():
        yield Frame(0, 0.0, frame, time.perf_counter())
        for moment in [(0.3, 0.1), (0.42, 0.1), (0.43, 0), (0.43, 0.1), (0.5, 0.1), (0.57, 0.1), (0.7, 0.1)]:
            state[:] = moment
            time.sleep(0.15)
            seen.append(valves.states[-1])

    run_live(Sprayer(lambda _: boxes, NAMES, Boom(2, 0.4, 0.5, 0, 0, forward="up")), frames(), print, valves, wheel)
    assert seen == [[0, 0], [1, 0], [0, 0], [1, 0], [0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(("picture", "wheel"), [(0, 0.03), (30, 0), (-30, 0.03)])
def test_an_odometer_that_contradicts_the_picture_is_a_fault(picture, wheel):
    plans = Sprayer(lambda _: Boxes.of(), NAMES, Boom(2, 0.4, 0.5, forward="up")).planner
    with pytest.raises(BindweedError, match="disagree"):
        for number in range(10):
            plans.update(
                view([], 2000 - picture * number)[0], number / 30, Travel(wheel * number, 30 * wheel, number / 30)
            )


def test_with_an_odometer_frames_need_not_overlap_but_must_meet():
    weed = [(20, 1900, 60, 1950, 1)]
    found = []
    plans = Sprayer(lambda _: found[-1], NAMES, Boom(2, 0.4, 0.5, margin_m=0, forward="up")).planner
    for second, travel in enumerate([0, 280, 560, 860]):
        frame, boxes = view(weed, 2400 - travel)
        found.append(boxes)
        plan = plans.update(frame, second, Travel(travel / 1000, 0.28, second))
    assert plan.spans == [[pytest.approx((1.1, 1.15))], []]
    with pytest.raises(BindweedError, match=r"0\.10 m of ground passed unseen"):
        plans.update(view([], 1140)[0], 4, Travel(1.26, 0.28, 4))


def test_a_receivers_noise_is_no_travel_but_creeping_is():
    plans, rng = Sprayer(lambda _: Boxes.of(), NAMES, Boom(2, 0.4, 0.5, forward="up")).planner, np.random.default_rng(0)
    reading, top = Travel(0, 0, 0), 2000
    for number, step in enumerate([0] * 40 + [5] * 10 + [50] * 10, 1):
        speed, top = max(step / 100, rng.uniform(0.2, 0.4) * 0.514), top - step
        reading = Travel(reading.position + speed / 10, speed, number / 10, hardware._RECEIVER_NOISE_M_PER_S)
        plan = plans.update(view([], top)[0], number / 10, reading)
        assert plan.travel.position == pytest.approx((2000 - top) / 1000, abs=0.003)
        assert (plan.odometer_zero is None) == (step < 50)  # so valves follow the picture too
        assert step or abs(plan.travel.speed) < 0.001


@pytest.mark.parametrize("active_low", [False, True])
def test_the_test_clicks_each_pin_in_turn(bindweed, pins, active_low, monkeypatch):
    monkeypatch.setattr("bindweed_cli.spray.running._CLICK_S", 0.03)
    changes = []
    for number in 17, 27:
        pin = pins.pin(number)
        pin._state = active_low  # the board's own pull
        pin._change_state = lambda level, pin=pin, own=pin._change_state: own(level) and changes.append((pin, level))
    call = ["spray", "--test", "--nozzles", 2, "--valves", "gpio:17,27", *["--active-low"] * active_low]
    assert bindweed(*call).stdout == "Nozzle 0\nNozzle 1\n"
    on, off = not active_low, active_low
    assert changes == [(pins.pin(17), on), (pins.pin(17), off), (pins.pin(27), on), (pins.pin(27), off)]


def test_one_failing_pin_does_not_keep_the_others_open(pins):
    valves = GpioValves([17, 22, 27])
    valves.switch([True] * 3)
    pins.pin(22).function = "input"
    with pytest.raises(BindweedError, match="GPIO"):
        valves.close()
    assert [pins.pin(number).state for number in (17, 22, 27)] == [False, True, False]
    pins.pin(22).function = "output"
    valves.close()
    assert not pins.pin(22).state


def test_pins_stay_driven_at_the_closed_level_after_the_program_ends(monkeypatch):
    monkeypatch.setenv("GPIOZERO_PIN_FACTORY", "mock")
    before = """
import atexit
atexit.register(lambda: print(pin.function, pin.state))
from gpiozero import BadPinFactory, Device, PinFactoryFallback
Device.ensure_pin_factory()
pin = Device.pin_factory.pin(17)"""
    result = process("spray", "--test", "--nozzles", 1, "--valves", "gpio:17", "--active-low", before=before)
    assert result.stdout == "Nozzle 0\noutput True\n"


def test_the_reason_why_a_pin_library_failed_is_shown(bindweed, monkeypatch):
    def no_factory():
        warnings.warn(PinFactoryFallback("Falling back from lgpio: can not open gpiochip"), stacklevel=1)
        raise BadPinFactory("Unable to load any default pin factory!")

    monkeypatch.setattr(Device, "ensure_pin_factory", no_factory)
    result = bindweed("spray", "--test", "--nozzles", 1, "--valves", "gpio:17", status=1)
    assert "can not open gpiochip" in result.stderr


def test_a_serial_port_is_silent_while_an_arduino_starts(port, monkeypatch):
    waits = []
    monkeypatch.setattr(hardware, "time", type("Clock", (), {"sleep": waits.append}))
    with closing(SerialValves(port[1])):
        assert sum(waits) >= 2
        assert not select.select([port[0]], [], [], 0)[0]


def test_serial_lines_carry_the_state_and_its_xmodem_checksum(port, monkeypatch):
    monkeypatch.setattr(hardware, "_BOOT_S", 0)

    def crc(data):
        value = int.from_bytes(data, "big") << 16
        while value.bit_length() > 16:
            value ^= 0x11021 << (value.bit_length() - 17)
        return value

    far, name = port
    with closing(SerialValves(name)) as valves:
        valves.switch([False, True, False, False, True])
        assert os.read(far, 100) == b"V 12 %04X\n" % crc(b"V 12")
        valves.switch([False] * 8)
        assert os.read(far, 100) == b"V 0 %04X\n" % crc(b"V 0")
        with pytest.raises(BindweedError, match="lock"):
            SerialValves(name)
        os.close(far)
        with pytest.raises(BindweedError, match=name):
            valves.switch([False] * 5)


def nmea(text):
    return b"$%s*%02X\r\n" % (text, np.bitwise_xor.reduce(list(text)))


NO_SPEED = nmea(b"GNRMC,123519,A,4807.038,N,01131.000,E,,,230394,,,A")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (RMC, (True, 11.5236)),
        (VTG, (True, 2.8294)),
        (b"\0noise" + VTG, (True, 2.8294)),
        (nmea(b"GNVTG,,T,,M,,N,3.6,K,A"), (True, 1)),
        (NO_SPEED, (True, None)),
        (VOID, (False, None)),
        (nmea(b"PGRMC,A,218.8,100,,,,,,A,3,1,2,4,30"), None),
        (RMC.replace(b"22", b"23"), None),
    ],
)
def test_nmea_sentences(line, expected):
    assert parse_nmea(line) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("ending", [VOID, b""])
def test_a_receiver_gives_travel_until_it_loses_its_fix_or_falls_silent(port, ending):
    far, name = port
    is_open = threading.Event()

    def send():
        while not is_open.wait(0.02):
            os.write(far, VTG + NO_SPEED)

    threading.Thread(target=send).start()
    try:
        receiver = Receiver(name, 9600)
    finally:
        is_open.set()
    with closing(receiver):
        first = receiver.travel()
        time.sleep(0.05)
        second = receiver.travel()
        assert second.position == pytest.approx(first.position_at(second.time_s))
        assert second.speed == pytest.approx(2.8294, abs=1e-4)
        os.write(far, ending)
        with pytest.raises(BindweedError, match="lost its fix"):
            for _ in range(100):
                os.write(far, ending and VTG)
                time.sleep(0.02)
                receiver.travel()


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(hardware, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    monkeypatch.setattr("gpiozero.pins.mock.monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("bounces", [0, 2])
@pytest.mark.parametrize("low", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("per_m", "speed"), [(10, 0.021), (130, 0.03), (10, 1), (130, 0.5), (130, 4)])
def test_one_pin_gives_any_speed_down_to_standing_through_bounces(pins, now, per_m, speed, low, bounces):
    pin, period = pins.pin(5), 1 / per_m / speed
    with closing(Encoder([5], per_m)) as encoder:
        for pulse in range(100):
            for start, edge, back in (0, pin.drive_low, pin.drive_high), (low, pin.drive_high, pin.drive_low):
                now[0] = (pulse + start) * period
                edge()
                for bounce in (back, edge) * bounces * (low == 0.5):
                    now[0] += min(0.001, period / 40)
                    bounce()
        assert encoder.travel().speed == pytest.approx(speed, rel=0.01)
        assert encoder.travel().position == pytest.approx(100 / per_m, abs=1 / per_m + 0.02 * speed)


@pytest.mark.parametrize("after_s", [0.0005, 0.0022, 0.02])
def test_a_bounce_after_a_stop_is_standing(pins, now, after_s):
    pin = pins.pin(5)
    with closing(Encoder([5], 130)) as encoder:
        for now[0] in 0, 0.1, 0.2, 2, 2 + after_s:
            pin.drive_low(), pin.drive_high()
        assert encoder.travel().speed < 0.02


def test_an_encoder_gives_position_speed_and_direction(pins, now):

    def turn(first, second, pulses):
        for _ in range(pulses):
            now[0] += 0.01
            for edge in first.drive_low, second.drive_low, first.drive_high, second.drive_high:
                edge()

    with closing(Encoder([5, 6], 200)) as both, closing(Encoder([13], 100)) as single:
        assert both.travel()[:3] == (0, 0, 0)
        turn(pins.pin(5), pins.pin(6), 20)
        now[0] += 0.004
        assert both.travel()[:2] == pytest.approx((0.102, 0.5))
        now[0] += 0.1
        assert both.travel().speed == 0
        turn(pins.pin(6), pins.pin(5), 10)
        assert both.travel()[:2] == pytest.approx((0.05, -0.5))
        turn(pins.pin(13), pins.pin(19), 10)
        assert single.travel()[:2] == pytest.approx((0.1, 1))
