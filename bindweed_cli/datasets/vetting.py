"""The checks that every set's boxes pass, whatever form they came in."""

import os
from dataclasses import replace

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.inputs import input_files
from bindweed_cli.core.names import numbered
from bindweed_cli.datasets.dataset import Dataset, Fault

FORMS_READ = "Give a labelled set: Darknet, YOLO, VOC, COCO, LabelMe or masks."
UNREAD_FORMS = {
    ".csv": "CSV",
    ".tsv": "CSV",
    ".xlsx": "a workbook",
    ".tfrecord": "TFRecord",
    ".parquet": "Parquet",
    ".mat": "MATLAB data",
    ".jsonl": "JSON lines",
    ".ndjson": "JSON lines",
    ".json": "JSON that is neither COCO nor LabelMe",
    ".xml": "XML that is not VOC",
    **dict.fromkeys((".tar", ".gz", ".tgz", ".7z", ".rar"), "an archive other than a zip"),
    ".zip": "a zip inside a folder",
}
_ROUNDING = 1e-4
_FAR_OUTSIDE = 1.0  # in photo sides; nobody draws a box that far out, but pixels land there


def vetted(dataset: Dataset, *, clip: bool) -> Dataset:
    """Move the boxes that cannot be used into `faults`, and clip those a little over the edge."""
    labels, faults = dataset.labels, dataset.faults + _crowds(dataset)
    names = dataset.names or numbered(int(labels.classes.max(initial=0)) + 1)
    good = np.ones(len(labels), bool)

    def report(rows: Flags, kind: str, message: str, *, fatal: bool) -> Flags:
        for row in np.flatnonzero(rows & good).tolist():
            faults.append(dataset.fault(kind, labels, row, message.format(labels.classes[row]), fatal=fatal))
        return ~rows

    with np.errstate(invalid="ignore"):
        reach = np.abs(labels.xyxy.T - 0.5, order="C").max(axis=0) - 0.5
        clipped = labels.xyxy.clip(0, 1)
        is_empty = (clipped[:, 2] <= clipped[:, 0]) | (clipped[:, 3] <= clipped[:, 1])
    good &= report(~np.isfinite(reach), "bad label", "a box's corners are not numbers.", fatal=True)
    message = "the box is far outside the photo. Text labels must be fractions of its width and height, not pixels."
    good &= report(reach > _FAR_OUTSIDE, "bad label", message, fatal=True)
    message = f"class {{}} is beyond the {plural(len(names), 'name')}, which count from 0. Correct it, or the names."
    good &= report(labels.classes >= len(names), "bad label", message, fatal=True)
    good &= report(is_empty, "empty box", "the box has no width or height inside the photo.", fatal=False)
    report(reach > _ROUNDING, "box over the edge", "the box reaches over the edge.", fatal=False)
    for index in np.flatnonzero(np.bincount(labels.photos) > limits.BOXES_PER_PHOTO):
        message = f"more than {limits.BOXES_PER_PHOTO:,} boxes, the limit for one photo."
        faults.append(Fault("bad label", dataset.photos[index].label_path, 0, message))
    return replace(
        dataset, names=names, labels=(replace(labels, xyxy=clipped) if clip else labels).where(good), faults=faults
    )


def _crowds(dataset: Dataset) -> list[Fault]:
    crowds = int(dataset.labels.crowd.sum())
    if not crowds:
        return []
    message = (
        f"it marks {crowds:,} of {plural(len(dataset.labels), 'label')} as a crowd, which is no single plant to "
        "score or to learn. CVAT marks every brush mask so; if these are plants, add --crowds-as-plants"
    )
    return [Fault("crowd", dataset.source, 0, message, fatal=crowds == len(dataset.labels))]


def without_labels(dataset: Dataset) -> Fault:
    """Say that a set has no labels, and name those that it seems to have in a form that is not read."""
    message = "it has no photos or labels."
    if dataset.unlabelled:
        message = f"it has {plural(len(dataset.unlabelled), 'photo')} but no labels."
    files = input_files(dataset.source) if os.path.isdir(dataset.source) else []
    for suffix, form in UNREAD_FORMS.items():
        found = [path for path in files if path.lower().endswith(suffix)]
        if found:
            message += f" {some_of(found, 1)} may hold them as {form}, which bindweed does not read."
            break
    return Fault("no labels", dataset.source, 0, f"{message} {FORMS_READ}")


def require_sound(dataset: Dataset) -> None:
    """Stop at the first fault that would give a wrong result, and count the harmless ones."""
    fatal = sorted((fault for fault in dataset.faults if fault.fatal), key=lambda fault: (fault.path, fault.line))
    if fatal:
        more = f" `bindweed data check` lists {len(fatal) - 1:,} more." if len(fatal) > 1 else ""
        raise BindweedError(f"{fatal[0]}{more}")
    if not dataset.photos:
        raise BindweedError(f"{dataset.source} {without_labels(dataset).message.removeprefix('it ')}")
    empty = [fault.place for fault in dataset.faults if fault.kind == "empty box"]
    if empty:
        notes.warning(f"Skipped {plural(len(empty), 'box')} with no width or height: {some_of(empty)}.")
    for kind in ("crowd", "bad mask"):
        faults = [str(fault) for fault in dataset.faults if fault.kind == kind]
        if faults:
            notes.warning(some_of(faults, 1))
    unlabelled = [photo.path for photo in dataset.unlabelled]
    if unlabelled:
        notes.warning(f"Left out {plural(len(unlabelled), 'photo')} with no label file: {some_of(unlabelled)}.")
    models = {photo.outlined_by for photo in dataset.photos} - {""}
    if models:
        notes.info(f"The outlines of {dataset.source} are model-labelled, by {some_of(sorted(models))}.")
