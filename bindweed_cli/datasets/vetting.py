"""The checks that every set passes, whatever its format and whichever command reads it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import numbered
from bindweed_cli.datasets.dataset import Dataset, Fault

FORMATS_READ = "Give a labelled set: Darknet, YOLO, VOC, COCO, LabelMe, masks or points.csv."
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
    good &= report(reach >= _FAR_OUTSIDE, "bad label", message, fatal=True)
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


def faults_of(splits: Sequence[Dataset]) -> list[Fault]:
    """Return what reading the splits found, errors first. `data check` lists these, and other commands stop at them."""
    faults = [fault for dataset in splits for fault in dataset.faults]
    for dataset in splits:
        if dataset.has_photos or any(fault.fatal for fault in dataset.faults):
            continue
        photos = plural(len(dataset.unlabelled), "photo")
        if not dataset.photos:
            unread = "".join([f" {fault}" for fault in dataset.faults if fault.kind == "unread file"][:1])
            message = f"it has {photos} but no labels.{unread} {FORMATS_READ}"
            is_spare = dataset.split in ("valid", "test") and any(one.photos for one in splits)
            faults.append(Fault("no labels", dataset.source, 0, message, fatal=not is_spare))
        elif dataset.unlabelled:
            message = f"none of its {photos} has the name that the labels give, such as {dataset.photos[0].path}."
            faults.append(Fault("no labels", dataset.source, 0, message))
    return sorted(faults, key=lambda fault: (not fault.fatal, fault.path, fault.line))


def require_sound(*splits: Dataset) -> None:
    """Stop at the first fault that would give a wrong result, and count the harmless ones."""
    faults = faults_of(splits)
    if fatal := [fault for fault in faults if fault.fatal]:
        more = f" `bindweed data check` lists {len(fatal) - 1:,} more." if len(fatal) > 1 else ""
        raise BindweedError(f"{fatal[0]}{more}")
    if empty := [fault.place for fault in faults if fault.kind == "empty box"]:
        notes.warning(f"Skipped {plural(len(empty), 'box')} with no width or height: {some_of(empty)}.")
    for kind in sorted({fault.kind for fault in faults} - {"empty box", "box over the edge", "no labels"}):
        notes.warning(some_of([str(fault) for fault in faults if fault.kind == kind], 1))
    if unlabelled := [photo.path for dataset in splits for photo in dataset.unlabelled]:
        notes.warning(f"Left out {plural(len(unlabelled), 'photo')} with no label file: {some_of(unlabelled)}.")
    if models := {photo.outlined_by for dataset in splits for photo in dataset.photos} - {""}:
        notes.info(f"The outlines of {splits[0].source} are model-labelled, by {some_of(sorted(models))}.")
