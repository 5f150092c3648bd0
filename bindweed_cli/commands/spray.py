import json
import signal
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.core.errors import plural
from bindweed_cli.detect.detector import load
from bindweed_cli.imaging.video import Video
from bindweed_cli.model.session import Device
from bindweed_cli.spray.sprayer import Boom, Forward, Sprayer
from bindweed_cli.spray.valves import Event


@click.command("spray")
@click.argument("source", metavar="VIDEO|CAMERA")
@click.option("--nozzles", required=True, type=click.IntRange(1, 1000))
@click.option(
    "--width",
    "width_m",
    required=True,
    type=options.ABOVE_ZERO,
    metavar="M",
    help="The ground across the picture, which the nozzles share.",
)
@click.option(
    "--offset",
    "offset_m",
    required=True,
    type=options.Number(0),
    metavar="M",
    help="From the nozzles forward to the picture's centre.",
)
@click.option(
    "--speed", "speed_m_per_s", type=options.ABOVE_ZERO, metavar="M_PER_S", help="[default: from the ground's motion]"
)
@click.option(
    "--delay",
    "delay_s",
    type=options.Number(0),
    default=0.0,
    metavar="S",
    help="The valves' and the camera's lag, as you measured it.",
)
@click.option(
    "--margin", "margin_m", type=options.Number(0), default=0.02, metavar="M", help="Spray this far around each weed."
)
@click.option(
    "--forward",
    type=click.Choice(get_args(Forward)),
    help="The edge at which new ground appears.  [default: from its motion]",
)
@click.option("--spray", multiple=True, default=["weed"], metavar="CLASS")
@click.option("--spare", multiple=True, metavar="CLASS", help="Keep valves closed over this class, even over a weed.")
@options.model
@options.weights
@options.thresh
@options.device
def command(
    source: str,
    spray: tuple[str, ...],
    spare: tuple[str, ...],
    model: str | None,
    weights: Path | None,
    thresh: float | None,
    device: Device,
    **boom: Any,
) -> None:
    """Print when each nozzle's valve should open and close, a JSON line per event. Drives no hardware.

    \b
    Example:
      bindweed spray pass.mp4 --nozzles 8 --width 0.65 --offset 0.5 --delay 0.04
    """
    detector = load(model, weights, device=device)
    sprayer = Sprayer(lambda frame: detector(frame, thresh), detector.names, Boom(**boom), spray, spare)
    video, openings, late, worst = Video(source), 0, 0, 0.0

    def send(events: list[Event]) -> None:
        nonlocal openings, late, worst
        for event in events:
            click.echo(
                json.dumps(
                    {
                        key: round(value, 4) if isinstance(value, float) else value
                        for key, value in asdict(event).items()
                    }
                )
            )
            if event.event == "open":
                openings, late, worst = openings + 1, late + (event.late_s > 0), max(worst, event.late_m)

    origin = time.perf_counter()
    handler = signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # so that the valves close then too
    try:
        with closing(video.frames()) as frames:
            for frame in frames:
                origin = frame.arrived - frame.time_s
                send(sprayer.update(frame.pixels, frame.time_s, time.perf_counter() - origin))
        send(sprayer.finish())
    except BaseException:
        send(sprayer.stop(time.perf_counter() - origin))
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
    tell(
        f"{plural(openings, 'opening')}"
        + (
            f"; {late:,} late, by up to {100 * worst:.0f} cm. Slow down, or move the camera forward."
            if late
            else ", none late."
        )
    )
    if not sprayer.has_moved:
        tell("Note: the ground never moved in the picture. Check that the camera looks down, and is in focus.")
