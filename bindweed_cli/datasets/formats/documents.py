"""What VOC and LabelMe share: a document per photo, which names its plants' classes."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import SOIL_NAME, Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.formats.points import Point, with_points
from bindweed_cli.datasets.outlines import column_of
from bindweed_cli.datasets.photo_search import find_photos
from bindweed_cli.imaging.photo_files import Size, is_photo, read_header, stem_of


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


def read_documents(
    source: str, paths: Sequence[str], files: Sequence[str], names: Names, read: Callable[[Photo], Document]
) -> Dataset:
    """Read the `paths` among a set's `files`. Classes are in the order of `names`, or else alphabetical."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(os.path.dirname(path), []).append(path)
    documents, faults = [], []
    for folder, own in by_folder.items():
        # A file's own stem is surer than the name inside it, which goes stale when photos are renamed.
        found = find_photos(Path(folder), [stem_of(path) + ".jpg" for path in own])
        for path, (photo, exists) in zip(own, found, strict=True):
            try:
                documents.append(read(Photo(photo, path, exists)))
            except BindweedError as error:
                faults.append(Fault.of("bad label", path, error))
    plants = [plant for document in documents for plant in document.plants]
    names = _with_used(names, {plant.name for plant in plants})
    points = [
        (number, one, document.photo.label_path, 0)
        for number, document in enumerate(documents)
        for one in document.points
    ]
    names += tuple(sorted({one.name for _, one, _, _ in points if one.name.casefold() != SOIL_NAME} - set(names)))
    numbers = {name: index for index, name in enumerate(names)}
    labels = Annotations.build(
        Boxes.of([plant.xyxy for plant in plants], [numbers[plant.name] for plant in plants]),
        [number for number, document in enumerate(documents) for _ in document.plants],
        difficult=[plant.difficult for plant in plants],
        crowd=[plant.crowd for plant in plants],
        outlines=column_of([plant.outline for plant in plants]),
    )
    photos = [
        one.photo._replace(is_boxed=bool(one.plants or not points or (plants and not one.points))) for one in documents
    ]
    labelled = {os.path.abspath(photo.path) for photo in photos}
    unlabelled = [Photo(path, "") for path in files if is_photo(path) and os.path.abspath(path) not in labelled]
    faults += [warning for document in documents for warning in document.warnings]
    if points:
        photos, unlabelled = photos + [photo._replace(is_boxed=False) for photo in unlabelled], []
    return with_points(Dataset(source, names, photos, labels, unlabelled, faults), points)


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
        path, exists = find_photos(Path(photo.label_path).parent, [written_name])[0]
        if exists:
            photo = photo._replace(path=path, exists=True)
    if min(written_size) <= 0 and not photo.exists:
        raise BindweedError("it gives no size, and its photo is missing.")
    size = written_size if min(written_size) > 0 else read_header(photo.path).size
    return photo._replace(stated_size=size), size
