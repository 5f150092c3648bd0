import sys
from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell, with_progress
from bindweed_cli.darknet import reports
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.results import Result, ResultWriter
from bindweed_cli.detect.session import Device
from bindweed_cli.detect.sources import list_photos
from bindweed_cli.errors import plural
from bindweed_cli.models import DEFAULT_MODEL
from bindweed_cli.names import Names
from bindweed_cli.outputs import OutputFolder
from bindweed_cli.parallel import threads_for


@click.command("detect")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@click.option("--model", default=DEFAULT_MODEL, help="An .onnx file, a Darknet .cfg, or a bundled model's name.")
@options.weights
@options.model_names
@click.option("--thresh", type=options.FRACTION, help="Keep scores above this.  [default: the model's own, else 0.25]")
@click.option("--out", type=options.PATH, default="predictions", metavar="DIR")
@click.option("--no-images", is_flag=True, help="Write label files only.")
@click.option("--resume", is_flag=True, help="Keep the results that an interrupted run with these settings wrote.")
@options.device
@options.as_json
def command(
    sources: tuple[Path, ...],
    model: str,
    weights: Path | None,
    names: Path | None,
    thresh: float | None,
    out: Path,
    no_images: bool,
    resume: bool,
    device: Device,
    as_json: bool,
) -> None:
    """Find the plants in photos and folders.

    Prints them, and writes a label file (class cx cy w h score) and an annotated picture per photo.

    \b
    Example:
      bindweed detect img.jpg
    """
    photos = list_photos(sources, out)
    detector = load(model, weights, names=names, device=device, threads=threads_for(len(photos)))
    threshold = detector.record.threshold if thresh is None else thresh
    folder = OutputFolder(out, f"{detector.checksum} {threshold} {[source.resolve() for source in sources]}")
    results = ResultWriter(detector, folder, threshold, not no_images, resume).run(photos)
    if not sys.stdout.isatty():  # on a terminal, the table itself shows the progress
        results = with_progress(results, len(photos), "Detecting")
    table = _Table(max(map(len, photos)), detector.names)
    counts, done = np.zeros(len(detector.names), np.int64), 0
    for number, result in enumerate(results, 1):
        if result.error:
            tell(f"Error: {result.error}")
            continue
        if as_json:
            frame = reports.json_frame(number, result.path, result.boxes, detector.names)
            sys.stdout.write((reports.JSON_BETWEEN if done else reports.JSON_START) + frame)
        else:
            sys.stdout.write(("" if done else table.header) + table.rows(result))
        counts += np.bincount(result.boxes.classes, minlength=len(counts))
        done += 1
    if as_json:
        click.echo(reports.JSON_END if done else "[]")
    sys.stdout.flush()
    if done:
        found = ", ".join(f"{count:,} {name}" for name, count in zip(detector.names, counts, strict=True) if count)
        failed = f"; {len(photos) - done:,} failed" if done < len(photos) else ""
        tell(
            f"Found {found or 'nothing'} above {threshold:g} in {plural(done, 'photo')}{failed}. Results are in {out}."
        )
    if done < len(photos):
        sys.exit(1)


class _Table:
    """Rows of fixed width, so that they can be printed as they come. Boxes are in pixels."""

    def __init__(self, path_width: int, names: Names) -> None:
        self._names = np.array(names, object)
        self._start = f"%-{max(5, path_width)}s  %-{max(5, *map(len, names))}s"
        self.header = self._start % ("photo", "class") + "  score    left     top   right  bottom\n"

    def rows(self, result: Result) -> str:
        boxes = result.boxes
        if not len(boxes):
            return (self._start % (result.path, "-")).rstrip() + "\n"
        columns = [
            np.full(len(boxes), result.path, object),
            self._names[boxes.classes],
            boxes.scores,
            boxes.pixels(*result.size),
        ]
        return (self._start + "  %5.2f" + "  %6.0f" * 4 + "\n") * len(boxes) % tuple(np.column_stack(columns).ravel())
