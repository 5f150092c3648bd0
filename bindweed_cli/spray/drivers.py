"""What switches real valves: GPIO pins, or a controller on a serial port."""

import binascii
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

from bindweed_cli.core.errors import BindweedError

BAUD = 115_200
_WRITE_TIMEOUT_S = 0.03
_MOST_UNSENT = 512  # bytes, which take 44 ms
warnings.filterwarnings("ignore", "Falling back from", module="gpiozero")  # one for each pin library that it tries


class Driver(Protocol):
    def switch(self, is_open: Sequence[bool]) -> None:
        """Set every valve, by nozzle. It is called at each change and at least every 20 ms, and must return at once."""


class GpioValves:
    """A relay or a transistor on each pin, by its Broadcom number."""

    def __init__(self, pins: Sequence[int], active_low: bool = False) -> None:
        from gpiozero import OutputDevice

        with gpio_errors(), ExitStack() as opened:
            self._relays = [opened.enter_context(OutputDevice(pin, active_high=not active_low)) for pin in pins]
            self.close = opened.pop_all().close
        self._is_open = [False] * len(pins)

    def switch(self, is_open: Sequence[bool]) -> None:
        with gpio_errors(), ExitStack() as changes:  # which carries out the rest, even if one pin fails
            for nozzle, wanted in enumerate(is_open):
                if wanted != self._is_open[nozzle]:
                    changes.callback(self._set, nozzle, wanted)

    def _set(self, nozzle: int, is_open: bool) -> None:
        self._is_open[nozzle] = True  # a pin that fails to switch may be in either state
        self._relays[nozzle].value = is_open
        self._is_open[nozzle] = is_open


@contextmanager
def gpio_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each pin library has errors of its own
        raise BindweedError(f"Cannot use the GPIO pins ({error}). docs/wiring.md says what they need.") from None


class SerialValves:
    """Every line gives every valve's state, so it is also the heartbeat, and a lost one does no lasting harm."""

    def __init__(self, port: str, baud: int = BAUD) -> None:
        import serial

        self._name = port
        with serial_errors(port):
            self._port = serial.Serial(port, baud, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)
        self._most_unsent = _MOST_UNSENT * baud // BAUD

    def switch(self, is_open: Sequence[bool]) -> None:
        with serial_errors(self._name):
            try:
                if self._port.out_waiting > self._most_unsent:
                    raise OSError("it does not keep up")
                self._port.write(serial_line(is_open))
            except OSError:
                self._port.reset_output_buffer()  # stale openings must not arrive later
                raise

    def close(self) -> None:
        self._port.close()


def serial_line(is_open: Sequence[bool]) -> bytes:
    body = b"V %X" % sum(1 << nozzle for nozzle, wanted in enumerate(is_open) if wanted)
    return b"%s %04X\n" % (body, binascii.crc_hqx(body, 0))


@contextmanager
def serial_errors(port: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # termios's are not OSErrors
        raise BindweedError(f"Cannot use the serial port {port}: {error}.") from None
