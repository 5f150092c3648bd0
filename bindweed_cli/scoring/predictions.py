"""Saved predictions: a folder of text files, Darknet's JSON, or COCO results."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq, itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from bindweed_cli import limits
from bindweed_cli.boxes import Boxes, Floats, Ints, corners_from_centres, corners_from_top_left
from bindweed_cli.datasets.classes import ClassMap, conformed, renamed
from bindweed_cli.datasets.coco import coco_key
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.errors import BindweedError, notes, plural, some_of
from bindweed_cli.files import read_json, walk
from bindweed_cli.images import is_photo, stem_of
from bindweed_cli.names import Names, are_numbered, names_in, numbered
from bindweed_cli.scoring.text_forms import boxes_in_any_form

_UNKNOWN = -1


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
    return in_common_classes(Dataset(str(path), names, truth.photos, boxes[boxes.photos != _UNKNOWN]), truth, class_map)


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
    entries = read_json(path)
    try:
        if not isinstance(entries, list):
            raise TypeError("it must be a list")
        return (
            _from_darknet(entries, truth, path)
            if entries and "objects" in entries[0]
            else _from_coco(entries, truth, path)
        )
    except KeyError as error:
        raise BindweedError(f"{path}: an entry lacks {error}. Give Darknet's JSON, or COCO results.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise BindweedError(f"{path} is neither Darknet's JSON nor COCO results ({error}).") from None


def _from_darknet(frames: list[Any], truth: Dataset, path: Path) -> tuple[Annotations, Names | None]:
    photos = _photos_named([frame["filename"] for frame in frames], truth, path)
    objects = [one for frame in frames for one in frame["objects"]]
    box = itemgetter("center_x", "center_y", "width", "height")
    cxcywh = np.array([box(one["relative_coordinates"]) for one in objects], np.float64).reshape(-1, 4)
    boxes = Boxes.of(
        corners_from_centres(cxcywh), [one["class_id"] for one in objects], [one["confidence"] for one in objects]
    )
    given = {int(one["class_id"]): str(one["name"]) for one in objects if "name" in one}
    names = None
    if any(name != f"class_{index}" for index, name in given.items()) and not are_numbered(truth.names):
        # The file names only the classes that it found, so they are numbered again, after the set's own.
        if set(given.values()) <= set(truth.names):
            names = truth.names
        else:
            names = tuple(
                dict.fromkeys(
                    [*given.values(), *(name for index, name in enumerate(truth.names) if index not in given)]
                )
            )
        boxes = replace(
            boxes, classes=np.array([names.index(given[index]) for index in boxes.classes.tolist()], np.int64)
        )
    return Annotations.build(boxes, np.repeat(photos, [len(frame["objects"]) for frame in frames])), names


def _from_coco(results: list[Any], truth: Dataset, path: Path) -> tuple[Annotations, Names | None]:
    written = list(map(itemgetter("image_id"), results))
    ids = list(dict.fromkeys(written))
    numbers = {coco_key(stem_of(photo.path)): index for index, photo in enumerate(truth.photos)}
    if truth.category_ids:  # the set is COCO too, so a number means its ids, and only text can be a file's stem
        numbers = {key: index for key, index in numbers.items() if isinstance(key, str)}
        numbers |= {photo.coco_id: index for index, photo in enumerate(truth.photos) if photo.coco_id is not None}
    owners = {identifier: numbers.get(coco_key(identifier), _UNKNOWN) for identifier in ids}
    _report_strays(
        [f"image_id {identifier}" for identifier, owner in owners.items() if owner == _UNKNOWN], len(ids), truth, path
    )
    photos = np.fromiter(map(owners.__getitem__, written), np.int64, len(results))
    classes = np.fromiter(map(itemgetter("category_id"), results), np.int64, len(results))
    if truth.category_ids:
        present, classes = np.unique(classes, return_inverse=True)
        if strange := set(present.tolist()) - set(truth.category_ids):
            raise BindweedError(
                f"{path} has category_id {min(strange)}, but {truth.source} has {some_of(list(map(str, truth.category_ids)), 8)}."
            )
        classes = np.array([truth.names.index(truth.category_ids[one]) for one in present], np.int64)[classes]
    xywh: Floats = np.array(list(map(itemgetter("bbox"), results)), np.float64).reshape(len(results), 4)
    xyxy = corners_from_top_left(xywh) / np.tile(truth.pixel_sizes(), 2)[photos]
    scores = np.fromiter(map(itemgetter("score"), results), np.float64, len(results))
    return Annotations.build(Boxes(xyxy, classes, scores), photos), None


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
            f"{plural(len(truth.photos) - len(claims), 'labelled photo')} had no predictions; their objects count as misses."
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
            f"Ignored the predictions for {plural(len(strays), 'photo')} that {truth.source} does not label: {some_of(strays)}."
        )
