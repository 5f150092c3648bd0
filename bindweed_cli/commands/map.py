from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.core.errors import BindweedError, plural, some_of
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.evaluation.evaluating import Evaluation, Rules, evaluate_model, evaluate_predictions, read_as_written
from bindweed_cli.reports.pages import REPORT
from bindweed_cli.scoring.coverage import NOZZLES, THRESHOLDS, Coverage, Saving, spray_coverage
from bindweed_cli.scoring.predictions import FORMS
from bindweed_cli.scoring.scores import Curve, Protocol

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
      bindweed map --gt photos/valid --model beet-int8 --report report
      bindweed map --gt photos/valid --pred predictions
    """
    if (pred is None) == (model is None):
        raise click.UsageError("Give either --pred or --model.")
    if pred and (tile or weights):
        raise click.UsageError("--tile and --weights need --model. With --pred, give them to `detect`.")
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
    for_rates, for_counts = (best, best if own is None else own) if thresh is None else (thresh, thresh)
    coverage, savings = [], []
    if spray is not None:
        weeds = result.weeds([spray] if spray else [], crops, reader.class_map)
        coverage = spray_coverage(truth.labels, scores.detections, len(truth.photos), weeds)
    if leaves:
        from bindweed_cli.spray.savings import leaf_savings

        if tuple(reader.class_map.get(name, name) for name in detector.names) != result.names[: len(detector.names)]:
            raise BindweedError(f"--leaves needs the model's classes in the order of {gt}: {some_of(result.names, 8)}.")
        savings = leaf_savings(detector, truth, weeds, for_counts)
    if report:
        from bindweed_cli.reports.scores import write_report  # matplotlib is slow to import

        write_report(scores, truth, result.headline, for_rates, OutputFolder(report, "map"), seed)
        tell(f"Wrote {report / REPORT}.")
    document = _document(result, for_rates, for_counts)
    if as_json:
        tables = {"spray": [one._asdict() for one in coverage], "spray_leaves": [one._asdict() for one in savings]}
        print_json(document | {key: rows for key, rows in tables.items() if rows})
    else:
        _print_scores(result, document)
        _print_amounts(result, document["classes"], for_counts)
        _print_spraying(coverage, savings, for_counts)


def _document(result: Evaluation, for_rates: float, for_counts: float) -> dict[str, Any]:
    """Return the figures by JSON key, at a threshold for precision and recall, and at the one that `count` uses."""
    scores, masks, own = result.scores, result.masks, result.model_threshold

    def rates(curve: Curve) -> dict[str, Any]:
        at_own = {} if own is None else {"at_model_threshold": _rates(curve, own)}
        return {"labels": curve.labels, **_rates(curve, for_rates), **at_own}

    counts = result.count_errors(for_counts)
    amounts = {"count_error": counts.error.tolist(), "count_bias": counts.bias.tolist()}
    if masks:
        amounts["mask_iou"] = masks.iou
        amounts |= {"cover_error": masks.cover.error.tolist(), "cover_bias": masks.cover.bias.tolist()}
    return {
        "map": scores.map,
        **scores.coco,
        "protocol": scores.protocol,
        "iou": scores.iou,
        "points": scores.points,
        "photos": len(result.truth.photos),
        "min_score": result.min_score,
        "learned_photos": result.learned_photos,
        "training_split": result.on_training_split,
        "photos_with_masks": masks.photos if masks else 0,
        "threshold": for_rates,
        "best_threshold": result.best_threshold,
        "model_threshold": own,
        "count_threshold": for_counts,
        **rates(scores.overall),
        "classes": [
            {"name": one.name, "ap": one.ap, **rates(one.curve), **{key: amounts[key][index] for key in amounts}}
            for index, one in enumerate(scores.classes)
        ],
    }


def _rates(curve: Curve, threshold: float) -> dict[str, float]:
    tally = curve.at(threshold)
    return {"precision": tally.precision, "recall": tally.recall, "f1": tally.f1}


def _print_scores(result: Evaluation, document: dict[str, Any]) -> None:
    scores, headline, best, threshold = result.scores, result.headline, result.best_threshold, document["threshold"]
    rows = [*document["classes"], document | {"name": "all", "ap": scores.map}]
    table = [[row[key] for key in ("name", "labels", "ap", "precision", "recall", "f1")] for row in rows]
    print_table(("class", "labels", "AP", "precision", "recall", "F1"), table)
    if scores.coco:
        click.echo()
        header = [key.upper().replace("_", " ") for key in scores.coco]
        print_table(header, [list(scores.coco.values())], text_columns=0)
    about_best = ", which has the best F1" if threshold == best else f"; the best F1 is at {best:.3f}"
    click.echo(f"\n{headline}\n{scores.method}. Precision and recall are above score {threshold:.3f}{about_best}.")


def _print_amounts(result: Evaluation, classes: list[dict[str, Any]], threshold: float) -> None:
    own, columns = result.model_threshold, {"class": list(result.names)}
    if threshold == own:
        click.echo(f"\nAt the model's own threshold, {own:g}, which `detect` and `count` use:")
        columns["precision"] = [one["at_model_threshold"]["precision"] for one in classes]
        columns["recall"] = [one["at_model_threshold"]["recall"] for one in classes]
    else:
        click.echo(f"\nAbove score {threshold:.3f}" + (":" if own is None else f" (the model's own is {own:g}):"))
    columns["count error"] = [f"{one['count_error']:.2f}" for one in classes]
    columns["bias"] = [f"{one['count_bias']:+.2f}" for one in classes]
    if result.masks:
        columns["mask IoU"] = [one["mask_iou"] for one in classes]
        columns["cover error"] = [f"{100 * one['cover_error']:.2f}" for one in classes]
        columns["cover bias"] = [f"{100 * one['cover_bias']:+.2f}" for one in classes]
    print_table(list(columns), zip(*columns.values(), strict=True))
    cover = f" Cover is in percentage points, on {plural(result.masks.photos, 'photo')}." if result.masks else ""
    click.echo(f"Error is the mean absolute error per photo, and bias is the mean of found minus true.{cover}")


def _print_spraying(coverage: list[Coverage], savings: list[Saving], threshold: float) -> None:
    if coverage:
        click.echo("\nWeeds covered / ground sprayed:")
        rows = {at: [f"{at:g}"] for at in THRESHOLDS}
        for one in coverage:
            rows[one.threshold].append(f"{one.weeds_covered:.0%} / {one.ground_sprayed:4.0%}")
        print_table(["threshold", *(plural(count, "nozzle") for count in NOZZLES)], rows.values())
    if savings:
        click.echo(f"\nLeaves above score {threshold:g}, against boxes that cover as many weeds:")
        header = ["nozzles", "weeds covered", "ground, boxes", "ground, leaves", "saved"]
        print_table(header, [(one.nozzles, *(f"{share:.1%}" for share in one[1:])) for one in savings], text_columns=0)
