"""The column orders of other tools' text predictions, and which one a folder has."""

from dataclasses import replace

import numpy as np

from bindweed_cli.core.boxes import Boxes, Ints, corners_from_centres, corners_from_top_left
from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.yolo import boxes_in
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.datasets.rows import Rows

STANDARD = "yolo"
FORMS = {
    STANDARD: "class cx cy w h score, in fractions",
    "score-yolo": "class score cx cy w h, in fractions",
    "score-xyxy": "class score left top right bottom, in pixels",
    "score-xywh": "class score left top width height, in pixels",
    "xyxy-score": "class left top right bottom score, in pixels",
    "xywh-score": "class left top width height score, in pixels",
}
_LARGEST_FRACTION = 4  # Darknet's boxes are not clipped, and can be wider than the photo
_SAMPLE = 20_000
_CLEAR_LEAD = 3  # times as many labels found as by any other form
_PLAINLY_RIGHT = 0.08  # the share of boxes on a label; with shifted columns, next to none are


def boxes_in_any_form(rows: Rows, photos: Ints, truth: Dataset, form: str | None) -> Annotations:
    """Read rows in `form`, or else in the one that clearly fits the labels best. `photos` is per file."""
    standard, faults = boxes_in(rows)
    standard = replace(standard, photos=photos[standard.photos])
    is_six_numbers = (rows.counts == 6).all() and not rows.not_numbers().any() and not rows.unreadable
    if faults and (form == STANDARD or not is_six_numbers):
        raise BindweedError(str(faults[0]))
    if len(rows.counts) and (rows.counts == 5).all():
        notes.warning("The predictions have no scores, so they cannot be ranked, and AP means little.")
    readings = {}
    if not faults and np.abs(standard.xyxy).max(initial=0) < _LARGEST_FRACTION:
        readings[STANDARD] = standard
        if not form and _found(standard, truth) >= _PLAINLY_RIGHT * min(len(standard), _SAMPLE, len(truth.labels)):
            return standard
    for name in [form] if form else FORMS:
        if name != STANDARD and is_six_numbers and (boxes := _other_reading(name, rows, photos, truth)):
            readings[name] = boxes
    if form and form not in readings:
        raise BindweedError(f"{some_of(rows.paths, 1)} cannot be read as {form}: {FORMS[form]}.")
    if not readings:
        raise BindweedError(f"{faults[0] if faults else rows.paths[0] + ':'} No known order of columns fits.")
    return readings[form or _best_form(readings, truth)]


def _best_form(readings: dict[str, Annotations], truth: Dataset) -> str:
    fits = {name: _found(boxes, truth) for name, boxes in readings.items()}
    best = max(fits, key=fits.__getitem__)
    if best != STANDARD and any(fits[best] <= _CLEAR_LEAD * fit for name, fit in fits.items() if name != best):
        choices = "; ".join(f"{name} ({FORMS[name]})" for name in fits)
        raise BindweedError(f"The predictions' columns are unclear. Choose with --pred-format: {choices}.")
    if best != STANDARD or not fits[best]:
        why = "It is the form that fits." if fits[best] else "No prediction overlaps a label."
        notes.warning(f"Read the predictions as `{FORMS[best]}`. {why} --pred-format chooses another.")
    return best


def _other_reading(name: str, rows: Rows, photos: Ints, truth: Dataset) -> Annotations | None:
    """Return None if the rows cannot have this form."""
    score_first, in_pixels, photos = name.startswith("score"), "yolo" not in name, photos[rows.files]
    classes, scores, box = rows.column(0), rows.column(1 if score_first else 5), rows.columns(1 + score_first, 4)
    xyxy = box if "xyxy" in name else corners_from_top_left(box) if in_pixels else corners_from_centres(box)
    is_wrong = (scores < 0) | (scores > 1) | (classes != classes.round()) | (xyxy[:, 2:] < xyxy[:, :2]).any(axis=1)
    if is_wrong.any() or in_pixels != (np.abs(box).max(initial=0) >= _LARGEST_FRACTION):
        return None
    if in_pixels:
        xyxy = xyxy / np.tile(truth.pixel_sizes(), 2)[photos]
    return Annotations.build(Boxes(xyxy, classes.astype(np.int64), scores), photos, lines=rows.lines)


def _found(boxes: Annotations, truth: Dataset) -> int:
    """Count the labels that some of the first boxes overlap, whatever their class."""
    return len(np.unique(overlapping_pairs(boxes[:_SAMPLE], truth.labels, 0.5, any_class=True).labels))
