import os
import shutil
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.names import class_numbers
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.model.session import Device
from bindweed_cli.reports.pages import REPORT


@click.command("survey")
@click.argument("sources", metavar="ORTHO.tif|PHOTOS...", nargs=-1, required=True)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@options.model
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
    model: str | None,
    weights: Path | None,
    thresh: float | None,
    weeds: tuple[str, ...],
    mm_per_pixel: float | None,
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
      bindweed survey field.tif --out survey
    """
    # --help needs no geo extra.
    from bindweed_cli.field.drone_photos import open_photo
    from bindweed_cli.field.mosaics import open_mosaic
    from bindweed_cli.field.survey_files import FILES, write_survey
    from bindweed_cli.field.surveying import PIECES, STREAMS, Surveyor, WindowWork

    detector = load(model, weights, device=device, threads=threads_for(STREAMS))
    names, threshold = detector.names, detector.record.threshold if thresh is None else thresh
    weed_classes = class_numbers(weeds or (["weed"] if "weed" in names else names), names)
    sheets = [open_mosaic(path) or open_photo(path, height, heading) for path in list_sources(sources, out)]
    surveyor = Surveyor(sheets, WindowWork(detector, threshold), mm_per_pixel or detector.record.mm_per_pixel)
    versions = [(os.path.getsize(sheet.path), os.path.getmtime(sheet.path)) for sheet in sheets]
    folder = OutputFolder(
        out,
        "survey",
        f"{detector.checksum} {threshold} {versions} {[(job.sheet.path, *job[1:]) for job in surveyor.jobs]}",
    )
    folder.claim(FILES)
    survey = surveyor.join(with_progress(surveyor.pieces(folder, cluster), len(surveyor.jobs), "Surveying"))
    with folder.drafts() as drafts:
        facts = write_survey(drafts, survey, surveyor.jobs, names, weed_classes, threshold, cell)
    shutil.rmtree(out / PIECES)
    if as_json:
        print_json(vars(facts))
    else:
        print_table(
            ("class", "plants", "per m2"),
            [(name, count, count / survey.seen.area) for name, count in facts.counts.items()],
        )
    tell(f"Saw {facts.seen_m2:,.1f} m2. Check {out / REPORT} before you spray.")
