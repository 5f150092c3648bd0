import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.names import checked_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams, threads_for
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.labelling.prelabelling import GUIDE, prelabel, summarise
from bindweed_cli.model.session import Device


@click.command("prelabel")
@click.argument("sources", metavar="PHOTOS...", nargs=-1, required=True)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@click.option("--count", type=options.POSITIVE, default=50, help="Pick at most this many photos.")
@options.model
@options.weights
@options.thresh
@options.tile
@click.option(
    "--no-model", is_flag=True, help="Box clumps of vegetation. This is also done when the model does not fit."
)
@click.option("--rows", is_flag=True, help="Call plants on a crop row the crop, and the others a weed.")
@click.option(
    "--classes", metavar="CROP,WEED,...", help="The boxes' class names.  [default: the model's, or crop,weed]"
)
@options.crop
@options.device
@options.seed
@options.as_json
def command(
    sources: tuple[str, ...],
    out: Path,
    count: int,
    model: str | None,
    weights: Path | None,
    thresh: float | None,
    tile: int | None,
    no_model: bool,
    classes: str | None,
    device: Device,
    as_json: bool,
    **choices: Any,
) -> None:
    """Pick the photos most worth labelling, and copy them with model-labelled boxes to correct.

    \b
    Example:
      bindweed prelabel photos/ --out to_label --count 50 --classes sugar_beet,bindweed
    """
    paths, folder = list(list_sources(sources, out)), OutputFolder(out, "prelabel")
    detector = None if no_model else load(model, weights, tile=tile, device=device, threads=threads_for(len(paths)))
    record = detector.record if detector else None
    names = checked_names(classes.split(","), "--classes") if classes else ()
    needed = max(2, len(record.names) if record else 0)
    if 0 < len(names) < needed:
        raise click.UsageError(f"--classes needs at least {needed} names.")
    photos, summaries = [], in_streams(lambda path: summarise(path, detector, thresh), paths)
    for photo in with_progress(summaries, len(paths), "Looking"):
        if isinstance(photo, BindweedError):
            tell(f"Error: {photo}")
        else:
            photos.append(photo)
    if not photos:
        sys.exit(1)
    title = f"the model {Path(model).name}" if model else "the bundled model"
    result = prelabel(photos, folder, record=record, model_title=title, names=names, count=count, **choices)
    counts = [np.bincount(boxes.classes, minlength=len(result.names)).tolist() for boxes in result.suggestions]
    table = list(zip(result.paths, counts, strict=True))
    if as_json:
        entries = [{"photo": path, "boxes": dict(zip(result.names, row, strict=True))} for path, row in table]
        print_json({"origin": result.origin, "photos": entries})
    else:
        print_table(("photo", *result.names), [(path, *row) for path, row in table])
    overlaps = "; the others overlap these" if len(result.paths) < min(count, len(photos)) else ""
    tell(
        f"Picked {len(result.paths)} of {plural(len(photos), 'photo')}{overlaps}. The boxes are {result.origin}. "
        f"{out / GUIDE} says how to correct them."
    )
    if len(photos) < len(paths):
        sys.exit(1)
