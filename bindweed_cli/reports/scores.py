"""The scoring report: one HTML page that needs no other file."""

from html import escape

import numpy as np

from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.images import encode_jpeg, read_small
from bindweed_cli.reports.charts import precision_recall_chart
from bindweed_cli.reports.pages import REPORT, figure, page, picture, table
from bindweed_cli.scoring.diagnosis import ERRORS, bootstrap_interval, confusion, errors_by_photo, lost_ap
from bindweed_cli.scoring.scores import Scores

CHART = "pr_curves.png"
_WORST_PHOTOS, _PICTURE_SIDE = 6, 640


def write_report(scores: Scores, dataset: Dataset, threshold: float, out: OutputFolder, seed: int) -> None:
    out.claim([CHART, REPORT])
    chart = precision_recall_chart(scores.classes, scores.iou)
    low, high = bootstrap_interval(scores, len(dataset.photos), seed)
    rows = [
        (one.name, one.curve.labels, one.ap, (tally := one.curve.at(threshold)).precision, tally.recall)
        for one in scores.classes
    ]
    body = f"""<p>{escape(dataset.source)}: {plural(len(dataset.photos), "photo")},
{plural(scores.overall.labels, "label")}. {scores.method}.
The 95% bootstrap interval over photos, at IoU {scores.iou:g}, is <b>{low:.3f} to {high:.3f}</b>.
It is too narrow if photos overlap.</p>
{table(("class", "labels", "AP", f"precision above {threshold:.3f}", "recall"), rows)}
<h2>Precision-recall curves</h2>
{picture(chart, "Precision against recall for each class")}
<h2>AP lost to each kind of error</h2>
<p>The mAP at IoU {scores.iou:g} that mending only that kind would gain. Boxes of every score are counted.</p>
{table(("error", "count", "mAP lost"), [(f"{kind}: {ERRORS[kind]}", *lost) for kind, lost in lost_ap(scores).items()])}
<h2>Confusion matrix</h2>
<p>Above score {threshold:.3f}. Rows are labels, and columns are detections.</p>
{_confusion_table(scores, threshold)}
<h2>Worst photos</h2>
<p>Labels are on the left, and detections on the right.</p>
{_worst_photos(scores, dataset, threshold)}"""
    out.write(CHART, chart)
    out.write(REPORT, page(f"{scores.title} {scores.map:.3f}", body))


def _confusion_table(scores: Scores, threshold: float) -> str:
    matrix = confusion(scores, threshold)
    names = [*(one.name for one in scores.classes), "(none)"]
    shown = [*np.flatnonzero((matrix + matrix.T).sum(axis=0)[:-1]), -1]
    return table(["", *(names[one] for one in shown)], [(names[one], *matrix[one, shown]) for one in shown])


def _worst_photos(scores: Scores, dataset: Dataset, threshold: float) -> str:
    false_alarms, misses = errors_by_photo(scores, len(dataset.photos), threshold)
    names, figures = tuple(one.name for one in scores.classes), []
    for index in np.argsort(-(false_alarms + misses), kind="stable")[
        : min(_WORST_PHOTOS, np.count_nonzero(false_alarms + misses))
    ]:
        photo, found = dataset.photos[index], scores.detections
        caption = f"{photo.path}: {plural(false_alarms[index], 'false alarm')}, {plural(misses[index], 'miss')}"
        try:
            image = read_small(photo.path, _PICTURE_SIDE)
        except BindweedError:
            image, caption = np.full((480, _PICTURE_SIDE, 3), 90, np.uint8), caption + " (the photo could not be read)"
        labelled = annotate(image, scores.labels[scores.labels.photos == index], names, scores=False)
        detected = annotate(image, found[(found.photos == index) & (found.scores > threshold)], names)
        figures.append(
            figure(
                caption, picture(encode_jpeg(labelled, 80), "Labels"), picture(encode_jpeg(detected, 80), "Detections")
            )
        )
    return "\n".join(figures) or "<p>No photo has an error.</p>"
