"""Travel from a wheel encoder or a satellite receiver. Times are by `time.perf_counter`."""

import math
import operator
import re
import threading
import time
from collections import deque
from functools import reduce
from typing import Protocol

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.spray.boom import Travel
from bindweed_cli.spray.drivers import gpio_errors, serial_errors

_SPEED_WINDOW_S = 0.05
_LONGEST_PULSE_S = 0.5
_SENTENCE = re.compile(rb"\$([^$*]+)\*([0-9A-Fa-f]{2})\s*$")
_NO_FIX = (b"N", b"E", b"M", b"S")  # none, estimated, manual, simulated
_KNOT = 1852 / 3600
_RECEIVER_NOISE_M_PER_S = 0.1
_FIRST_FIX_S, _STALE_S = 5.0, 0.5


class Odometer(Protocol):
    def travel(self) -> Travel:
        """Return the travel now, at once and from any thread. Raise an error if it is unknown."""


class Encoder:
    """Pulses on one pin, or on the two of a quadrature encoder, which also tells backing up."""

    def __init__(self, pins: list[int], pulses_per_m: float) -> None:
        from gpiozero import DigitalInputDevice, RotaryEncoder

        self._pulse_m = 1 / pulses_per_m
        self._pulses: deque[tuple[float, int]] = deque([(-math.inf, 0)])  # time and count
        self._lock = threading.Lock()
        with gpio_errors():
            if len(pins) == 1:
                self._device = DigitalInputDevice(pins[0], pull_up=True)
                self._device.when_activated = lambda: self._count(1)
            else:
                self._device = RotaryEncoder(*pins, max_steps=0)
                self._device.when_rotated_clockwise = lambda: self._count(1)
                self._device.when_rotated_counter_clockwise = lambda: self._count(-1)

    def _count(self, step: int) -> None:
        now = time.perf_counter()
        with self._lock:
            self._pulses.append((now, self._pulses[-1][1] + step))
            while len(self._pulses) > 2 and self._pulses[1][0] < now - _SPEED_WINDOW_S:
                self._pulses.popleft()
            if now - self._pulses[0][0] > _LONGEST_PULSE_S:
                self._pulses.popleft()

    def travel(self) -> Travel:
        with self._lock:
            (first_s, first), (last_s, last) = self._pulses[0], self._pulses[-1]
        now = time.perf_counter()
        rate = (last - first) / (last_s - first_s) if last_s > first_s else 0.0
        since = rate * (now - last_s) if rate else 0.0  # the pulses that were due since the last
        if now - last_s > _SPEED_WINDOW_S and abs(since) > 3:
            rate = 0.0
        return Travel((last + min(max(since, -1), 1)) * self._pulse_m, rate * self._pulse_m, now)

    def close(self) -> None:
        self._device.close()


class Receiver:
    """Speed over the ground from NMEA 0183's RMC or VTG sentences. It cannot tell backing up."""

    def __init__(self, port: str, baud: int) -> None:
        import serial

        with serial_errors(port):
            self._port = serial.Serial(port, baud, timeout=0.1, exclusive=True)
        self._name, self._is_closed, self._is_lost = port, False, False
        self._last: Travel | None = None
        self._first = threading.Event()
        self._reader = threading.Thread(target=self._read_on, daemon=True)
        self._reader.start()
        if not self._first.wait(_FIRST_FIX_S):
            self.close()
            raise BindweedError(f"{port} sends no RMC or VTG sentence with a fix at {baud} baud.")

    def _read_on(self) -> None:
        unfinished = b""
        try:
            while not self._is_closed:
                *lines, unfinished = (unfinished[-200:] + self._port.read(self._port.in_waiting or 1)).split(b"\n")
                for line in lines:
                    self._take(speed_in(line))
        except OSError:
            self._is_lost = True

    def _take(self, speed: float | None) -> None:
        if speed is None or self._is_lost:
            return
        if math.isnan(speed):
            self._is_lost = self._last is not None
            return
        now, last = time.perf_counter(), self._last
        speed = speed if speed > _RECEIVER_NOISE_M_PER_S else 0.0
        position = last.position + (last.speed + speed) / 2 * (now - last.time_s) if last else 0.0
        self._last = Travel(position, speed, now)
        self._first.set()

    def travel(self) -> Travel:
        last, now = self._last, time.perf_counter()
        if self._is_lost or not last or now - last.time_s > _STALE_S:
            raise BindweedError(f"The receiver on {self._name} lost its fix, or fell silent. Set it to 5 Hz or more.")
        return Travel(last.position_at(now), last.speed, now)

    def close(self) -> None:
        self._is_closed = True
        self._reader.join()
        self._port.close()


def speed_in(line: bytes) -> float | None:
    """Return metres a second, NaN if the receiver has no fix, and None for any other or a garbled sentence."""
    sentence = _SENTENCE.search(line)
    if not sentence or reduce(operator.xor, sentence[1]) != int(sentence[2], 16):
        return None
    fields = sentence[1].split(b",") + [b""] * 12
    if fields[0][2:] == b"RMC":
        knots, has_fix = fields[7], fields[2] == b"A" and fields[12] not in _NO_FIX
    elif fields[0][2:] == b"VTG":
        knots, has_fix = fields[5], fields[9] not in _NO_FIX
    else:
        return None
    return float(knots) * _KNOT if has_fix and re.fullmatch(rb"\d+\.?\d*", knots) else math.nan
