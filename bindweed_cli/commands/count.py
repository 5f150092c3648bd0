import sys
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams, threads_for
from bindweed_cli.counting.plots import Place, read_plots
from bindweed_cli.counting.spreadsheets import format_table
from bindweed_cli.counting.tables import count_photo, photo_rows, plot_rows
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
    "--plots", type=options.PATH, metavar="CSV", help="A table with the columns photo, plot and, if known, area_m2."
)
@click.option("--area", type=options.ABOVE_ZERO, metavar="M2", help="The ground that each photo shows.")
@click.option(
    "--semicolons", is_flag=True, help="Write semicolons and decimal commas.  [default: if the plots table has them]"
)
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
    photos = list(list_sources(sources, Path("predictions")))
    places, delimiter = (
        read_plots(plots, photos, area) if plots else ([Place(photo, "", area) for photo in photos], ",")
    )
    files = {"photos": out.name} | ({"plots": f"{out.stem}_plots.csv"} if plots else {})
    (folder := OutputFolder(out.parent, "count")).claim(files.values())
    detector = tiled(load(model, weights, device=device, threads=threads_for(len(places))), tile)
    counted = list(
        with_progress(in_streams(lambda place: count_photo(place, detector, thresh), places), len(places), "Counting")
    )
    tables = {"photos": photo_rows(counted, detector.names), "plots": plot_rows(counted, detector.names)}
    for name, file in files.items():
        folder.write(
            file,
            format_table(
                list(tables[name][0]),
                (list(row.values()) for row in tables[name]),
                ";" if semicolons or delimiter == ";" else ",",
            ),
        )
    if as_json:
        print_json(tables)
    else:
        rows = tables["plots" if plots else "photos"]
        shown = [key for index, key in enumerate(rows[0]) if not index or key.endswith(("_count", "_cover_percent"))]
        print_table(shown, [[row[key] for key in shown] for row in rows])
    for error in (errors := [one.error for one in counted if one.error]):
        tell(f"Error: {error}")
    tell(f"Wrote {' and '.join(str(out.with_name(file)) for file in files.values())}.")
    if errors:
        sys.exit(1)
