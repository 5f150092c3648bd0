"""What `map` prints."""

import click

from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.core.errors import plural
from bindweed_cli.scoring.coverage import NOZZLES, THRESHOLDS, Coverage
from bindweed_cli.scoring.scores import Curve, Scores


def print_document(scores: Scores, photos: int, threshold: float, coverage: list[Coverage]) -> None:
    def rates(curve: Curve) -> dict[str, float]:
        tally = curve.at(threshold)
        return {"labels": curve.labels, "precision": tally.precision, "recall": tally.recall, "f1": tally.f1}

    document = {
        "map": scores.map,
        **scores.coco,
        "protocol": scores.protocol,
        "iou": scores.iou,
        "points": scores.points,
        "photos": photos,
        "threshold": threshold,
        "best_threshold": scores.overall.best_threshold(),
        **rates(scores.overall),
        "classes": [{"name": one.name, "ap": one.ap, **rates(one.curve)} for one in scores.classes],
    }
    print_json(document | ({"spray": [one._asdict() for one in coverage]} if coverage else {}))


def print_tables(scores: Scores, photos: int, threshold: float, coverage: list[Coverage]) -> None:
    best = scores.overall.best_threshold()
    rows = [(one.name, one.ap, one.curve) for one in scores.classes] + [("all", scores.map, scores.overall)]
    table = [
        (name, curve.labels, ap, (tally := curve.at(threshold)).precision, tally.recall, tally.f1)
        for name, ap, curve in rows
    ]
    print_table(("class", "labels", "AP", "precision", "recall", "F1"), table)
    if scores.coco:
        click.echo()
        print_table(
            [key.upper().replace("_", " ") for key in scores.coco], [list(scores.coco.values())], text_columns=0
        )
    click.echo(f"\n{scores.title} {scores.map:.4f} on {plural(photos, 'photo')}. {scores.method}.")
    click.echo(
        f"Precision and recall are above score {threshold:.3f}"
        + (", which has the best F1." if threshold == best else f"; the best F1 is at {best:.3f}.")
    )
    if coverage:
        click.echo("\nWeeds covered / ground sprayed:")
        cells = [
            [f"{one.weeds_covered:.0%} / {one.ground_sprayed:4.0%}" for one in coverage if one.threshold == at]
            for at in THRESHOLDS
        ]
        print_table(
            ["threshold", *(plural(count, "nozzle") for count in NOZZLES)],
            [(f"{at:g}", *row) for at, row in zip(THRESHOLDS, cells, strict=True)],
        )
