from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.errors import plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.drawing import PREVIEW
from bindweed_cli.imaging.images import shrunk
from bindweed_cli.synth.writing import load_sources, plan, write_set


@click.command("synth")
@options.datasets
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@click.option(
    "--count",
    type=click.IntRange(1, 1_000_000),
    help="How many images.  [default: 2,271, or all the paper's pairs if fewer]",
)
@click.option(
    "--recipe",
    type=click.Choice(["field", "paper"]),
    default="field",
    help="Many blended plants a scene, or the paper's one.",
)
@options.size("Larger photos are reduced to this longer side.", "1200", network=False)
@options.reader
@options.seed
@options.as_json
def command(
    datasets: tuple[Path, ...],
    out: Path,
    count: int | None,
    recipe: str,
    size: tuple[int, int],
    reader: Reader,
    seed: int,
    as_json: bool,
) -> None:
    """Make labelled training images by pasting real plants on real photos.

    A DATASET may also be folders of single-plant photos, named by class, with no labels.

    \b
    Example:
      bindweed synth photos/ --out synthetic --count 500
    """
    folder = OutputFolder(out, "synth")
    dataset = load_sources(datasets, reader)
    jobs = plan(PhotoStore(dataset, lambda photo: shrunk(photo, max(size))), recipe, count, seed)
    written = write_set(jobs, dataset, folder, recipe, seed)
    classes = np.concatenate(list(with_progress(written, len(jobs), "Synthesising")))
    counts = dict(zip(dataset.names, np.bincount(classes, minlength=len(dataset.names)).tolist(), strict=True))
    if as_json:
        print_json({"images": len(jobs), "recipe": recipe, "boxes": counts})
    else:
        print_table(
            ("class", "real boxes", "synthetic boxes"), zip(counts, dataset.class_counts, counts.values(), strict=True)
        )
    tell(f"Wrote {plural(len(jobs), 'image')} to {out}. Look at {out / PREVIEW}.")
