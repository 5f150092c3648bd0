import json
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.core.errors import plural
from bindweed_cli.core.parallel import cores
from bindweed_cli.detect.detector import load
from bindweed_cli.imaging.video import Video, is_camera
from bindweed_cli.model.session import Device
from bindweed_cli.spray import signals
from bindweed_cli.spray.boom import Boom, Forward
from bindweed_cli.spray.hardware import BAUD, Encoder, GpioValves, Receiver, SerialValves
from bindweed_cli.spray.recorder import Recorder
from bindweed_cli.spray.running import click_each, run_live, run_recorded
from bindweed_cli.spray.sprayer import Event, Sprayer

_PORT = r"(.+?)(?:@([1-9]\d{2,6}))?"
_NMEA_BAUD = 9600
_ON_TIME_S = 0.002
_metres = partial(click.option, type=options.Number(0), metavar="M")


def _test(ctx: click.Context, param: click.Parameter, is_wanted: bool) -> None:
    """Run in the command's place, after the eager options, so that it needs no camera, model or measurements."""
    if not is_wanted:
        return
    nozzles, valves = ctx.params["nozzles"], ctx.params["valves"]
    if not isinstance(valves, str):
        raise click.UsageError("--test needs --valves.")
    open_valves = _parse_valves(valves, nozzles, ctx.params["active_low"] is True)
    with signals.deferred(ends_process=True), closing(open_valves()) as driver:
        click_each(driver, nozzles, lambda nozzle: click.echo(f"Nozzle {nozzle}"))
    ctx.exit()


@click.command("spray")
@click.argument("source", metavar="VIDEO|CAMERA")
@options.required_model
@click.option("--nozzles", required=True, type=click.IntRange(1, 1000), is_eager=True)
@_metres("--width", "width_m", required=True, type=options.ABOVE_ZERO, help="The ground across the picture.")
@_metres("--offset", "offset_m", required=True, help="From the nozzles forward to the picture's centre.")
@_metres("--margin", "margin_m", default=0.02, help="Spray this far around each weed.")
@click.option(
    "--delay", "delay_s", type=options.Number(0), default=0.0, metavar="S", help="The valves' and the camera's lag."
)
@click.option(
    "--forward",
    type=click.Choice(get_args(Forward)),
    help="The edge at which new ground appears.  [default: from its motion]",
)
@click.option(
    "--speed", "speed_m_per_s", type=options.ABOVE_ZERO, metavar="M_PER_S", help="[default: from the ground's motion]"
)
@click.option("--travel", metavar="encoder:PIN[,PIN]@PULSES_PER_M|nmea:PORT[@BAUD]", help="Take the travel from this.")
@options.crop
@click.option("--spray", multiple=True, metavar="CLASS", help="Spray only this class.  [default: every weed]")
@click.option("--spare", multiple=True, metavar="CLASS", help="Keep valves closed over this class, even over a weed.")
@click.option("--leaves", is_flag=True, help="Open for a weed's leaves, not its box. The model must give masks.")
@click.option("--valves", metavar="gpio:PIN,PIN,...|serial:PORT[@BAUD]", is_eager=True, help="Switch real valves.")
@click.option("--active-low", is_flag=True, is_eager=True, help="A low pin opens a valve, as on most relay boards.")
@click.option("--test", is_flag=True, expose_value=False, callback=_test, help="Only click each valve in turn.")
@click.option("--replay", is_flag=True, help="Play a video in real time, and let it drive --valves.")
@click.option("--record", type=options.PATH, metavar="DIR", help="Keep the events, and a video of what was sprayed.")
@options.weights
@options.thresh
@options.tile
@options.device
def command(
    source: str,
    model: str,
    travel: str | None,
    crops: tuple[str, ...],
    spray: tuple[str, ...],
    spare: tuple[str, ...],
    leaves: bool,
    valves: str | None,
    active_low: bool,
    replay: bool,
    record: Path | None,
    weights: Path | None,
    thresh: float | None,
    tile: int | None,
    device: Device,
    **measurements: Any,
) -> None:
    """Open each nozzle's valve over the weeds that a camera sees, and print a JSON line per event.

    Without --valves, it only prints. If it loses the ground, every valve closes and the status is 1.

    \b
    Example:
      bindweed spray pass.mp4 --model runs/field --nozzles 8 --width 0.65 --offset 0.5 --delay 0.04
    """
    boom, is_live = Boom(**measurements), replay or is_camera(source)
    _check(boom, is_live, valves, travel)
    open_valves = _parse_valves(valves, boom.nozzles, active_low) if valves else None
    open_odometer = _parse_travel(travel) if travel else None
    openings, late_m = 0, []
    with signals.deferred(ends_process=True), ExitStack() as stack:
        driver = stack.enter_context(closing(open_valves())) if open_valves else None
        threads = max(1, cores() - 1) if driver else None  # a core for the valves
        detector = load(model, weights, crops=crops, tile=tile, device=device, threads=threads)
        if leaves:
            detector.require_masks()
        detect = partial(detector.segment if leaves else detector, threshold=thresh)
        sprayer = Sprayer(detect, detector.names, boom, spray, spare)
        odometer = stack.enter_context(closing(open_odometer())) if open_odometer else None
        video = Video(source)
        recorder = stack.enter_context(closing(Recorder(record, sprayer, video.rate, is_live))) if record else None

        def report(event: Event) -> None:
            nonlocal openings
            openings += event.event == "open"
            if event.event == "open" and event.late_s > _ON_TIME_S:
                late_m.append(event.late_m)
            click.echo(json.dumps(event.as_json()))
            if recorder:
                recorder.report(event)

        frames, watch = video.frames(in_real_time=replay), recorder.watch if recorder else None
        if is_live:
            run_live(sprayer, frames, report, driver, odometer, watch)
        else:
            run_recorded(sprayer, frames, report, watch)
        worst_cm = 100 * max(late_m, default=0)
        late = f"; {len(late_m):,} late, by up to {worst_cm:.0f} cm. Slow down, or move the camera forward."
        tell(plural(openings, "opening") + (late if late_m else ", none late."))


def _check(boom: Boom, is_live: bool, valves: str | None, travel: str | None) -> None:
    if (valves or travel) and not is_live:
        raise click.UsageError("--valves and --travel need a live camera. To test them with a video, add --replay.")
    if (valves or travel) and not boom.forward:
        raise click.UsageError("--valves and --travel need --forward: the picture's edge at which new ground appears.")
    if travel and boom.speed_m_per_s:
        raise click.UsageError("Give --travel or --speed, not both.")
    if set(_pins(valves)) & set(_pins(travel)):
        raise click.UsageError("--valves and --travel share a pin.")


def _parse_valves(text: str, nozzles: int, active_low: bool) -> Callable[[], GpioValves | SerialValves]:
    if serial := re.fullmatch(f"serial:{_PORT}", text):
        if active_low:
            raise click.UsageError("--active-low is for GPIO pins. A serial controller knows its own outputs.")
        return partial(SerialValves, serial[1], int(serial[2] or BAUD))
    if not re.fullmatch(r"gpio:\d+(, ?\d+)*", text):
        raise click.BadParameter("write gpio:17,27,22 or serial:/dev/ttyACM0.", param_hint="--valves")
    if not len(_pins(text)) == len(set(_pins(text))) == nozzles:
        raise click.BadParameter(f"give {nozzles} different pins, one for each nozzle.", param_hint="--valves")
    return partial(GpioValves, _pins(text), active_low)


def _parse_travel(text: str) -> Callable[[], Encoder | Receiver]:
    if receiver := re.fullmatch(f"nmea:{_PORT}", text):
        return partial(Receiver, receiver[1], int(receiver[2] or _NMEA_BAUD))
    if encoder := re.fullmatch(r"encoder:\d+(?:,\d+)?@([1-9]\d{0,5}(?:\.\d+)?)", text):
        return partial(Encoder, _pins(text), float(encoder[1]))
    raise click.BadParameter(
        "write encoder:5,6@250 for pins and pulses per metre, or nmea:/dev/ttyUSB0@9600.", param_hint="--travel"
    )


def _pins(text: str | None) -> list[int]:
    listed = re.match(r"(?:gpio|encoder):([\d, ]+)", text or "")
    return [int(number) for number in re.findall(r"\d+", listed[1])] if listed else []
