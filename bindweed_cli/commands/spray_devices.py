"""The --valves and --travel of `spray`."""

import re
from collections.abc import Callable
from functools import partial

import click

from bindweed_cli.spray.drivers import BAUD, GpioValves, SerialValves
from bindweed_cli.spray.odometers import Encoder, Receiver

_PORT = r"(.+?)(?:@([1-9]\d{2,6}))?"
_NMEA_BAUD = 9600


def valves_opener(text: str, nozzles: int, active_low: bool) -> Callable[[], GpioValves | SerialValves]:
    serial = re.fullmatch(f"serial:{_PORT}", text)
    if serial and active_low:
        raise click.UsageError("--active-low is for GPIO pins. A serial controller knows its own outputs.")
    if serial:
        return partial(SerialValves, serial[1], int(serial[2] or BAUD))
    if not re.fullmatch(r"gpio:\d+(, ?\d+)*", text):
        raise click.BadParameter("write gpio:17,27,22 or serial:/dev/ttyACM0.", param_hint="--valves")
    pins = _numbers(text)
    if not len(pins) == len(set(pins)) == nozzles:
        raise click.BadParameter(f"give {nozzles} different pins, one for each nozzle.", param_hint="--valves")
    return partial(GpioValves, pins, active_low)


def travel_opener(text: str) -> Callable[[], Encoder | Receiver]:
    receiver = re.fullmatch(f"nmea:{_PORT}", text)
    if receiver:
        return partial(Receiver, receiver[1], int(receiver[2] or _NMEA_BAUD))
    encoder = re.fullmatch(r"encoder:(\d+(?:,\d+)?)@([1-9]\d{0,5}(?:\.\d+)?)", text)
    if encoder:
        return partial(Encoder, _numbers(encoder[1]), float(encoder[2]))
    raise click.BadParameter(
        "write encoder:5,6@250 for pins and pulses per metre, or nmea:/dev/ttyUSB0@9600.", param_hint="--travel"
    )


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
