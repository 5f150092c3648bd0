"""Pascal VOC's XML, a file per photo."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_bytes
from bindweed_cli.core.names import Names, checked_names
from bindweed_cli.datasets.dataset import Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.photo_search import find_photos
from bindweed_cli.imaging.photo_files import Size, is_photo, read_header, stem_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE = ("1", "true")


class _Object(NamedTuple):
    name: str
    xyxy: list[float]
    difficult: bool
    crowd: bool
    photo: int


def is_voc(path: str) -> bool:
    with open(path, "rb") as file:
        return b"annotation" in file.read(4096).replace(b"\0", b"")


def read_voc(source: str, files: Sequence[str], names: Names) -> Dataset:
    """Read the XML among the files. Classes are in the order of `names`, or else alphabetical."""
    by_folder: dict[str, list[str]] = {}
    for path in files:
        if path.lower().endswith(".xml") and is_voc(path):
            by_folder.setdefault(os.path.dirname(path), []).append(path)
    photos: list[Photo] = []
    objects: list[_Object] = []
    faults = []
    for folder, paths in by_folder.items():
        # A file's own stem is surer than its <filename>, which goes stale when photos are renamed.
        for path, (photo, exists) in zip(
            paths, find_photos(Path(folder), [stem_of(path) + ".jpg" for path in paths]), strict=True
        ):
            try:
                found, inside = _read_file(Photo(photo, path, exists), len(photos))
            except BindweedError as error:
                faults.append(Fault.of("bad label", path, error))
            else:
                photos.append(found)
                objects += inside
    used = {one.name for one in objects}
    if strange := sorted(used - set(names)):
        # Most likely these are other spellings of the names that never occur, so they take those places.
        placed = [name if name in used else strange.pop(0) for name in names if name in used or strange]
        names = (*placed, *strange)
    numbers = {name: index for index, name in enumerate(names)}
    labels = Annotations.build(
        Boxes.of([one.xyxy for one in objects], [numbers[one.name] for one in objects]),
        [one.photo for one in objects],
        difficult=[one.difficult for one in objects],
        crowd=[one.crowd for one in objects],
    )
    labelled = {os.path.abspath(photo.path) for photo in photos}
    unlabelled = [Photo(path, "") for path in files if is_photo(path) and os.path.abspath(path) not in labelled]
    return Dataset(source, names, photos, labels, unlabelled, faults)


def _read_file(photo: Photo, number: int) -> tuple[Photo, list[_Object]]:
    try:
        root = fromstring(read_bytes(photo.label_path, limits.LABEL_BYTES))
    except DefusedXmlException:
        raise BindweedError("XML entities are refused. Remove the DOCTYPE.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise BindweedError(f"not valid XML ({error}).") from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise BindweedError("not VOC XML, which has one <annotation> a file. Export the labels as Pascal VOC.")
    if not photo.exists and (named := _text(root, "filename")):
        path, exists = find_photos(Path(photo.label_path).parent, [named])[0]
        photo = photo._replace(path=path, exists=True) if exists else photo
    width, height = (int(_number(root, f"size/{{*}}{side}", "0")) for side in ("width", "height"))
    if min(width, height) <= 0:
        if not photo.exists:
            raise BindweedError("it gives no <size>, and its photo is missing.")
        width, height = read_header(photo.path).size
    objects = []
    for element in root.findall("{*}object"):
        (name,) = checked_names([_text(element, "name")], "an <object>")
        corners = np.array([_number(element, f"bndbox/{{*}}{corner}") for corner in _CORNERS]) / (
            width,
            height,
            width,
            height,
        )
        difficult, crowd = (_text(element, flag).lower() in _TRUE for flag in ("difficult", "iscrowd"))
        objects.append(_Object(name, corners.tolist(), difficult, crowd, number))
    return photo._replace(stated_size=(width, height)), objects


def _text(element: Element, path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()


def _number(element: Element, path: str, default: str = "") -> float:
    text = _text(element, path) or default
    try:
        if np.isfinite(value := float(text.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise BindweedError(f"<{path.rpartition('}')[2]}> must be a number, not {text[:20]!r}.")


def format_voc(labels: Annotations, names: Names, file_name: str, size: Size) -> str:
    root = Element("annotation")
    _add(root, filename=file_name)
    _add(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for row, corners in enumerate(labels.pixels(*size)):
        element = SubElement(root, "object")
        _add(
            element,
            name=names[labels.classes[row]],
            pose="Unspecified",
            truncated=0,
            difficult=int(labels.difficult[row]),
        )
        if labels.crowd[row]:
            _add(element, iscrowd=1)
        # Many readers take only whole numbers, so a corner within a label file's rounding is made one.
        written = [
            round(value) if abs(value - round(value)) < max(size) * 1e-6 else round(value, 3) for value in corners
        ]
        _add(SubElement(element, "bndbox"), **dict(zip(_CORNERS, written, strict=True)))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _add(parent: Element, **values: object) -> None:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)
