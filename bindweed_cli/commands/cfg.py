import math
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.core import limits
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.darknet.architectures import ARCHITECTURES, Anchors, write_cfg
from bindweed_cli.darknet.network import parse_network


def _parse_anchors(ctx: click.Context, param: click.Parameter, text: str | None) -> Anchors | None:
    if text is None:
        return None
    try:
        values = [float(value) for value in text.replace(",", " ").split()]
        if not values or not all(0 < value < math.inf for value in values):
            raise ValueError
        return list(zip(values[::2], values[1::2], strict=True))
    except ValueError:
        raise click.BadParameter('give width,height pairs above zero, such as "14,20 32,38".') from None


@click.command("cfg")
@click.option(
    "--arch",
    type=click.Choice(list(ARCHITECTURES)),
    default="proposed",
    help="proposed is the paper's; swift is the light one.",
)
@click.option("--classes", type=click.IntRange(1, limits.CLASSES), default=2)
@options.size("The network's input.", "608")
@click.option("--anchors", callback=_parse_anchors, metavar='"W,H W,H ..."', help="In network pixels.")
@click.option("--letterbox", is_flag=True, help="Keep photos' proportions, rather than stretch them.")
@click.option("-o", "--out", type=options.PATH, help="Write here, rather than to standard output.")
def command(
    arch: str, classes: int, size: tuple[int, int], anchors: Anchors | None, letterbox: bool, out: Path | None
) -> None:
    """Write a network as a Darknet cfg.

    \b
    Example:
      bindweed cfg --arch swift --classes 3 -o field.cfg
    """
    text = parse_network(write_cfg(arch, classes, size, anchors, letterbox=letterbox), arch).text
    if out:
        OutputFile(out, "cfg").write(text)
    else:
        click.echo(text, nl=False)
