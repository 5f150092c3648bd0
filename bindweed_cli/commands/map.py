from pathlib import Path
from typing import TYPE_CHECKING

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.commands.map_output import Thresholds, print_document, print_tables
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.evaluation.evaluating import Rules, evaluate_model, evaluate_predictions, read_as_written
from bindweed_cli.reports.pages import REPORT
from bindweed_cli.scoring.coverage import spray_coverage
from bindweed_cli.scoring.scores import Protocol
from bindweed_cli.scoring.text_forms import FORMS

if TYPE_CHECKING:
    from bindweed_cli.model.session import Device


@click.command("map")
@click.option("--gt", required=True, type=options.PATH, metavar="DATASET", help="The labels.")
@click.option("--pred", type=options.PATH, help="A folder as `detect` writes it, Darknet's JSON, or COCO results.")
@click.option("--model", help="Run this model on the photos, in place of --pred.")
@options.weights
@click.option("--iou", type=options.FRACTION, help="A match needs more overlap than this.  [default: 0.5]")
@click.option("--protocol", type=click.Choice(["voc", "darknet", "coco"]), default="voc")
@click.option("--points", type=click.Choice(["0", "11", "101"]), help="Recall levels.  [default: 0, all; coco: 101]")
@click.option("--thresh", type=options.FRACTION, help="For precision and recall.  [default: the best F1's]")
@click.option("--pred-format", type=click.Choice(list(FORMS)), help="The order of columns in text predictions.")
@click.option("--report", type=options.PATH, metavar="DIR", help="Write an HTML report and the PR curves here.")
@click.option("--spray", is_flag=False, flag_value="", metavar="[CLASS]", help="Add what spraying the weeds achieves.")
@click.option("--leaves", is_flag=True, help="With --spray: the herbicide saved by opening for leaves, not boxes.")
@options.crop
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
    leaves: bool,
    crops: tuple[str, ...],
    tile: int | None,
    reader: Reader,
    device: "Device",
    seed: int,
    as_json: bool,
) -> None:
    """Score detections against labels: AP per class, mAP, precision and recall, and the error of counts and cover.

    \b
    Examples:
      bindweed map --gt photos/valid --model beet --report report
      bindweed map --gt photos/valid --pred predictions
    """
    if (pred is None) == (model is None):
        raise click.UsageError("Give either --pred or --model.")
    if protocol == "coco" and iou not in (None, 0.5):
        raise click.UsageError("The coco protocol sets its own IoU thresholds. Leave out --iou.")
    if leaves and (spray is None or not model):
        raise click.UsageError("--leaves needs --spray and --model.")
    rules = Rules(protocol, 0.5 if iou is None else iou, int(points) if points else None)
    labelled = read_as_written(gt, reader, rules)
    if pred:
        result = evaluate_predictions(pred, labelled, reader.class_map, rules, pred_format)
    else:
        from bindweed_cli.core.parallel import threads_for
        from bindweed_cli.detect.detector import load

        detector = load(model, weights, tile=tile, device=device, threads=threads_for(len(labelled.photos)))
        result = evaluate_model(detector, labelled, reader.class_map, rules)
    scores, truth, own, best = result.scores, result.truth, result.model_threshold, result.best_threshold
    thresholds = Thresholds(best, best if own is None else own) if thresh is None else Thresholds(thresh, thresh)
    coverage, savings = [], []
    if spray is not None:
        weeds = result.weeds([spray] if spray else [], crops, reader.class_map)
        coverage = spray_coverage(truth.labels, scores.detections, len(truth.photos), weeds)
    if leaves:
        from bindweed_cli.spray.savings import leaf_savings

        if tuple(reader.class_map.get(name, name) for name in detector.names) != result.names[: len(detector.names)]:
            raise BindweedError(f"--leaves needs the model's classes in the order of {gt}: {some_of(result.names, 8)}.")
        savings = leaf_savings(detector, truth, weeds, thresholds.counts)
    if report:
        from bindweed_cli.reports.scores import write_report  # matplotlib is slow to import

        write_report(scores, truth, result.headline, thresholds.rates, OutputFolder(report, "map"), seed)
        tell(f"Wrote {report / REPORT}.")
    (print_document if as_json else print_tables)(result, thresholds, coverage, savings)
