"""Pascal VOC's XML, a file per photo."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_bytes
from bindweed_cli.core.names import Names, checked_names
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.datasets.formats.documents import Document, Plant, located, upright_extent
from bindweed_cli.datasets.rows import number_or_nan
from bindweed_cli.imaging.photo_files import Size, stem_of

if TYPE_CHECKING:  # other formats never wait for the XML parsers
    from xml.etree.ElementTree import Element

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE = ("1", "true")


def is_voc(path: str) -> bool:
    with open(path, "rb") as file:
        return b"annotation" in file.read(4096).replace(b"\0", b"")


def read_voc(photo: Photo) -> Document:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(read_bytes(photo.label_path, limits.LABEL_BYTES))
    except DefusedXmlException:
        raise BindweedError("XML entities are refused. Remove the DOCTYPE.") from None
    except (SyntaxError, LookupError, ValueError) as error:
        raise BindweedError(f"not valid XML ({error}).") from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise BindweedError("not VOC XML, which has one <annotation> a file. Export the labels as Pascal VOC.")
    width, height = (int(_number(root, f"size/{{*}}{side}", "0")) for side in ("width", "height"))
    photo, size = located(photo, _text(root, "filename"), (width, height))
    plants = [_plant(element, size) for element in root.findall("{*}object")]
    boxes = len(root.findall(".//{*}bndbox")) - len(root.findall(".//{*}part/{*}bndbox"))
    if boxes != len(plants):
        raise BindweedError(f"it has {boxes} <bndbox>, but {len(plants)} <object>. Export the labels as Pascal VOC.")
    return Document(photo, plants)


def _plant(element: "Element", size: Size) -> Plant:
    if element.find("{*}bndbox") is None or _number(element, "angle", "0") or _number(element, "bndbox/{*}angle", "0"):
        raise BindweedError("an <object> is not an upright <bndbox>. Export the labels as Pascal VOC or COCO.")
    (name,) = checked_names([_text(element, "name")], "an <object>")
    corners = [_number(element, f"bndbox/{{*}}{corner}") for corner in _CORNERS]
    for attribute in element.iterfind("{*}attributes/{*}attribute"):
        if _text(attribute, "name") == "rotation" and (degrees := _number(attribute, "value")):
            corners = upright_extent(corners, degrees).tolist()
    # Roboflow gives an outline as <x1>, <y1>, <x2> and so on.
    tags = [one.tag for one in element.iterfind("{*}polygon/*") if re.fullmatch(r"[xy]\d+", one.tag)]
    values = [_number(element, f"polygon/{tag}") for tag in tags]
    outline = [np.reshape(values[: len(values) // 2 * 2], (-1, 2)) / size] if len(values) >= 6 else None
    difficult, crowd = (_text(element, flag).lower() in _TRUE for flag in ("difficult", "iscrowd"))
    return Plant(name, [value / side for value, side in zip(corners, size * 2, strict=True)], difficult, crowd, outline)


def _text(element: "Element", path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()


def _number(element: "Element", path: str, default: str = "") -> float:
    text = _text(element, path) or default
    value = number_or_nan(text.replace(",", "."))
    if not math.isfinite(value):
        raise BindweedError(f"<{path.rpartition('}')[2]}> must be a number, not {text[:20]!r}.")
    return value


def voc_files(dataset: Dataset, photos: Sequence[str]) -> dict[str, str]:
    sizes = dataset.pixel_sizes().tolist()
    return {
        f"{stem_of(name)}.xml": _format(dataset.labels.of_photo(index), dataset.names, name, sizes[index])
        for index, name in enumerate(photos)
    }


def _format(labels: Annotations, names: Names, file_name: str, size: Size) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    def add(parent: Element, **values: object) -> None:
        for tag, value in values.items():
            SubElement(parent, tag).text = str(value)

    def written(value: float) -> float:  # many readers take only whole numbers
        return round(value) if abs(value - round(value)) < max(size) * 1e-6 else round(value, 3)

    root = Element("annotation")
    add(root, filename=file_name)
    add(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for row, corners in enumerate(labels.pixels(*size)):
        element = SubElement(root, "object")
        add(element, name=names[labels.classes[row]], pose="Unspecified", truncated=0)
        add(element, difficult=int(labels.difficult[row]))
        if labels.crowd[row]:
            add(element, iscrowd=1)
        add(SubElement(element, "bndbox"), **dict(zip(_CORNERS, map(written, corners), strict=True)))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
