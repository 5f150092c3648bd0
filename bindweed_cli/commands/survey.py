from functools import partial
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.commands.required_model import required_model
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.detect.detector import load
from bindweed_cli.model.session import Device
from bindweed_cli.reports.pages import REPORT


def _parse_bands(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    bands = tuple(int(part) if part.strip().isdecimal() else 0 for part in text.split(","))
    if not len(bands) == len(set(bands) - {0}) == 3:
        raise click.BadParameter("give the numbers of the red, green and blue bands, such as 3,2,1.")
    return bands


@click.command("survey")
@click.argument("sources", metavar="ORTHO.tif|PHOTOS...", nargs=-1, required=True)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@required_model
@options.weights
@options.thresh
@click.option(
    "--weed",
    "weeds",
    multiple=True,
    metavar="CLASS",
    help="For the density and the clean samples.  [default: weed, or else every class]",
)
@click.option(
    "--mm-per-pixel",
    type=options.ABOVE_ZERO,
    help="The ground scale at which the model works.  [default: the model's own]",
)
@click.option("--boundary", type=options.PATH, metavar="FILE", help="Survey only this field, as polygons.")
@click.option("--bands", metavar="R,G,B", callback=_parse_bands, help="A mosaic's bands.  [default: as it names them]")
@click.option(
    "--height", type=options.ABOVE_ZERO, metavar="M", help="The camera's height above the ground, for photos."
)
@click.option(
    "--heading",
    type=options.Number(-360, 360),
    metavar="DEGREES",
    help="Where photos' top edges face, clockwise from north.",
)
@click.option("--cell", type=options.ABOVE_ZERO, default=1.0, metavar="M", help="The density raster's cell.")
@options.cluster
@options.device
@options.as_json
def command(
    sources: tuple[str, ...],
    out: Path,
    model: str,
    weights: Path | None,
    thresh: float | None,
    weeds: tuple[str, ...],
    mm_per_pixel: float | None,
    boundary: Path | None,
    bands: tuple[int, ...] | None,
    height: float | None,
    heading: float | None,
    cell: float,
    cluster: str | None,
    device: Device,
    as_json: bool,
) -> None:
    """Map every plant of a GeoTIFF mosaic, or of geotagged photos that look straight down.

    A killed run carries on when it is called again.

    \b
    Example:
      bindweed survey field.tif --model model --out survey
    """
    from bindweed_cli.field.surveying import STREAMS, SurveySettings, survey  # --help needs no geo extra

    detector = load(model, weights, device=device, threads=threads_for(STREAMS))
    settings = SurveySettings(thresh, weeds, mm_per_pixel, bands, height, heading, boundary, cell, cluster)
    facts = survey(sources, out, detector, settings, partial(with_progress, label="Surveying"))
    if as_json:
        print_json(vars(facts))
    else:
        print_table(("class", "plants", "per m2"), facts.count_rows())
    tell(f"Saw {facts.seen_m2:,.1f} m2. {facts.verdict()} Check {out / REPORT} before you spray.")
