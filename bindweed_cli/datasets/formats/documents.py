"""What VOC, LabelMe and COCO share: documents that name their photos and their plants' classes."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.paths import PathIndex
from bindweed_cli.datasets.dataset import SOIL_NAME, Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.declarations import Declared
from bindweed_cli.datasets.formats.points import Point, with_points
from bindweed_cli.datasets.outlines import column_of
from bindweed_cli.imaging.photo_files import Size, is_photo, read_header, stem_of

Side = Annotated[float, Meta(ge=0, le=2**31)]
NOT_PLANTS = ("_background_", "__ignore__")  # LabelMe's own names
_PHOTO_FOLDERS = ("images", "JPEGImages", "img", "imgs", "photos", "data")


class Plant(NamedTuple):
    name: str
    xyxy: list[float]
    difficult: bool = False
    crowd: bool = False
    outline: list[Floats] | None = None


class Document(NamedTuple):
    photo: Photo
    plants: list[Plant]
    warnings: Sequence[Fault] = ()
    points: Sequence[Point] = ()


def read_documents(read: Callable[[Photo], Document], paths: Sequence[str], _: object, declared: Declared) -> Dataset:
    """Read a document per photo. Classes are in the declared order, or else alphabetical."""
    finder = cache(lambda folder: photo_finder(Path(folder)))
    documents, faults = [], []
    for path in paths:
        # A file's own stem is surer than the name inside it, which goes stale when photos are renamed.
        photo, exists = finder(os.path.dirname(path))(stem_of(path) + ".jpg")
        try:
            documents.append(read(Photo(photo, path, exists)))
        except BindweedError as error:
            faults.append(Fault.of("bad label", path, error))
    plants = [plant for document in documents for plant in document.plants]
    names = _with_used(tuple(name for name in declared.names if name not in NOT_PLANTS), {one.name for one in plants})
    # Points that are always in a plant's box, and have no class's name, are its keypoints.
    free = {point.name for one in documents for point in one.points if not _is_in_a_box(point, one.plants)}
    names += tuple(sorted(name for name in free.difference(names) if name.casefold() != SOIL_NAME))
    photos, points = [], []
    for document in documents:
        own = [point for point in document.points if point.name in names or point.name.casefold() == SOIL_NAME]
        points += [(point, document.photo.label_path, 0) for point in own]
        photos.append(document.photo._replace(is_boxed=bool(document.plants) or not own))
        faults += document.warnings
    if points and not plants:  # an empty document is then no sign of bare soil
        photos = [photo._replace(is_boxed=False) for photo in photos]
    numbers = {name: index for index, name in enumerate(names)}
    labels = Annotations.build(
        Boxes.of([plant.xyxy for plant in plants], [numbers[plant.name] for plant in plants]),
        [number for number, document in enumerate(documents) for _plant in document.plants],
        difficult=[plant.difficult for plant in plants],
        crowd=[plant.crowd for plant in plants],
        outlines=column_of([plant.outline for plant in plants]),
    )
    dataset = Dataset("", names, photos, labels, faults=faults, names_from=declared.source)
    return with_points(dataset, points) if points else dataset


def _is_in_a_box(point: Point, plants: Sequence[Plant]) -> bool:
    return any(one.xyxy[0] <= point.x <= one.xyxy[2] and one.xyxy[1] <= point.y <= one.xyxy[3] for one in plants)


def _with_used(names: Names, used: set[str]) -> Names:
    """Strange names are most likely other spellings of those that never occur, so they take their places."""
    strange = sorted(used - set(names))
    if not strange:
        return names
    placed = [name if name in used else strange.pop(0) for name in names if name in used or strange]
    return (*placed, *strange)


def located(photo: Photo, written_name: str, written_size: Size) -> tuple[Photo, Size]:
    """Complete a photo with what its document says of it."""
    if not photo.exists and written_name:
        path, exists = photo_finder(Path(photo.label_path).parent)(written_name)
        if exists:
            photo = photo._replace(path=path, exists=True)
    if min(written_size) <= 0 and not photo.exists:
        raise BindweedError("it gives no size, and its photo is missing.")
    size = written_size if min(written_size) > 0 else read_header(photo.path).size
    return photo._replace(stated_size=size), size


def upright_extent(xyxy: Sequence[float] | Floats, degrees: float) -> Floats:
    """Return the extent of a box, in pixels, that is turned about its centre. CVAT stores it unturned."""
    corners, angle = np.reshape(xyxy, (2, 2)), np.radians(degrees)
    reach = np.abs([[np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ (corners[1] - corners[0]) / 2
    return np.concatenate([corners.mean(axis=0) - reach, corners.mean(axis=0) + reach])


def photo_finder(labels: Path) -> Callable[[str], tuple[str, bool]]:
    """Return a function from a name in the label file or folder to the photo's path, and whether it exists.

    Photos may be beside the labels, in a folder with a usual name, or in one whose name is part of
    the labels' own, as `val2017` is of `instances_val2017.json`.
    """
    home = labels if labels.is_dir() else labels.parent
    own_name = labels.resolve().stem.lower()
    if re.search("(?<![a-z])val(id)?(?![a-z])", own_name):
        own_name += " validation"

    def inside(folder: Path) -> list[Path]:
        names = (one for one in os.listdir(folder) if one in _PHOTO_FOLDERS or (one[2:] and one.lower() in own_name))
        return sorted(folder / name for name in names if (folder / name).is_dir())

    listing = cache(lambda folder: set(filter(is_photo, os.listdir(folder))) if os.path.isdir(folder) else set())
    index = cache(lambda folder: PathIndex(sorted(listing(folder))))
    near = [*inside(home), *inside(Path(os.path.normpath(home / "..")))]
    roots = list(dict.fromkeys(map(str, [home, *near, *(deeper for folder in near for deeper in inside(folder))])))

    def find(written: str) -> tuple[str, bool]:
        below, _, name = written.replace("\\", "/").rpartition("/")
        places = [os.path.normpath(os.path.join(root, below)) for root in roots] + roots if below else roots
        for place in places:
            if name in listing(place):
                return os.path.join(place, name), True
            if listing(place) and (found := index(place).closest(name)):
                return os.path.join(place, found[0]), True
        return os.path.join(places[0], name), False

    return find
