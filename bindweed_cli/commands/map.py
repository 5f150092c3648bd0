from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.commands.map_output import print_document, print_tables
from bindweed_cli.core.errors import notes
from bindweed_cli.core.names import class_numbers
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import renamed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.reports.pages import REPORT
from bindweed_cli.scoring.coverage import spray_coverage
from bindweed_cli.scoring.predictions import in_common_classes, read_predictions
from bindweed_cli.scoring.scores import SCORE_FLOOR, Protocol, Scores, score_annotations
from bindweed_cli.scoring.text_forms import FORMS

if TYPE_CHECKING:
    from bindweed_cli.model.session import Device


@click.command("map")
@click.option("--gt", required=True, type=options.PATH, metavar="DATASET", help="The labels.")
@click.option("--pred", type=options.PATH, help="A folder as `detect` writes it, Darknet's JSON, or COCO results.")
@click.option("--model", help="Run this model on the photos, in place of --pred.")
@options.weights
@click.option("--iou", type=options.FRACTION, help="A hit overlaps its label by more than this.  [default: 0.5]")
@click.option("--protocol", type=click.Choice(["voc", "darknet", "coco"]), default="voc")
@click.option(
    "--points",
    type=click.Choice(["0", "11", "101"]),
    help="Recall levels; 0 is the whole curve.  [default: 0; 101 for coco]",
)
@click.option("--thresh", type=options.FRACTION, help="For precision and recall.  [default: the best F1's]")
@click.option(
    "--pred-format", type=click.Choice(list(FORMS)), help="The columns of text predictions, if they are unclear."
)
@click.option("--report", type=options.PATH, metavar="DIR", help="Write an HTML report and the PR curves here.")
@click.option(
    "--spray",
    is_flag=False,
    flag_value="weed",
    metavar="[CLASS]",
    help="Add what spraying this class (weed) would achieve.",
)
@options.tile
@options.reader
@options.device
@options.seed
@options.as_json
def command(
    gt: Path,
    pred: Path | None,
    model: str | None,
    weights: Path | None,
    iou: float | None,
    protocol: Protocol,
    points: str | None,
    thresh: float | None,
    pred_format: str | None,
    report: Path | None,
    spray: str | None,
    tile: int | None,
    reader: Reader,
    device: "Device",
    seed: int,
    as_json: bool,
) -> None:
    """Score detections against labels: AP per class, mAP, precision and recall.

    \b
    Examples:
      bindweed map --gt photos/valid --model beet --report report
      bindweed map --gt photos/valid --pred predictions
    """
    if (pred is None) == (model is None):
        raise click.UsageError("Give either --pred or --model.")
    if protocol == "coco" and iou not in (None, 0.5):
        raise click.UsageError("The coco protocol sets its own IoU thresholds. Leave out --iou.")
    # Classes are renamed only once both sides are read, since predictions may go by the set's own numbers.
    labels_reader = replace(reader, class_map={}, clip=protocol == "voc", missing_is_empty=protocol == "darknet")
    as_written = labels_reader.load([gt], "valid")
    if pred:
        detections, names = read_predictions(pred, as_written, reader.class_map, pred_format)
    else:
        as_written = as_written.with_pixels()
        found = _detected(as_written, str(model), weights, tile, device, reader)
        detections, names = in_common_classes(found, as_written, reader.class_map)
    truth = renamed(as_written, reader.class_map)
    areas = truth.pixel_areas() if protocol == "coco" else None
    levels = int(points) if points else None
    scores = score_annotations(truth.labels, detections, names, protocol, 0.5 if iou is None else iou, levels, areas)
    _warn_of_traps(scores, is_saved=pred is not None)
    threshold, photos = scores.overall.best_threshold() if thresh is None else thresh, len(truth.photos)
    coverage = spray_coverage(truth.labels, detections, photos, class_numbers([spray], names)) if spray else []
    if report:
        from bindweed_cli.reports.scores import write_report  # matplotlib is slow to import

        write_report(scores, truth, threshold, OutputFolder(report, "map"), seed)
        tell(f"Wrote {report / REPORT}.")
    (print_document if as_json else print_tables)(scores, photos, threshold, coverage)


def _detected(
    truth: Dataset, model: str, weights: Path | None, tile: int | None, device: "Device", reader: Reader
) -> Dataset:
    # Scoring saved predictions does not wait for ONNX Runtime to load.
    from bindweed_cli.core.parallel import threads_for
    from bindweed_cli.detect.detector import load
    from bindweed_cli.detect.pipeline import detect_dataset
    from bindweed_cli.detect.tiles import tiled

    detector = load(model, weights, device=device, threads=threads_for(len(truth.photos)))
    found = Dataset(f"the model {model}", detector.names, truth.photos, truth.labels[:0])
    in_common_classes(found, truth, reader.class_map)  # a mismatch fails now, not after the last photo
    return replace(found, labels=detect_dataset(tiled(detector, tile), truth, SCORE_FLOOR))


def _warn_of_traps(scores: Scores, *, is_saved: bool) -> None:
    found = scores.detections
    if not len(found):
        notes.warning("There are no detections.")
    elif is_saved and 0.1 <= (lowest := found.scores.min()) < 1:
        notes.warning(
            f"No score is below {lowest:.2f}. A cut there lowers AP: "
            f"detect with --thresh {SCORE_FLOOR}, or use --model."
        )
    if (hits := scores.matches.hits.sum()) < 0.1 * scores.overall.labels:
        in_place = len(np.unique(overlapping_pairs(found, scores.labels, scores.iou, any_class=True).labels))
        if in_place > 4 * hits:
            notes.warning(
                "Many boxes are in the right place with the wrong class. "
                "Check that both sides number their classes alike."
            )
