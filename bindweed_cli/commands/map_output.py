"""What `map` prints."""

from typing import Any, NamedTuple

import click

from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.core.errors import plural
from bindweed_cli.evaluation.evaluating import Evaluation
from bindweed_cli.scoring.coverage import NOZZLES, THRESHOLDS, Coverage, Saving
from bindweed_cli.scoring.scores import Curve


class Thresholds(NamedTuple):
    rates: float  # for precision and recall
    counts: float  # the one that `count` would use


def print_document(result: Evaluation, thresholds: Thresholds, coverage: list[Coverage], savings: list[Saving]) -> None:
    scores, own = result.scores, result.model_threshold

    def rates(curve: Curve) -> dict[str, Any]:
        at_own = {} if own is None else {"at_model_threshold": _rates(curve, own)}
        return {"labels": curve.labels, **_rates(curve, thresholds.rates), **at_own}

    amounts = _amounts(result, thresholds.counts)
    document = {
        "map": scores.map,
        **scores.coco,
        "protocol": scores.protocol,
        "iou": scores.iou,
        "points": scores.points,
        "photos": len(result.truth.photos),
        "min_score": result.min_score,
        "learned_photos": result.learned_photos,
        "training_split": result.on_training_split,
        "photos_with_masks": result.masks.photos if result.masks else 0,
        "threshold": thresholds.rates,
        "best_threshold": result.best_threshold,
        "model_threshold": own,
        "count_threshold": thresholds.counts,
        **rates(scores.overall),
        "classes": [
            {"name": one.name, "ap": one.ap, **rates(one.curve), **{key: amounts[key][index] for key in amounts}}
            for index, one in enumerate(scores.classes)
        ],
    }
    tables = {"spray": [one._asdict() for one in coverage], "spray_leaves": [one._asdict() for one in savings]}
    print_json(document | {key: rows for key, rows in tables.items() if rows})


def print_tables(result: Evaluation, thresholds: Thresholds, coverage: list[Coverage], savings: list[Saving]) -> None:
    _print_scores(result, thresholds.rates)
    _print_amounts(result, thresholds.counts)
    if coverage:
        click.echo("\nWeeds covered / ground sprayed:")
        rows = {at: [f"{at:g}"] for at in THRESHOLDS}
        for one in coverage:
            rows[one.threshold].append(f"{one.weeds_covered:.0%} / {one.ground_sprayed:4.0%}")
        print_table(["threshold", *(plural(count, "nozzle") for count in NOZZLES)], rows.values())
    if savings:
        click.echo(f"\nLeaves above score {thresholds.counts:g}, against boxes that cover as many weeds:")
        header = ["nozzles", "weeds covered", "ground, boxes", "ground, leaves", "saved"]
        print_table(header, [(one.nozzles, *(f"{share:.1%}" for share in one[1:])) for one in savings], text_columns=0)


def _print_scores(result: Evaluation, threshold: float) -> None:
    scores, headline, best = result.scores, result.headline, result.best_threshold
    rows = [(one.name, one.ap, one.curve) for one in scores.classes] + [("all", scores.map, scores.overall)]
    table = [(name, curve.labels, ap, *_rates(curve, threshold).values()) for name, ap, curve in rows]
    print_table(("class", "labels", "AP", "precision", "recall", "F1"), table)
    if scores.coco:
        click.echo()
        header = [key.upper().replace("_", " ") for key in scores.coco]
        print_table(header, [list(scores.coco.values())], text_columns=0)
    about_best = ", which has the best F1" if threshold == best else f"; the best F1 is at {best:.3f}"
    click.echo(f"\n{headline}\n{scores.method}. Precision and recall are above score {threshold:.3f}{about_best}.")


def _print_amounts(result: Evaluation, threshold: float) -> None:
    scores, own, amounts = result.scores, result.model_threshold, _amounts(result, threshold)
    columns: dict[str, list[Any]] = {"class": list(result.names)}
    if threshold == own:
        click.echo(f"\nAt the model's own threshold, {own:g}, which `detect` and `count` use:")
        columns["precision"] = [one.curve.at(own).precision for one in scores.classes]
        columns["recall"] = [one.curve.at(own).recall for one in scores.classes]
    else:
        click.echo(f"\nAbove score {threshold:.3f}" + (":" if own is None else f" (the model's own is {own:g}):"))
    columns["count error"] = [f"{error:.2f}" for error in amounts["count_error"]]
    columns["bias"] = [f"{bias:+.2f}" for bias in amounts["count_bias"]]
    if result.masks:
        columns["mask IoU"] = amounts["mask_iou"]
        columns["cover error"] = [f"{100 * error:.2f}" for error in amounts["cover_error"]]
        columns["cover bias"] = [f"{100 * bias:+.2f}" for bias in amounts["cover_bias"]]
    print_table(list(columns), zip(*columns.values(), strict=True))
    cover = f" Cover is in percentage points, on {plural(result.masks.photos, 'photo')}." if result.masks else ""
    click.echo(f"Error is the mean absolute error per photo, and bias is the mean of found minus true.{cover}")


def _rates(curve: Curve, threshold: float) -> dict[str, float]:
    tally = curve.at(threshold)
    return {"precision": tally.precision, "recall": tally.recall, "f1": tally.f1}


def _amounts(result: Evaluation, threshold: float) -> dict[str, list[Any]]:
    """Return a value for each class, by JSON key."""
    counts, masks = result.count_errors(threshold), result.masks
    amounts = {"count_error": counts.error.tolist(), "count_bias": counts.bias.tolist()}
    if masks:
        amounts["mask_iou"] = masks.iou
        amounts |= {"cover_error": masks.cover.error.tolist(), "cover_bias": masks.cover.bias.tolist()}
    return amounts
