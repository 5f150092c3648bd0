"""Saved predictions: a folder of text files, Darknet's JSON, or COCO results."""

import os
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.files import walk
from bindweed_cli.core.names import PREDICTED_NAMES, Names, are_numbered, names_in, numbered
from bindweed_cli.datasets.classes import ClassMap, conformed, renamed
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.scoring.json_forms import read_json_predictions
from bindweed_cli.scoring.photo_names import UNKNOWN, photos_named
from bindweed_cli.scoring.text_forms import STANDARD, boxes_in_any_form


def read_predictions(
    path: Path, truth: Dataset, class_map: ClassMap, form: str | None = None
) -> tuple[Annotations, Names]:
    """Return predictions for the set's photos, numbered by the names returned, which start with the set's own.

    `truth` is as it was read, before any class was renamed.
    """
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    is_json = path.suffix.lower() == ".json"
    boxes, names = read_json_predictions(path, truth) if is_json else _from_text(path, truth, form)
    if not (np.isfinite(boxes.xyxy).all() and np.isfinite(boxes.scores).all()):
        raise BindweedError(f"{path} holds a box or a score that is not a number.")
    if len(boxes) and not 0 <= boxes.classes.min() <= boxes.classes.max() < limits.CLASSES:
        raise BindweedError(f"{path} holds a class number below 0, or past the limit of {limits.CLASSES:,}.")
    highest = int(boxes.classes.max(initial=0))
    if names is None and are_numbered(truth.names):
        names = numbered(max(len(truth.names), highest + 1))
    names = names or truth.names
    if highest >= len(names):
        raise BindweedError(f"{path} has class {highest}, beyond the {plural(len(names), 'name')}, which count from 0.")
    found = Dataset(str(path), names, truth.photos, boxes.where(boxes.photos != UNKNOWN))
    return in_common_classes(found, truth, class_map)


def in_common_classes(found: Dataset, truth: Dataset, class_map: ClassMap) -> tuple[Annotations, Names]:
    """Number detections as the renamed set does. Classes that only the detector has follow the set's."""
    if are_numbered(found.names) and len(found.names) <= len(truth.names):
        found = replace(found, names=truth.names)
    elif are_numbered(truth.names) or are_numbered(found.names):
        truth = conformed(truth, found.names, found.source)
        found = replace(found, names=truth.names)
    found, truth = renamed(found, class_map), renamed(truth, class_map)
    if set(found.names) - set(truth.names):
        conformed(truth, found.names, found.source)  # fails if each side has a class that the other lacks
    names = truth.names + tuple(name for name in found.names if name not in truth.names)
    return conformed(found, names, truth.source).labels, names


def _from_text(path: Path, truth: Dataset, form: str | None) -> tuple[Annotations, Names | None]:
    files, names = [str(path)], None
    if path.is_dir():
        files = [file for file in walk(path) if file.endswith(".txt") and not file.endswith(os.sep + "classes.txt")]
        names = names_in(path)
    photos = photos_named([file[:-4] for file in files], truth, path)
    rows = read_rows(list(compress(files, photos != UNKNOWN)), names or truth.names)
    if (path / PREDICTED_NAMES).exists():  # `detect` wrote this folder, so its form is known
        form, scores = form or STANDARD, rows.starts[rows.counts == 6] + 5
        rows.values[scores] = rows.values[scores].clip(max=1)  # earlier versions let INT8 scores pass 1
    return boxes_in_any_form(rows, photos[photos != UNKNOWN], truth, form), names
