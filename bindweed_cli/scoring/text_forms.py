"""The column orders that tools give their text predictions, and telling which one a folder has."""

from dataclasses import replace

import numpy as np

from bindweed_cli.core.boxes import Boxes, Ints, corners_from_centres, corners_from_top_left
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.datasets.rows import Rows
from bindweed_cli.datasets.yolo import boxes_in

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
_CLEAR_LEAD = 3
_PLAINLY_RIGHT = 0.08  # the share of boxes on a label; with shifted columns, next to none are


def boxes_in_any_form(rows: Rows, photos: Ints, truth: Dataset, form: str | None) -> Annotations:
    """Read rows in `form`, or else in the one that clearly fits the labels best. `photos` is per file."""
    standard, faults = boxes_in(rows)
    is_six_numbers = (rows.counts == 6).all() and not rows.not_numbers().any() and not rows.unreadable
    if faults and not is_six_numbers:
        raise BindweedError(str(faults[0]))
    if len(rows.counts) and (rows.counts == 5).all():
        notes.warning("The predictions have no scores, so they cannot be ranked, and AP means little.")

    def reading(name: str) -> Annotations | None:
        if name == STANDARD:
            is_possible = not faults and np.abs(standard.xyxy).max(initial=0) < _LARGEST_FRACTION
            return replace(standard, photos=photos[standard.photos]) if is_possible else None
        return _other_reading(name, rows, photos[rows.files], truth) if is_six_numbers and len(rows.counts) else None

    if form:
        boxes = reading(form)
        if boxes is None:
            raise BindweedError(
                f"{rows.paths[0] if rows.paths else 'The predictions'} cannot be read as {form}: {FORMS[form]}."
            )
        return boxes
    first = reading(STANDARD)
    if first is not None and _found(first, truth) > _PLAINLY_RIGHT * min(len(first), _SAMPLE, len(truth.labels)):
        return first
    tried = {name: first if name == STANDARD else reading(name) for name in FORMS}
    readings = {name: boxes for name, boxes in tried.items() if boxes is not None}
    fits = {name: _found(boxes, truth) for name, boxes in readings.items()} if list(readings) != [STANDARD] else {}
    best = max(fits, key=fits.__getitem__, default=STANDARD)
    rivals = max((fit for name, fit in fits.items() if name != best), default=0)
    if best != STANDARD and (len(readings) == 1 or fits[best] > _CLEAR_LEAD * rivals):
        notes.warning(
            f"Read the predictions as `{FORMS[best]}`, the one form that fits. --pred-format chooses another."
        )
        return readings[best]
    if best == STANDARD and STANDARD in readings:
        if fits and not fits[STANDARD]:
            notes.warning(
                "No prediction overlaps a label. "
                f"They were read as `{FORMS[STANDARD]}`; --pred-format chooses another form."
            )
        return readings[STANDARD]
    choices = "; ".join(f"{name} ({FORMS[name]})" for name in readings or FORMS)
    raise BindweedError(
        f"{faults[0] if faults and not readings else rows.paths[0] + ':'} The columns are unclear. "
        f"Choose with --pred-format: {choices}."
    )


def _other_reading(name: str, rows: Rows, photos: Ints, truth: Dataset) -> Annotations | None:
    score_first = name.startswith("score")
    classes, scores, box = rows.column(0), rows.column(1 if score_first else 5), rows.columns(1 + score_first, 4)
    in_pixels = np.abs(box).max() >= _LARGEST_FRACTION
    if (
        not 0 <= scores.min() <= scores.max() <= 1
        or (classes != classes.round()).any()
        or in_pixels == ("yolo" in name)
    ):
        return None
    xyxy = box
    if "yolo" in name:
        xyxy = corners_from_centres(box)
    elif "xywh" in name:
        xyxy = corners_from_top_left(box)
    if (xyxy[:, 2:] < xyxy[:, :2]).any():
        return None
    if in_pixels:
        xyxy = xyxy / np.tile(truth.pixel_sizes(), 2)[photos]
    return Annotations.build(Boxes(xyxy, classes.astype(np.int64), scores), photos, lines=rows.lines)


def _found(boxes: Annotations, truth: Dataset) -> int:
    """Count the labels that some of the first boxes overlap, whatever their class."""
    return len(np.unique(overlapping_pairs(boxes[:_SAMPLE], truth.labels, 0.5, any_class=True).labels))
