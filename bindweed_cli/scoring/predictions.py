"""Saved predictions: a folder of text files, Darknet's JSON, or COCO results."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes, Ints, corners_from_centres, corners_from_top_left
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.files import read_json, walk
from bindweed_cli.core.names import PREDICTED_NAMES, Names, are_numbered, names_in, numbered
from bindweed_cli.core.paths import PathIndex
from bindweed_cli.datasets.classes import ClassMap, conformed, renamed
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.coco import Category, Identifier, coco_key
from bindweed_cli.datasets.formats.yolo import boxes_in
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.datasets.rows import Rows, read_rows
from bindweed_cli.imaging.photo_files import stem_of

NO_PHOTO = -1
_STANDARD = "yolo"
# The column orders of text predictions.
FORMS = {
    _STANDARD: "class cx cy w h score, in fractions",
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


def read_predictions(
    path: Path, truth: Dataset, class_map: ClassMap, form: str | None = None
) -> tuple[Annotations, Names]:
    """Return predictions for the set's photos, numbered by the names returned, which start with the set's own.

    `truth` is as it was read, before any class was renamed.
    """
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    is_json = path.suffix.lower() == ".json"
    boxes, names = _from_json(path, truth) if is_json else _from_text(path, truth, form)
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
    found = Dataset(str(path), names, truth.photos, boxes.where(boxes.photos != NO_PHOTO))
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
    rows = read_rows(list(compress(files, photos != NO_PHOTO)), names or truth.names)
    if (path / PREDICTED_NAMES).exists():  # `detect` wrote this folder, so its form is known
        form, scores = form or _STANDARD, rows.starts[rows.counts == 6] + 5
        rows.values[scores] = rows.values[scores].clip(max=1)  # earlier versions let INT8 scores pass 1
    return _in_any_form(rows, photos[photos != NO_PHOTO], truth, form), names


def photos_named(written: Sequence[str], truth: Dataset, source: Path) -> Ints:
    """Return the number of the photo that each path stands for, or NO_PHOTO. A photo takes only its closest path."""
    numbers = {photo.path: number for number, photo in enumerate(truth.photos)}
    index = PathIndex(numbers)
    paths_of: dict[str, list[str]] = {}
    for path in written:
        if found := index.closest(path):
            paths_of.setdefault(_only(found, path), []).append(path)
    owners = {}
    for photo, paths in paths_of.items():
        closest = PathIndex(paths).closest(photo) if len(paths) > 1 else paths
        owners[_only([path for path in paths if path in closest], photo)] = numbers[photo]
    _report_strays([path for path in written if path not in owners], len(written), truth, source)
    if missing := len(truth.photos) - len(owners):
        notes.warning(f"{plural(missing, 'labelled photo')} had no predictions; their objects count as misses.")
    return np.array([owners.get(path, NO_PHOTO) for path in written], np.int64)


def _only(found: list[str], path: str) -> str:
    if len(found) > 1:
        raise BindweedError(f"{path} could go with any of {some_of(found)}. Give predictions their photos' folders.")
    return found[0]


def _report_strays(strays: list[str], total: int, truth: Dataset, source: Path) -> None:
    if strays and len(strays) == total:
        raise BindweedError(f"Nothing in {source} ({some_of(strays)}) is named after a photo of {truth.source}.")
    if strays:
        photos = plural(len(strays), "photo")
        notes.warning(f"Ignored the predictions for {photos} that {truth.source} does not label: {some_of(strays)}.")


def _in_any_form(rows: Rows, photos: Ints, truth: Dataset, form: str | None) -> Annotations:
    """Read rows in `form`, or else in the one that clearly fits the labels best. `photos` is per file."""
    standard, faults = boxes_in(rows)
    standard = replace(standard, photos=photos[standard.photos])
    is_six_numbers = (rows.counts == 6).all() and not rows.not_numbers().any() and not rows.unreadable
    if faults and (form == _STANDARD or not is_six_numbers):
        raise BindweedError(str(faults[0]))
    if len(rows.counts) and (rows.counts == 5).all():
        notes.warning("The predictions have no scores, so they cannot be ranked, and AP means little.")
    readings = {}
    if not faults and np.abs(standard.xyxy).max(initial=0) < _LARGEST_FRACTION:
        readings[_STANDARD] = standard
        if not form and _found(standard, truth) >= _PLAINLY_RIGHT * min(len(standard), _SAMPLE, len(truth.labels)):
            return standard
    for name in [form] if form else FORMS:
        if name != _STANDARD and is_six_numbers and (boxes := _other_reading(name, rows, photos, truth)):
            readings[name] = boxes
    if form and form not in readings:
        raise BindweedError(f"{some_of(rows.paths, 1)} cannot be read as {form}: {FORMS[form]}.")
    if not readings:
        raise BindweedError(f"{faults[0] if faults else rows.paths[0] + ':'} No known order of columns fits.")
    return readings[form or _best_form(readings, truth)]


def _best_form(readings: dict[str, Annotations], truth: Dataset) -> str:
    fits = {name: _found(boxes, truth) for name, boxes in readings.items()}
    best = max(fits, key=fits.__getitem__)
    if best != _STANDARD and any(fits[best] <= _CLEAR_LEAD * fit for name, fit in fits.items() if name != best):
        choices = "; ".join(f"{name} ({FORMS[name]})" for name in fits)
        raise BindweedError(f"The predictions' columns are unclear. Choose with --pred-format: {choices}.")
    if best != _STANDARD or not fits[best]:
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


class _Coordinates(Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    class_id: Category
    relative_coordinates: _Coordinates
    confidence: float
    name: str = ""


class _Frame(Struct):
    filename: str
    objects: list[_Object]


class _Result(Struct, gc=False):
    image_id: Identifier
    category_id: Category
    bbox: tuple[float, float, float, float]
    score: float


def _from_json(path: Path, truth: Dataset) -> tuple[Annotations, Names | None]:
    with path.open("rb") as file:
        is_darknets = b'"objects"' in file.read(2**16)
    if is_darknets:
        return _from_darknet(read_json(path, list[_Frame], "Darknet's JSON"), truth, path)
    return _from_coco(read_json(path, list[_Result], "COCO results or Darknet's JSON"), truth, path), None


def _from_darknet(frames: list[_Frame], truth: Dataset, path: Path) -> tuple[Annotations, Names | None]:
    photos = photos_named([frame.filename for frame in frames], truth, path)
    objects = [one for frame in frames for one in frame.objects]
    cxcywh = np.reshape([structs.astuple(one.relative_coordinates) for one in objects], (-1, 4))
    classes, given, names = [one.class_id for one in objects], {one.class_id: one.name for one in objects}, None
    if all(name not in ("", f"class_{index}") for index, name in given.items()) and not are_numbered(truth.names):
        # The file names only the classes that it found; the set's names stand for the others.
        others = (name for index, name in enumerate(truth.names) if index not in given)
        is_known = set(given.values()) <= set(truth.names)
        names = truth.names if is_known else tuple(dict.fromkeys([*given.values(), *others]))
        classes = [names.index(one.name) for one in objects]
    boxes = Boxes.of(corners_from_centres(cxcywh), classes, [one.confidence for one in objects])
    return Annotations.build(boxes, np.repeat(photos, [len(frame.objects) for frame in frames])), names


def _from_coco(results: list[_Result], truth: Dataset, path: Path) -> Annotations:
    numbers = {coco_key(stem_of(photo.path)): index for index, photo in enumerate(truth.photos)}
    if truth.category_ids:  # the set is COCO too, so a number means its ids, and only text can be a file's stem
        numbers = {key: index for key, index in numbers.items() if isinstance(key, str)}
        numbers |= {photo.coco_id: index for index, photo in enumerate(truth.photos) if photo.coco_id is not None}
    written = [one.image_id for one in results]
    owners = {identifier: numbers.get(coco_key(identifier), NO_PHOTO) for identifier in dict.fromkeys(written)}
    strays = [f"image_id {identifier}" for identifier, owner in owners.items() if owner == NO_PHOTO]
    _report_strays(strays, len(owners), truth, path)
    photos = np.fromiter(map(owners.__getitem__, written), np.int64, len(results))
    classes = [one.category_id for one in results]
    if truth.category_ids:
        if unknown := set(classes) - set(truth.category_ids):
            known = some_of(list(map(str, truth.category_ids)), 8)
            raise BindweedError(f"{path} has category_id {min(unknown)}, but {truth.source} has {known}.")
        by_id = {key: truth.names.index(name) for key, name in truth.category_ids.items()}
        classes = [by_id[key] for key in classes]
    xywh = np.fromiter(chain.from_iterable([one.bbox for one in results]), np.float64, 4 * len(results)).reshape(-1, 4)
    xyxy = corners_from_top_left(xywh) / np.tile(truth.pixel_sizes(), 2).take(photos, axis=0)
    return Annotations.build(Boxes.of(xyxy, classes, [one.score for one in results]), photos)
