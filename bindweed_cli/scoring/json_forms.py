"""Predictions in JSON: Darknet's, and COCO results."""

from itertools import chain
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from bindweed_cli.core.boxes import Boxes, corners_from_centres, corners_from_top_left
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import read_json
from bindweed_cli.core.names import Names, are_numbered
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.coco import Category, Identifier, coco_key
from bindweed_cli.imaging.photo_files import stem_of
from bindweed_cli.scoring.photo_names import UNKNOWN, photos_named, report_strays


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


def read_json_predictions(path: Path, truth: Dataset) -> tuple[Annotations, Names | None]:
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
    owners = {identifier: numbers.get(coco_key(identifier), UNKNOWN) for identifier in dict.fromkeys(written)}
    strays = [f"image_id {identifier}" for identifier, owner in owners.items() if owner == UNKNOWN]
    report_strays(strays, len(owners), truth, path)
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
