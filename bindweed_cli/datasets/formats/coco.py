"""COCO's JSON."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes, Floats, area, corners_from_top_left
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import read_ends, read_json
from bindweed_cli.core.names import checked_names
from bindweed_cli.datasets.dataset import Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.declarations import Declared
from bindweed_cli.datasets.formats.documents import Side, photo_finder, upright_extent
from bindweed_cli.datasets.outlines import extent, traced
from bindweed_cli.imaging.photo_files import Size, read_header

Identifier = int | float | str
Category = Annotated[int, Meta(ge=-(2**31), le=2**31)]


class _Image(Struct):
    id: Identifier
    file_name: str | None = None
    width: Side | None = None
    height: Side | None = None
    outlined_by: str = ""


class _Category(Struct):
    id: Category
    name: str | int
    supercategory: str | None = None


class _Attributes(Struct, gc=False):
    rotation: float | None = None  # CVAT's, in degrees


class _Annotation(Struct, gc=False):
    image_id: Identifier
    category_id: Category
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    segmentation: list[list[float] | float] | dict[str, Any] | None = None  # a dict is a run-length mask
    attributes: _Attributes | list[Any] | str | None = None
    angle: Any = None  # tools disagree on the unit and centre of these two
    rotation: Any = None


class _Document(Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def is_coco(path: str) -> bool:
    ends = read_ends(path, 2**20)
    return b'"categories"' in ends and (b'"images"' in ends or b'"annotations"' in ends)


def coco_key(identifier: Identifier) -> int | str:
    """Make 7, 7.0 and "7" the same id."""
    if isinstance(identifier, int):
        return identifier
    text = str(identifier)
    return int(text.partition(".")[0]) if text.removesuffix(".0").isdecimal() else text


def read_coco(paths: Sequence[str], _photos: Sequence[str], _declared: Declared) -> Dataset:
    if len(paths) > 1:
        raise BindweedError(f"There are several COCO files ({some_of(paths)}). Name the one to use.")
    path = Path(paths[0])
    document = read_json(path, _Document, "a COCO data set")
    annotations, photos = document.annotations, _listed_photos(document.images, path)
    numbers = {photo.coco_id: index for index, photo in enumerate(photos)}
    if len(numbers) < len(photos):
        raise BindweedError(f"{path}: two images have the same id, so their boxes cannot be told apart.")
    try:
        number_of = cache(lambda identifier: numbers[coco_key(identifier)])
        owners = [number_of(one.image_id) for one in annotations]
    except KeyError as error:
        raise BindweedError(f"{path}: a box has image_id {error}, which is not among the images.") from None
    category_ids = _categories(document, path)
    names = tuple(dict.fromkeys(category_ids.values()))
    classes = {identifier: names.index(name) for identifier, name in category_ids.items()}

    sizes = np.array([photo.stated_size for photo in photos], np.float64).reshape(-1, 2)[owners]
    outlines, faults = np.empty(len(annotations), object), []
    for row, one in enumerate(annotations):
        if one.segmentation:
            outline = _outline(one.segmentation, sizes[row])
            if outline is None:
                message = f"the segmentation of annotations[{row}] is damaged, so only its box is used."
                faults.append(Fault("bad mask", str(path), 0, message, fatal=False))
            elif outline:
                outlines[row] = outline
                one.bbox = one.bbox or _bbox(np.tile(sizes[row], 2) * np.array(extent(outline)))
        if not one.bbox or len(one.bbox) != 4 or one.angle or one.rotation:
            raise BindweedError(f"{path}: annotations[{row}] must have an upright bbox, [left, top, width, height].")
        if isinstance(one.attributes, _Attributes) and one.attributes.rotation and not outlines[row]:
            one.bbox = _bbox(upright_extent(corners_from_top_left(np.array([one.bbox]))[0], one.attributes.rotation))
    xywh = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), annotations)), np.float64).reshape(-1, 4)
    if 0 < xywh.max(initial=0) < 1:
        raise BindweedError(f"{path}: its boxes are fractions, but COCO's are in pixels.")
    labels = Annotations.build(
        Boxes.of(corners_from_top_left(xywh) / np.tile(sizes, 2), [classes[one.category_id] for one in annotations]),
        owners,
        crowd=[one.iscrowd for one in annotations],
        difficult=[one.difficult for one in annotations],
        areas=[one.area for one in annotations],
        outlines=outlines,
    )
    return Dataset(str(path), names, photos, labels.by_photo(), [], faults, category_ids, names_from=str(path))


def _bbox(xyxy: Floats) -> list[float]:
    return [*xyxy[:2], *(xyxy[2:] - xyxy[:2])]


def _listed_photos(images: list[_Image], path: Path) -> list[Photo]:
    """Return the photos in the order of their ids, which is how pycocotools breaks ties."""
    images = sorted(images, key=lambda image: (isinstance(coco_key(image.id), str), coco_key(image.id)))
    find, photos = photo_finder(path), []
    for image in images:
        photo, exists = find(image.file_name or str(image.id))
        size = int(image.width or 0), int(image.height or 0)
        if not all(size) and not exists:
            raise BindweedError(f"{path} gives no size for {photo}, and that photo is missing.")
        if not all(size):
            size = read_header(photo).size
        photos.append(Photo(photo, str(path), exists, size, coco_key(image.id), outlined_by=image.outlined_by))
    return photos


def _categories(document: _Document, path: Path) -> dict[int, str]:
    """Return the names by id, without parents that have no boxes of their own."""
    used = {one.category_id for one in document.annotations}
    parents = {one.supercategory for one in document.categories if one.supercategory != one.name}
    in_order = sorted(document.categories, key=attrgetter("id"))
    kept = [one for one in in_order if one.id in used or one.name not in parents]
    names = dict(zip((one.id for one in kept), checked_names([str(one.name) for one in kept], path), strict=True))
    if len(names) < len(kept):
        raise BindweedError(f"{path}: two categories have the same id.")
    if unknown := used - set(names):
        raise BindweedError(f"{path}: a box has category_id {min(unknown)}, which is not among the categories.")
    return names


def _outline(segmentation: list[list[float] | float] | dict[str, Any], size: Floats) -> list[Floats] | None:
    if isinstance(segmentation, dict):
        return outline_of(segmentation)
    is_bare = all(isinstance(one, float) for one in segmentation)  # one polygon, without the list around it
    polygons = [one for one in ([segmentation] if is_bare else segmentation) if one != []]
    if any(isinstance(one, float) or len(one) % 2 for one in polygons):
        return None
    return [np.reshape(one, (-1, 2)) / size for one in polygons if np.size(one) >= 6]


def outline_of(encoded: dict[str, Any]) -> list[Floats] | None:
    """Trace run lengths: soil and plant by turns, down each column. Return None if they do not fill their size."""
    try:
        height, width = map(int, encoded["size"])
        counts = encoded["counts"]
        runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64).ravel()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    is_sized = min(height, width) > 0 and height * width <= limits.PHOTO_PIXELS
    if not is_sized or sum(runs.tolist()) != height * width or runs.min() < 0:
        return None
    # Only the columns and rows that hold the plant are laid out.
    left = int(runs[0]) // height
    runs[0] %= height
    runs = runs[: len(runs) // 2 * 2]
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    inside = np.pad(pixels, (0, -len(pixels) % height)).reshape(-1, height).T
    rows = np.flatnonzero(inside.any(axis=1))
    return traced(inside[rows[0] : rows[-1] + 1], (left, int(rows[0])), (width, height)) if len(rows) else []


def _unpacked(text: str) -> list[int]:
    """Each letter holds five bits of a signed number. From the fourth on, that is a step from the run two before."""
    runs: list[int] = []
    value = shift = 0
    for letter in text.encode():
        bits = letter - ord("0")
        value |= (bits & 0b11111) << shift
        shift += 5
        if shift > 60:
            raise ValueError("A run is too long.")
        if not bits & 0b100000:
            if bits & 0b10000:
                value -= 1 << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs


def coco_files(dataset: Dataset, photos: Sequence[str]) -> dict[str, str]:
    return {"_annotations.coco.json": format_coco(dataset, photos, dataset.pixel_sizes().tolist())}


def format_coco(dataset: Dataset, file_names: Sequence[str], sizes: Sequence[Size], description: str = "") -> str:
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
    for image, photo in zip(images, dataset.photos, strict=False):
        if photo.outlined_by:
            image["outlined_by"] = photo.outlined_by
            description = f"The outlines are model-labelled, by {photo.outlined_by}."
    categories = [{"id": index, "name": name} for index, name in enumerate(dataset.names, 1)]
    return json.dumps(
        {"info": {"description": description}, "categories": categories, "images": images, "annotations": annotations}
    )
