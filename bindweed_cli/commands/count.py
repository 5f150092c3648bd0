import sys
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.counting.counts import count
from bindweed_cli.counting.plots import Place, read_plots
from bindweed_cli.counting.tables import FAILED, Row, summary_columns
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.detect.tiles import tiled
from bindweed_cli.model.session import Device


@click.command("count")
@click.argument("sources", metavar="PHOTOS...", nargs=-1, required=True)
@click.option(
    "--out", required=True, type=options.PATH, metavar="FILE.csv", help="A row per photo. Plots go to FILE_plots.csv."
)
@click.option(
    "--plots",
    type=options.PATH,
    metavar="TABLE",
    help="A CSV or .xlsx with the columns photo, plot and, if known, area_m2.",
)
@click.option("--area", type=options.ABOVE_ZERO, metavar="M2", help="The ground that each photo shows.")
@click.option(
    "--semicolons", is_flag=True, help="Write semicolons and decimal commas.  [default: if the plots table has them]"
)
@click.option("--no-page", is_flag=True, help="Write no FILE.html with each photo's counted pixels.")
@options.model
@options.weights
@options.thresh
@options.tile
@options.device
@options.as_json
def command(
    sources: tuple[str, ...],
    out: Path,
    plots: Path | None,
    area: float | None,
    semicolons: bool,
    no_page: bool,
    model: str | None,
    weights: Path | None,
    thresh: float | None,
    tile: int | None,
    device: Device,
    as_json: bool,
) -> None:
    """Write each class's count, density and leaf cover, per photo and per plot.

    \b
    Example:
      bindweed count photos/ --out counts.csv --plots plots.csv --area 0.5
    """
    if out.suffix.lower() != ".csv":
        raise click.BadParameter("the name must end in .csv.", param_hint="--out")
    photos = list_sources(sources)
    places, delimiter = [Place(photo, area_m2=area) for photo in photos], ","
    if plots:
        places, delimiter = read_plots(plots, photos, area)
    detector = tiled(load(model, weights, device=device, threads=threads_for(len(places))), tile)
    tables, written = count(
        places,
        detector,
        out,
        threshold=thresh,
        delimiter=";" if semicolons or delimiter == ";" else ",",
        with_page=not no_page,
        progress=lambda counted: with_progress(counted, len(places), "Counting"),
    )
    if as_json:
        print_json(tables)
    else:
        _print_rows(tables["plots" if plots else "photos"], detector.names)
    errors = [str(row["status"]).removeprefix(FAILED) for row in tables["photos"] if row["status"] != "ok"]
    for error in errors:
        tell(f"Error: {error}")
    tell(f"Wrote {', '.join(map(str, written))}.")
    if errors:
        sys.exit(1)


def _print_rows(rows: list[Row], names: Names) -> None:
    titles, figures = summary_columns(rows, names)
    shown = titles + figures
    print_table(shown, [[row[key] for key in shown] for row in rows], len(titles))
