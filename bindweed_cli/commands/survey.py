from functools import partial
from pathlib import Path
from typing import Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.detect.detector import load
from bindweed_cli.model.session import Device
from bindweed_cli.reports.pages import REPORT


@click.command("survey")
@click.argument("sources", metavar="ORTHO.tif|PHOTOS...", nargs=-1, required=True)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@options.required_model
@options.weights
@options.thresh
@options.crop
@click.option("--weed", "weeds", multiple=True, metavar="CLASS", help="Count as weeds.  [default: all but the crop]")
@options.mm_per_pixel
@options.photo_side
@click.option("--boundary", type=options.PATH, metavar="FILE", help="Survey only this field, as polygons.")
@options.bands
@click.option("--height", "height_m", type=options.ABOVE_ZERO, metavar="M", help="Of photos, above the ground.")
@click.option(
    "--heading",
    type=options.Number(-360, 360),
    metavar="DEGREES",
    help="Where photos' top edges face, clockwise from north.",
)
@click.option("--cell", "cell_m", type=options.ABOVE_ZERO, default=1.0, metavar="M", help="The density raster's cell.")
@options.cluster
@options.device
@options.as_json
def command(
    sources: tuple[str, ...],
    out: Path,
    model: str,
    weights: Path | None,
    crops: tuple[str, ...],
    thresh: float | None,
    device: Device,
    as_json: bool,
    **settings: Any,
) -> None:
    """Map every plant of a GeoTIFF mosaic, or of geotagged photos that look straight down.

    A killed run carries on when it is called again.

    \b
    Example:
      bindweed survey field.tif --model model --out survey
    """
    from bindweed_cli.field.surveying import STREAMS, SurveySettings, survey  # --help needs no geo extra

    detector = load(model, weights, crops=crops, device=device, threads=threads_for(STREAMS))
    summary = survey(
        sources, out, detector, SurveySettings(thresh, **settings), partial(with_progress, label="Surveying")
    )
    if as_json:
        print_json(vars(summary))
    else:
        print_table(("class", "plants", "per m2"), summary.count_rows())
    tell(f"Saw {summary.seen_m2:,.1f} m2. {summary.verdict} Check {out / REPORT} before you spray.")
