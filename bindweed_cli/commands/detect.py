import re
import sys
from collections.abc import Mapping
from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell, with_progress
from bindweed_cli.core.boxes import Boxes, Ints
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.darknet import reports
from bindweed_cli.detect.detector import load
from bindweed_cli.detect.results import PhotoWork, ResultFolder, write_results
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.video import Video, is_camera, is_video
from bindweed_cli.model.session import Device

_WEIGHTS = re.compile(r"\.(weights|backup|conv\.\d+)$", re.IGNORECASE)


@click.command("detect")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.model
@options.weights
@options.model_names
@options.thresh
@click.option("--out", type=options.PATH, default="predictions", metavar="DIR")
@click.option("--no-images", is_flag=True, help="Write no annotated pictures or video.")
@click.option("--masks", is_flag=True, help="Also write masks/STEM.png: 0 for soil, and otherwise the class plus 1.")
@options.tile
@click.option("--resume", is_flag=True, help="Keep the results that an interrupted run with these settings wrote.")
@options.cluster
@options.device
@options.as_json
def command(
    sources: tuple[str, ...],
    model: str | None,
    weights: Path | None,
    names: Path | None,
    thresh: float | None,
    out: Path,
    no_images: bool,
    masks: bool,
    tile: int | None,
    resume: bool,
    cluster: str | None,
    device: Device,
    as_json: bool,
) -> None:
    """Find the plants in photos, folders, videos and cameras (0 is the first).

    Prints them, and writes a label file (class cx cy w h score) and an annotated picture per photo.
    A video gets a JSON line per frame and an annotated copy, and each plant is counted once.

    \b
    Examples:
      bindweed detect img.jpg
      bindweed detect net.cfg net.weights img.jpg
    """
    sources, model, weights = _with_model_first(sources, model, weights)
    named = list_sources(sources, out)
    videos = {source: named.pop(source) for source in list(named) if is_video(source)}
    if masks and videos:
        raise click.UsageError("--masks is for photos. Leave it out for a video or a camera.")
    threads = None if any(map(is_camera, videos)) else threads_for(len(named) + 1000 * len(videos))
    detector = load(model, weights, names=names, tile=tile, device=device, threads=threads)
    if masks:
        detector.require_masks()
    threshold = detector.record.threshold if thresh is None else thresh
    work = PhotoWork(detector, threshold, not no_images, masks)
    folder = ResultFolder(out, work, named | videos)
    printer = _Printer(detector.names, max(map(len, named), default=0), as_json)
    try:
        failed = _photos(work, named, folder, printer, resume, cluster) if named else 0
        for source, name in videos.items():
            failed += _video(work, source, name, folder, printer)
    finally:
        printer.close()
        folder.close()
    if failed:
        sys.exit(1)


def _with_model_first(
    arguments: tuple[str, ...], model: str | None, weights: Path | None
) -> tuple[tuple[str, ...], str | None, Path | None]:
    """Take Darknet's `detect CFG WEIGHTS IMAGE`, or an ONNX file in their place."""
    sources = list(arguments)
    if sources[0].lower().endswith((".cfg", ".onnx")):
        if model:
            raise click.UsageError(f"Both {sources[0]} and --model name a model. Give one.")
        model = sources.pop(0)
        if sources and not weights and _WEIGHTS.search(sources[0]):
            weights = Path(sources.pop(0))
    misplaced = [one for one in sources if one.lower().endswith((".cfg", ".onnx", ".weights", ".data"))]
    if misplaced or not sources:
        raise click.UsageError("A model goes before its photos: bindweed detect net.cfg net.weights img.jpg")
    return tuple(sources), model, weights


class _Printer:
    """Prints results as they come: Darknet's JSON, or rows of fixed width with boxes in pixels."""

    def __init__(self, names: Names, path_width: int, as_json: bool) -> None:
        self.as_json, self._names, self._printed = as_json, names, 0
        self._start = f"%-{max(5, path_width)}s  %-{max(5, *map(len, names))}s"

    def add(self, number: int, path: str, boxes: Boxes, size: Size) -> None:
        if self.as_json:
            before = reports.JSON_BETWEEN if self._printed else reports.JSON_START
            text = before + reports.json_frame(number, path, boxes, self._names)
        else:
            header = self._start % ("photo", "class") + "  score    left     top   right  bottom\n"
            text = header * (not self._printed) + self._rows(path, boxes, size)
        sys.stdout.write(text)
        self._printed += 1

    def _rows(self, path: str, boxes: Boxes, size: Size) -> str:
        if not len(boxes):
            return (self._start % (path, "-")).rstrip() + "\n"
        columns = [
            np.full(len(boxes), path, object),
            np.array(self._names, object)[boxes.classes],
            boxes.scores,
            boxes.pixels(*size),
        ]
        return (self._start + "  %5.2f" + "  %6.0f" * 4 + "\n") * len(boxes) % tuple(np.column_stack(columns).ravel())

    def close(self) -> None:
        if self.as_json:
            click.echo(reports.JSON_END if self._printed else "[]")

    def counted(self, counts: Ints) -> str:
        found = [f"{count:,} {name}" for name, count in zip(self._names, counts, strict=True) if count]
        return ", ".join(found) or "nothing"


def _photos(
    work: PhotoWork, photos: Mapping[str, str], out: ResultFolder, printer: _Printer, resume: bool, cluster: str | None
) -> int:
    """Do the photos, and return how many failed."""
    results = write_results(work, photos, out, resume=resume, cluster=cluster)
    if not sys.stdout.isatty():  # on a terminal, the table itself shows the progress
        results = with_progress(results, len(photos), "Detecting")
    counts, failed = np.zeros(len(work.detector.names), np.int64), 0
    for number, (result, path) in enumerate(zip(results, photos, strict=True), 1):
        if result.error:
            tell(f"Error: {result.error}")
            failed += 1
        else:
            printer.add(number, path, result.boxes, result.size)
            counts += np.bincount(result.boxes.classes, minlength=len(counts))
            if result.warning:
                notes.warning(result.warning)
    sys.stdout.flush()
    if failed < len(photos):
        done = plural(len(photos) - failed, "photo") + f"; {failed:,} failed" * bool(failed)
        tell(f"Found {printer.counted(counts)} above {work.threshold:g} in {done}. Results are in {out.path}.")
    return failed


def _video(work: PhotoWork, source: str, name: str, out: ResultFolder, printer: _Printer) -> int:
    """Do a video, and return 1 if it failed."""
    from bindweed_cli.tracking.recording import record  # photos never wait for the tracker

    frames, failed = 0, 0
    try:
        video = Video(source)
        out.begin()
        for frame, tracks, tracker in record(video, work, out, name):
            frames, counts = frames + 1, tracker.counts
            if printer.as_json:
                printer.add(frame.number + 1, video.name, tracks, (0, 0))
    except BindweedError as error:
        tell(f"Error: {error}")
        failed = 1
    if frames and not failed:
        summary = f"{printer.counted(counts)} in {plural(frames, 'frame')}, each plant counted once"
        click.echo(f"{video.name}: {summary}.", err=printer.as_json)
    if frames:
        tell(f"Results are in {out.path}.")
    return failed
