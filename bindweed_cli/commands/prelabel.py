import sys
from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import checked_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams, threads_for
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.detect.tiles import tiled
from bindweed_cli.labelling.drafts import Look, look_at, model_fits, pick
from bindweed_cli.labelling.editors import GUIDE, write_drafts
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
@click.option("--rows", is_flag=True, help="Call plants on a crop row the first class, and the others the second.")
@click.option(
    "--classes", metavar="CROP,WEED,...", help="The drafts' class names.  [default: the model's, or crop,weed]"
)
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
    rows: bool,
    classes: str | None,
    device: Device,
    seed: int,
    as_json: bool,
) -> None:
    """Pick the photos most worth labelling, and copy them with model-labelled draft boxes to correct.

    \b
    Example:
      bindweed prelabel photos/ --out to_label --count 50 --classes sugar_beet,bindweed
    """
    paths, folder = list(list_sources(sources, out)), OutputFolder(out, "prelabel")
    detector = None if no_model else tiled(load(model, weights, device=device, threads=threads_for(len(paths))), tile)
    threshold = detector.record.threshold if detector and thresh is None else thresh or 0
    names = checked_names(classes.split(","), "--classes") if classes else ()
    if 0 < len(names) < (needed := max(2, len(detector.names) if detector else 0)):
        raise click.UsageError(f"--classes needs at least {needed} names.")

    def attempt(path: str) -> Look | None:
        try:
            return look_at(path, detector, threshold, rows=rows)
        except BindweedError as error:
            tell(f"Error: {error}")
            return None

    if not (looks := list(filter(None, with_progress(in_streams(attempt, paths), len(paths), "Looking")))):
        sys.exit(1)
    if detector and not model_fits(looks):
        notes.info("The model misses most of the vegetation, so clumps of vegetation are boxed instead.")
        detector = None
    picked = pick(looks, count, seed)
    if rows and (rowless := sum(not look.has_rows for look in picked)):
        notes.info(f"No rows were visible in {plural(rowless, 'picked photo')}.")
    names = names or (detector.names if detector and len(detector.names) > rows else ("crop", "weed"))
    drafts = [look.from_model if detector else look.from_vegetation for look in picked]
    maker = f"the model {Path(model).name}" if model else "the bundled model"
    origin = f"model-labelled drafts, from {maker if detector else 'a vegetation mask'}"
    write_drafts(picked, drafts, names, origin, folder)
    counts = [np.bincount(boxes.classes, minlength=len(names)).tolist() for boxes in drafts]
    if as_json:
        photos = [
            {"photo": look.path, "boxes": dict(zip(names, row, strict=True))}
            for look, row in zip(picked, counts, strict=True)
        ]
        print_json({"origin": origin, "photos": photos})
    else:
        print_table(("photo", *names), [(look.path, *row) for look, row in zip(picked, counts, strict=True)])
    overlaps = "; the others overlap these" * (len(picked) < min(count, len(looks)))
    tell(
        f"Picked {len(picked)} of {plural(len(looks), 'photo')}{overlaps}. The boxes are {origin}. "
        f"{out / GUIDE} says how to correct them."
    )
    if len(looks) < len(paths):
        sys.exit(1)
