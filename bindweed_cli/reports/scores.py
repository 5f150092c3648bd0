"""The scoring report: one HTML page that needs no other file."""

from collections.abc import Iterator

import numpy as np

from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.images import encode_jpeg, read_small
from bindweed_cli.reports.charts import precision_recall_chart
from bindweed_cli.reports.pages import REPORT, render
from bindweed_cli.scoring.diagnosis import ERRORS, bootstrap_interval, confusion, errors_by_photo, lost_ap
from bindweed_cli.scoring.scores import Scores

CHART = "pr_curves.png"
_WORST_PHOTOS, _PICTURE_SIDE = 6, 640


def write_report(scores: Scores, truth: Dataset, headline: str, threshold: float, out: OutputFolder, seed: int) -> None:
    out.claim([CHART, REPORT])
    chart = precision_recall_chart(scores.classes, scores.iou)
    tallies = [(one, one.curve.at(threshold)) for one in scores.classes]
    page = render(
        "scores.html",
        scores=scores,
        source=truth.source,
        headline=headline,
        threshold=threshold,
        interval=bootstrap_interval(scores, len(truth.photos), seed),
        classes=[(one.name, one.curve.labels, one.ap, at.precision, at.recall) for one, at in tallies],
        chart=chart,
        errors=[(f"{kind}: {ERRORS[kind]}", *lost) for kind, lost in lost_ap(scores).items()],
        confusion=_confusion_rows(scores, threshold),
        worst=_worst_photos(scores, truth, threshold),
    )
    out.write(CHART, chart)
    out.write(REPORT, page)


def _confusion_rows(scores: Scores, threshold: float) -> list[list[object]]:
    matrix = confusion(scores, threshold)
    names = [*(one.name for one in scores.classes), "(none)"]
    shown = [*np.flatnonzero((matrix + matrix.T).sum(axis=0)[:-1]), -1]
    return [["", *(names[one] for one in shown)], *([names[one], *matrix[one, shown]] for one in shown)]


def _worst_photos(scores: Scores, truth: Dataset, threshold: float) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield a caption, the labels and the detections for the photos with most errors."""
    wrong, misses = errors_by_photo(scores, len(truth.photos), threshold)
    errors = wrong + misses
    names, found = tuple(one.name for one in scores.classes), scores.detections
    for index in np.argsort(-errors, kind="stable")[: min(_WORST_PHOTOS, np.count_nonzero(errors))]:
        path = truth.photos[index].path
        caption = f"{path}: {plural(wrong[index], 'false positive')}, {plural(misses[index], 'miss')}"
        try:
            image = read_small(path, _PICTURE_SIDE)
        except BindweedError:
            image = np.full((480, _PICTURE_SIDE, 3), 90, np.uint8)
            caption += " (the photo could not be read)"
        labelled = annotate(image, scores.labels[scores.labels.photos == index], names, scores=False)
        detected = annotate(image, found[(found.photos == index) & (found.scores > threshold)], names)
        yield caption, encode_jpeg(labelled, 80), encode_jpeg(detected, 80)
