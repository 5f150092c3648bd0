"""COCO's JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bindweed_cli.boxes import Boxes, Floats, area, corners_from_top_left
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.datasets.photo_search import find_photos
from bindweed_cli.errors import BindweedError
from bindweed_cli.files import read_json
from bindweed_cli.images import Size, read_header
from bindweed_cli.names import checked_names

_KEYS = ("images", "annotations", "categories")


def is_coco(path: str) -> bool:
    """Tell a COCO file from other JSON by its ends, without parsing all of it."""
    with open(path, "rb") as file:
        start = file.read(2**20)
        file.seek(max(0, file.seek(0, 2) - 2**20))
        ends = (start + file.read()).replace(b"\0", b"")
    return b'"categories"' in ends and (b'"images"' in ends or b'"annotations"' in ends)


def read_coco(path: Path) -> Dataset:
    document = read_json(path)
    if not isinstance(document, dict) or not all(isinstance(document.get(key), list) for key in _KEYS):
        raise BindweedError(f"{path} is not a COCO data set: it needs the lists {', '.join(_KEYS)}.")
    try:
        return _dataset(path, *(document[key] for key in _KEYS))
    except KeyError as error:
        raise BindweedError(f"{path}: an entry lacks {error}, which COCO requires.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BindweedError(f"{path}: an entry does not have COCO's form ({error}).") from None


def coco_key(identifier: object) -> int | str:
    """Make 7, 7.0 and "7" the same id."""
    if isinstance(identifier, int):
        return identifier
    return int(text.partition(".")[0]) if (text := str(identifier)).removesuffix(".0").isdecimal() else text


def _dataset(path: Path, images: list[Any], annotations: list[Any], categories: list[Any]) -> Dataset:
    images = sorted(images, key=lambda image: (isinstance(key := coco_key(image["id"]), str), key))
    photos = []
    for image, (photo, exists) in zip(
        images, find_photos(path, [image.get("file_name") or str(image["id"]) for image in images]), strict=True
    ):
        size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
        if min(size) <= 0 and not exists:
            raise BindweedError(f"{path} gives no size for {photo}, and that photo is missing.")
        photos.append(
            Photo(photo, str(path), exists, size if min(size) > 0 else read_header(photo).size, coco_key(image["id"]))
        )
    photo_numbers = {photo.coco_id: index for index, photo in enumerate(photos)}
    if len(photo_numbers) < len(photos):
        raise BindweedError(f"{path}: two images have the same id, so their boxes cannot be told apart.")

    category_of = [int(annotation["category_id"]) for annotation in annotations]
    used, parents = (
        set(category_of),
        {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]},
    )
    kept = [one for one in categories if int(one["id"]) in used or one["name"] not in parents]
    kept.sort(key=lambda one: int(one["id"]))
    category_ids = dict(
        zip((int(one["id"]) for one in kept), checked_names([str(one["name"]) for one in kept], path), strict=True)
    )
    names = tuple(dict.fromkeys(category_ids.values()))
    class_numbers = {identifier: names.index(name) for identifier, name in category_ids.items()}
    owners = [photo_numbers.get(coco_key(annotation["image_id"]), -1) for annotation in annotations]
    if unknown := used - set(category_ids):
        raise BindweedError(f"{path}: a box has category_id {min(unknown)}, which is not among the categories.")
    if -1 in owners:
        raise BindweedError(
            f"{path}: a box has image_id {annotations[owners.index(-1)]['image_id']}, which is not among the images."
        )

    sizes = np.array([photo.stated_size for photo in photos], np.float64).reshape(-1, 2)[owners]
    outlines = np.empty(len(annotations), object)
    xywh = []
    for row, annotation in enumerate(annotations):
        polygons = annotation.get("segmentation")
        if polygons and isinstance(polygons, list) and isinstance(polygons[0], list) and polygons[0]:
            outlines[row] = [np.array(points, np.float64).reshape(-1, 2) / sizes[row] for points in polygons]
        xywh.append(
            annotation["bbox"]
            if annotation.get("bbox") or outlines[row] is None
            else _extent(outlines[row], sizes[row])
        )
    if any(len(box) != 4 for box in xywh):
        raise ValueError("a bbox must be [left, top, width, height]")
    xyxy = corners_from_top_left(np.array(xywh, np.float64).reshape(-1, 4)) / np.tile(sizes, 2)
    labels = Annotations.build(
        Boxes.of(xyxy, [class_numbers[identifier] for identifier in category_of]),
        owners,
        crowd=[annotation.get("iscrowd") in (1, "1", "true") for annotation in annotations],
        difficult=[annotation.get("difficult") in (1, "1", "true") for annotation in annotations],
        areas=[annotation.get("area") for annotation in annotations],
        outlines=outlines,
    )
    return Dataset(str(path), names, photos, labels.by_photo(), category_ids=category_ids)


def _extent(polygons: list[Floats], size: Floats) -> list[float]:
    points = np.concatenate(polygons) * size
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def format_coco(dataset: Dataset, file_names: Sequence[str], sizes: Sequence[Size]) -> str:
    """Write a set as COCO JSON. Ids count from 1."""
    labels = dataset.labels
    scale = np.array(sizes, np.float64).reshape(-1, 2)[labels.photos]
    pixels = labels.xyxy * np.tile(scale, 2)
    xywh = np.hstack([pixels[:, :2], pixels[:, 2:] - pixels[:, :2]]).round(4).tolist()
    areas = np.where(np.isnan(labels.areas), area(pixels), labels.areas).round(4).tolist()
    annotations = [
        {
            "id": row + 1,
            "image_id": int(labels.photos[row]) + 1,
            "category_id": int(labels.classes[row]) + 1,
            "bbox": xywh[row],
            "area": areas[row],
            "iscrowd": int(labels.crowd[row]),
            "segmentation": [(points * scale[row]).round(4).ravel().tolist() for points in labels.outlines[row] or ()],
        }
        | ({"difficult": 1} if labels.difficult[row] else {})
        for row in range(len(labels))
    ]
    images = [
        {"id": index, "file_name": name, "width": width, "height": height}
        for index, (name, (width, height)) in enumerate(zip(file_names, sizes, strict=True), 1)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(dataset.names, 1)]
    return json.dumps({"info": {}, "categories": categories, "images": images, "annotations": annotations})
