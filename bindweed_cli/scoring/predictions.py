"""Saved predictions: a folder of text files, Darknet's JSON, or COCO results."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, takewhile
from operator import eq
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from bindweed_cli import limits
from bindweed_cli.boxes import Boxes, Ints, corners_from_centres, corners_from_top_left
from bindweed_cli.datasets.classes import ClassMap, conformed, renamed
from bindweed_cli.datasets.coco import Category, Identifier, coco_key
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.errors import BindweedError, notes, plural, some_of
from bindweed_cli.files import read_json, walk
from bindweed_cli.names import Names, are_numbered, names_in, numbered
from bindweed_cli.photo_files import is_photo, stem_of
from bindweed_cli.scoring.text_forms import boxes_in_any_form

_UNKNOWN = -1


class _Place(Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    class_id: Category
    relative_coordinates: _Place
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


def read_predictions(
    path: Path, truth: Dataset, class_map: ClassMap, form: str | None = None
) -> tuple[Annotations, Names]:
    """Return predictions for the set's photos, numbered by the names returned, which start with the set's own.

    `truth` is as it was read, before any class was renamed.
    """
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    boxes, names = _from_json(path, truth) if path.suffix.lower() == ".json" else _from_text(path, truth, form)
    if not (np.isfinite(boxes.xyxy).all() and np.isfinite(boxes.scores).all()):
        raise BindweedError(f"{path} holds a box or a score that is not a number.")
    if len(boxes) and not 0 <= boxes.classes.min() <= boxes.classes.max() < limits.CLASSES:
        raise BindweedError(f"{path} holds a class number below 0, or past the limit of {limits.CLASSES:,}.")
    highest = int(boxes.classes.max(initial=0))
    if names is None and are_numbered(truth.names):
        names = numbered(max(len(truth.names), highest + 1))
    if highest >= len(names := names or truth.names):
        raise BindweedError(f"{path} has class {highest}, beyond the {plural(len(names), 'name')}, which count from 0.")
    return in_common_classes(
        Dataset(str(path), names, truth.photos, boxes.where(boxes.photos != _UNKNOWN)), truth, class_map
    )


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
    files = (
        [file for file in walk(path) if file.endswith(".txt") and os.path.basename(file) != "classes.txt"]
        if path.is_dir()
        else [str(path)]
    )
    photos = _photos_named([file[:-4] for file in files], truth, path)
    names = names_in(path) if path.is_dir() else None
    rows = read_rows(
        [file for file, photo in zip(files, photos, strict=True) if photo != _UNKNOWN], names or truth.names
    )
    return boxes_in_any_form(rows, photos[photos != _UNKNOWN], truth, form), names


def _from_json(path: Path, truth: Dataset) -> tuple[Annotations, Names | None]:
    with path.open("rb") as file:
        is_darknets = b'"objects"' in file.read(2**16)
    if is_darknets:
        return _from_darknet(read_json(path, list[_Frame], "Darknet's JSON"), truth, path)
    return _from_coco(read_json(path, list[_Result], "COCO results or Darknet's JSON"), truth, path), None


def _from_darknet(frames: list[_Frame], truth: Dataset, path: Path) -> tuple[Annotations, Names | None]:
    photos = _photos_named([frame.filename for frame in frames], truth, path)
    objects = [one for frame in frames for one in frame.objects]
    cxcywh = np.reshape([structs.astuple(one.relative_coordinates) for one in objects], (-1, 4))
    classes, given, names = [one.class_id for one in objects], {one.class_id: one.name for one in objects}, None
    if all(name not in ("", f"class_{index}") for index, name in given.items()) and not are_numbered(truth.names):
        # The file names only the classes that it found; the set's names stand for the others.
        others = (name for index, name in enumerate(truth.names) if index not in given)
        names = (
            truth.names if set(given.values()) <= set(truth.names) else tuple(dict.fromkeys([*given.values(), *others]))
        )
        classes = [names.index(one.name) for one in objects]
    boxes = Boxes.of(corners_from_centres(cxcywh), classes, [one.confidence for one in objects])
    return Annotations.build(boxes, np.repeat(photos, [len(frame.objects) for frame in frames])), names


def _from_coco(results: list[_Result], truth: Dataset, path: Path) -> Annotations:
    numbers = {coco_key(stem_of(photo.path)): index for index, photo in enumerate(truth.photos)}
    if truth.category_ids:  # the set is COCO too, so a number means its ids, and only text can be a file's stem
        numbers = {key: index for key, index in numbers.items() if isinstance(key, str)}
        numbers |= {photo.coco_id: index for index, photo in enumerate(truth.photos) if photo.coco_id is not None}
    written = [one.image_id for one in results]
    owners = {identifier: numbers.get(coco_key(identifier), _UNKNOWN) for identifier in dict.fromkeys(written)}
    _report_strays(
        [f"image_id {identifier}" for identifier, owner in owners.items() if owner == _UNKNOWN],
        len(owners),
        truth,
        path,
    )
    photos = np.fromiter(map(owners.__getitem__, written), np.int64, len(results))
    classes = [one.category_id for one in results]
    if truth.category_ids:
        if strange := set(classes) - set(truth.category_ids):
            raise BindweedError(
                f"{path} has category_id {min(strange)}, but {truth.source} has "
                f"{some_of(list(map(str, truth.category_ids)), 8)}."
            )
        classes = list(
            map({key: truth.names.index(name) for key, name in truth.category_ids.items()}.__getitem__, classes)
        )
    xywh = np.fromiter(chain.from_iterable([one.bbox for one in results]), np.float64, 4 * len(results)).reshape(-1, 4)
    xyxy = corners_from_top_left(xywh) / np.tile(truth.pixel_sizes(), 2).take(photos, axis=0)
    return Annotations.build(Boxes.of(xyxy, classes, [one.score for one in results]), photos)


def _photos_named(written: Sequence[str], truth: Dataset, source: Path) -> Ints:
    """Find the photo that each path stands for: by its name, then by as many of its folders as agree."""
    by_name: dict[str, list[int]] = {}
    for index, photo in enumerate(truth.photos):
        by_name.setdefault(stem_of(photo.path), []).append(index)
        by_name.setdefault(os.path.basename(photo.path), []).append(index)
    claims: dict[int, list[int]] = {}
    for number, path in enumerate(written):
        name = path[max(path.rfind("/"), path.rfind("\\")) + 1 :]
        candidates = by_name.get(name) or by_name.get(stem_of(name) if is_photo(name) else name)
        if candidates:
            best = _closest(path, [truth.photos[one].path for one in candidates]) if len(candidates) > 1 else 0
            claims.setdefault(candidates[best], []).append(number)
    photos = np.full(len(written), _UNKNOWN)
    for index, numbers in claims.items():
        photos[
            numbers[_closest(truth.photos[index].path, [written[one] for one in numbers]) if len(numbers) > 1 else 0]
        ] = index
    _report_strays(
        [written[number] for number in np.flatnonzero(photos == _UNKNOWN).tolist()], len(written), truth, source
    )
    if len(claims) < len(truth.photos):
        notes.warning(
            f"{plural(len(truth.photos) - len(claims), 'labelled photo')} had no predictions; their "
            "objects count as misses."
        )
    return photos


def _closest(path: str, others: Sequence[str]) -> int:
    def folders(one: str) -> list[str]:
        return [part for part in re.split(r"[/\\]", one)[-2::-1] if part not in ("images", "labels", "JPEGImages")]

    agreeing = [len(list(takewhile(bool, map(eq, folders(path), folders(other))))) for other in others]
    if agreeing.count(max(agreeing)) > 1:
        raise BindweedError(
            f"{path} could go with any of {some_of(others)}. Keep predictions in the same sub-folders as their photos."
        )
    return agreeing.index(max(agreeing))


def _report_strays(strays: list[str], total: int, truth: Dataset, source: Path) -> None:
    if strays and len(strays) == total:
        raise BindweedError(f"Nothing in {source} ({some_of(strays)}) is named after a photo of {truth.source}.")
    if strays:
        notes.warning(
            f"Ignored the predictions for {plural(len(strays), 'photo')} that {truth.source} does not label: "
            f"{some_of(strays)}."
        )
