import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.counting.counts import count, count_photo
from bindweed_cli.counting.plots import Place, read_plots
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.model.session import Device

_POLYGONS = (".geojson", ".json", ".shp", ".gpkg", ".kml", ".kmz", ".fgb", ".zip")


@click.command("count")
@click.argument("sources", metavar="PHOTOS...|ORTHO.tif", nargs=-1, required=True)
@click.option("--out", required=True, type=options.PATH, metavar="FILE.csv", help="A row per photo.")
@click.option("--plots", type=options.PATH, help="A CSV or .xlsx of photo, plot and treatment, or a mosaic's polygons.")
@click.option("--control", metavar="NAME", help="Give the percentage control of weeds against this treatment.")
@click.option("--area", type=options.ABOVE_ZERO, metavar="M2", help="The ground that each photo shows.")
@click.option("--semicolons", is_flag=True, help="Write semicolons and decimal commas.  [default: as --plots does]")
@click.option("--no-page", is_flag=True, help="Write no FILE.html with each photo's counted pixels.")
@click.option("--model", help="The model that names the plants.  [default: none; only the cover of all plants]")
@options.weights
@options.crop
@options.thresh
@options.tile
@options.mm_per_pixel
@options.photo_side
@options.bands
@options.device
@options.as_json
def command(
    sources: tuple[str, ...],
    out: Path,
    plots: Path | None,
    control: str | None,
    area: float | None,
    semicolons: bool,
    no_page: bool,
    model: str | None,
    weights: Path | None,
    crops: tuple[str, ...],
    thresh: float | None,
    tile: int | None,
    mm_per_pixel: float | None,
    photo_side: int | None,
    bands: tuple[int, ...] | None,
    device: Device,
    as_json: bool,
) -> None:
    """Count plants and measure their cover, per photo, plot and treatment.

    \b
    Examples:
      bindweed count photos --model model --plots plots.csv --control untreated --out trial.csv
      bindweed count field.tif --model model --plots plots.gpkg --out trial.csv
    """
    by_class, on_mosaic = bool(model or weights), bool(plots and plots.suffix.lower() in _POLYGONS)
    if out.suffix.lower() != ".csv":
        raise click.BadParameter("the name must end in .csv.", param_hint="--out")
    if (control is not None or crops) and not by_class:
        raise click.UsageError("--control and --crop need a --model that tells your crop from its weeds.")
    if (area or tile) if on_mosaic else (mm_per_pixel or photo_side or bands):
        raise click.UsageError("--area and --tile are for photos; --mm-per-pixel and --bands for polygons on a mosaic.")
    photos = list_sources(sources)
    threads = 1 if on_mosaic else threads_for(len(photos))
    detector = load(model, weights, crops=crops, tile=tile, device=device, threads=threads)
    places, delimiter, count_place = [Place(photo, area_m2=area) for photo in photos], ",", count_photo
    if plots and on_mosaic:
        from bindweed_cli.counting.mosaic_plots import count_polygon, read_polygons  # photos need no geo extra
        from bindweed_cli.field.mosaics import open_mosaic
        from bindweed_cli.field.tiles import with_ground_scale

        mosaic = open_mosaic(places[0].photo, bands)
        if mosaic is None or len(photos) > 1:
            raise BindweedError(f"The polygons of {plots} go with one GeoTIFF. Photos need a table of plots.")
        detector.record = with_ground_scale(detector.record, mm_per_pixel, photo_side)
        places, count_place = read_polygons(plots, mosaic), partial(count_polygon, mosaic)
    elif plots:
        places, delimiter = read_plots(plots, photos, area)
    result = count(
        places,
        detector,
        out,
        by_class=by_class,
        control=control,
        threshold=thresh,
        delimiter=";" if semicolons or delimiter == ";" else ",",
        with_page=not no_page,
        count_place=count_place,
        progress=lambda counted: with_progress(counted, len(places), "Counting"),
    )
    if as_json:
        accuracy = detector.record.accuracy
        print_json(result.tables | {"accuracy": asdict(accuracy) if accuracy and by_class else None})
    else:
        for summary in result.summaries.values():
            print_table(*summary)
            click.echo()
    click.echo("\n".join(result.remarks + result.reliability), err=as_json)
    errors = [row["status"] for row in result.tables["photos"] if row["status"].startswith("failed")]
    for error in errors:
        tell(error.replace("failed", "Error", 1))
    tell(f"Wrote {', '.join(map(str, result.written))}.")
    if errors:
        sys.exit(1)
