"""What switches real valves, and what measures real travel. Times are by `time.perf_counter`."""

import atexit
import binascii
import math
import operator
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from typing import Any, Protocol

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.spray.boom import Travel

BAUD = 115_200
_WRITE_TIMEOUT_S = 0.03
_MAX_UNSENT = 512  # bytes, which take 44 ms
_BOOT_S = 2.0
_SPEED_WINDOW_S, _BOUNCE_S = 0.05, 0.008
_SENTENCE = re.compile(rb"\$((?!P)\w\w(?:RMC|VTG),[^$*]*)\*([0-9A-Fa-f]{2})\s*$")  # P starts a maker's own
_NO_FIX = ("N", "E", "M", "S")  # none, estimated, manual, simulated
_KNOT, _KM_PER_H = 1852 / 3600, 1 / 3.6
_RECEIVER_NOISE_M_PER_S = 0.3
_FIRST_FIX_S, _STALE_S = 5.0, 0.5


class Driver(Protocol):
    def switch(self, is_open: Sequence[bool]) -> None:
        """Set every valve, by nozzle. It is called at each change and at least every 20 ms, and must return at once."""


@contextmanager
def _device_errors(device: str = "the GPIO pins") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each pin library has errors of its own, and so has termios
        raise BindweedError(f"Cannot use {device} ({error}). See docs/wiring.md.") from None


def _gpio_pins(numbers: Sequence[int]) -> list[Any]:
    """Return gpiozero's pins by their Broadcom numbers."""
    from gpiozero import Device

    with _device_errors(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: notes.warning(f"gpiozero: {message}")  # why a pin library failed
        Device.ensure_pin_factory()
        # At exit, gpiozero would close its factory, which leaves every pin floating.
        atexit.register(setattr, Device, "pin_factory", None)
        return [Device.pin_factory.pin(number) for number in numbers]


class GpioValves:
    """A relay or a transistor on each pin. The pins stay outputs, at the closed level, after the program ends."""

    def __init__(self, pins: Sequence[int], active_low: bool = False) -> None:
        self._pins, self._active_low = _gpio_pins(pins), active_low
        with _device_errors():
            for pin in self._pins:
                pin.output_with_state(active_low)

    def switch(self, is_open: Sequence[bool]) -> None:
        with _device_errors(), ExitStack() as changes:  # which carries out the rest, even if one pin fails
            for pin, wanted in zip(self._pins, is_open, strict=True):
                changes.callback(setattr, pin, "state", wanted != self._active_low)

    def close(self) -> None:
        self.switch([False] * len(self._pins))


class SerialValves:
    """Every line gives every valve's state, so it is also the heartbeat, and a lost one does no lasting harm."""

    def __init__(self, port: str, baud: int = BAUD) -> None:
        import serial

        with _device_errors(port):
            self._port = serial.Serial(port, baud, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)
        self.close = self._port.close
        time.sleep(_BOOT_S)  # opening the port resets an Arduino, whose bootloader runs on while bytes keep coming

    def switch(self, is_open: Sequence[bool]) -> None:
        body = b"V %X" % sum(1 << nozzle for nozzle, wanted in enumerate(is_open) if wanted)
        with _device_errors(self._port.name):
            try:
                if self._port.out_waiting > _MAX_UNSENT * self._port.baudrate // BAUD:
                    raise OSError("it does not keep up")
                self._port.write(b"%s %04X\n" % (body, binascii.crc_hqx(body, 0)))
            except OSError:
                self._port.reset_output_buffer()  # stale openings must not arrive later
                raise


class Odometer(Protocol):
    def travel(self) -> Travel:
        """Return the travel now, at once and from any thread. Raise an error if it is unknown."""


class Encoder:
    """Pulses on one pin, or on the two of a quadrature encoder, which also tells backing up."""

    def __init__(self, pins: list[int], pulses_per_m: float) -> None:
        from gpiozero import InputDevice, RotaryEncoder

        self._pulse_m = 1 / pulses_per_m
        self._pulses: deque[tuple[float, int]] = deque([(-math.inf, 0)])  # time and count
        self._lock = threading.Lock()
        self._edge_ticks: float | None = None  # of the last edge that was no bounce
        self._is_high, self._bounce_s = True, _BOUNCE_S
        pin = _gpio_pins(pins)[0]
        with _device_errors():
            if len(pins) == 1:
                self._device = InputDevice(pins[0], pull_up=True)
                pin.edges, pin.when_changed = "both", self._edge
            else:
                self._device = RotaryEncoder(*pins, max_steps=0)
                self._device.when_rotated_clockwise = lambda: self._count(1)
                self._device.when_rotated_counter_clockwise = lambda: self._count(-1)
        self.close = self._device.close

    def _edge(self, ticks: float, is_high: int) -> None:
        """Debounce: after an edge, ignore others for half as long as the last level lasted, and at most 8 ms."""
        last = self._edge_ticks
        level_s = math.inf if last is None else self._device.pin_factory.ticks_diff(ticks, last)
        if level_s < self._bounce_s:
            return
        if self._is_high or not is_high:  # a fall, or a second rise, whose fall was too quick to be seen
            self._count(1)
        self._edge_ticks, self._is_high, self._bounce_s = ticks, bool(is_high), min(_BOUNCE_S, level_s / 2)

    def _count(self, step: int) -> None:
        now = time.perf_counter()
        with self._lock:
            self._pulses.append((now, self._pulses[-1][1] + step))
            while self._pulses[1][0] < now - _SPEED_WINDOW_S:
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


class Receiver:
    """Speed over the ground from NMEA 0183's RMC or VTG sentences. It cannot tell backing up."""

    def __init__(self, port: str, baud: int) -> None:
        import serial

        with _device_errors(port):
            self._port = serial.Serial(port, baud, timeout=0.1, exclusive=True)
        self._is_over, self._fixed_at = False, -math.inf
        self._last = Travel(0.0, 0.0, time.perf_counter())
        self._first_fix = threading.Event()
        self._reader = threading.Thread(target=self._read_on, daemon=True)
        self._reader.start()
        if not self._first_fix.wait(_FIRST_FIX_S):
            self.close()
            raise BindweedError(f"{port} sends no RMC or VTG sentence with a fix at {baud} baud.")

    def _read_on(self) -> None:
        unfinished = b""
        with suppress(OSError):
            while not self._is_over:
                *lines, unfinished = (unfinished[-200:] + self._port.read(self._port.in_waiting or 1)).split(b"\n")
                for sentence in filter(None, map(parse_nmea, lines)):
                    self._take(*sentence)
        self._is_over = True

    def _take(self, has_fix: bool, speed: float | None) -> None:
        if not has_fix:
            self._is_over |= self._first_fix.is_set()
            return
        now, last = time.perf_counter(), self._last
        # Some receivers leave the speed out while they stand, and others in one of their two sentences.
        if speed is not None or now - last.time_s > _STALE_S:
            speed = speed or 0.0
            self._last = Travel(last.position + (last.speed + speed) / 2 * (now - last.time_s), speed, now)
        self._fixed_at = now
        self._first_fix.set()

    def travel(self) -> Travel:
        last, now = self._last, time.perf_counter()
        if self._is_over or now - self._fixed_at > _STALE_S:
            raise BindweedError(
                f"The receiver on {self._port.name} lost its fix, or fell silent. It must send at 5 Hz."
            )
        return Travel(last.position_at(now), last.speed, now, _RECEIVER_NOISE_M_PER_S)

    def close(self) -> None:
        self._is_over = True
        self._reader.join()
        self._port.close()


def parse_nmea(line: bytes) -> tuple[bool, float | None] | None:
    """Return whether there is a fix, and metres a second if given. Any other or a garbled sentence gives None."""
    sentence = _SENTENCE.search(line)
    if not sentence or reduce(operator.xor, sentence[1]) != int(sentence[2], 16):
        return None
    fields = sentence[1].decode("latin-1").split(",") + [""] * 12
    if fields[0].endswith("RMC"):
        has_fix, speeds = fields[2] == "A" and fields[12] not in _NO_FIX, [(fields[7], _KNOT)]
    else:
        has_fix, speeds = fields[9] not in _NO_FIX, [(fields[5], _KNOT), (fields[7], _KM_PER_H)]
    return has_fix, next((float(text) * unit for text, unit in speeds if re.fullmatch(r"\d+\.?\d*", text)), None)
