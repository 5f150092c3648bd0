"""What switches real valves: GPIO pins, or a controller on a serial port."""

import atexit
import binascii
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from bindweed_cli.core.errors import BindweedError, notes

BAUD = 115_200
_WRITE_TIMEOUT_S = 0.03
_MAX_UNSENT = 512  # bytes, which take 44 ms
_BOOT_S = 2.0


class Driver(Protocol):
    def switch(self, is_open: Sequence[bool]) -> None:
        """Set every valve, by nozzle. It is called at each change and at least every 20 ms, and must return at once."""


@contextmanager
def device_errors(device: str = "the GPIO pins") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each pin library has errors of its own, and so has termios
        raise BindweedError(f"Cannot use {device} ({error}). See docs/wiring.md.") from None


def gpio_pins(numbers: Sequence[int]) -> list[Any]:
    """Return gpiozero's pins by their Broadcom numbers."""
    from gpiozero import Device

    with device_errors(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: notes.warning(f"gpiozero: {message}")  # why a pin library failed
        Device.ensure_pin_factory()
        # At exit, gpiozero would close its factory, which leaves every pin floating.
        atexit.register(setattr, Device, "pin_factory", None)
        return [Device.pin_factory.pin(number) for number in numbers]


class GpioValves:
    """A relay or a transistor on each pin. The pins stay outputs, at the closed level, after the program ends."""

    def __init__(self, pins: Sequence[int], active_low: bool = False) -> None:
        self._pins, self._active_low = gpio_pins(pins), active_low
        with device_errors():
            for pin in self._pins:
                pin.output_with_state(active_low)

    def switch(self, is_open: Sequence[bool]) -> None:
        with device_errors(), ExitStack() as changes:  # which carries out the rest, even if one pin fails
            for pin, wanted in zip(self._pins, is_open, strict=True):
                changes.callback(setattr, pin, "state", wanted != self._active_low)

    def close(self) -> None:
        self.switch([False] * len(self._pins))


class SerialValves:
    """Every line gives every valve's state, so it is also the heartbeat, and a lost one does no lasting harm."""

    def __init__(self, port: str, baud: int = BAUD) -> None:
        import serial

        with device_errors(port):
            self._port = serial.Serial(port, baud, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)
        self.close = self._port.close
        time.sleep(_BOOT_S)  # opening the port resets an Arduino, whose bootloader runs on while bytes keep coming

    def switch(self, is_open: Sequence[bool]) -> None:
        body = b"V %X" % sum(1 << nozzle for nozzle, wanted in enumerate(is_open) if wanted)
        with device_errors(self._port.name):
            try:
                if self._port.out_waiting > _MAX_UNSENT * self._port.baudrate // BAUD:
                    raise OSError("it does not keep up")
                self._port.write(b"%s %04X\n" % (body, binascii.crc_hqx(body, 0)))
            except OSError:
                self._port.reset_output_buffer()  # stale openings must not arrive later
                raise
