"""Pascal VOC's XML, a file per photo."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_bytes
from bindweed_cli.core.names import Names, checked_names
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.datasets.formats.documents import Document, Plant, located, read_documents
from bindweed_cli.imaging.photo_files import Size

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE = ("1", "true")


def is_voc(path: str) -> bool:
    with open(path, "rb") as file:
        return b"annotation" in file.read(4096).replace(b"\0", b"")


def read_voc(source: str, files: Sequence[str], names: Names) -> Dataset:
    paths = [path for path in files if path.lower().endswith(".xml") and is_voc(path)]
    return read_documents(source, paths, files, names, _read_file)


def _read_file(photo: Photo) -> Document:
    try:
        root = fromstring(read_bytes(photo.label_path, limits.LABEL_BYTES))
    except DefusedXmlException:
        raise BindweedError("XML entities are refused. Remove the DOCTYPE.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise BindweedError(f"not valid XML ({error}).") from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise BindweedError("not VOC XML, which has one <annotation> a file. Export the labels as Pascal VOC.")
    width, height = (int(_number(root, f"size/{{*}}{side}", "0")) for side in ("width", "height"))
    photo, size = located(photo, _text(root, "filename"), (width, height))
    plants = []
    for element in root.findall("{*}object"):
        (name,) = checked_names([_text(element, "name")], "an <object>")
        corners = [
            _number(element, f"bndbox/{{*}}{corner}") / side for corner, side in zip(_CORNERS, size * 2, strict=True)
        ]
        difficult, crowd = (_text(element, flag).lower() in _TRUE for flag in ("difficult", "iscrowd"))
        plants.append(Plant(name, corners, difficult, crowd))
    return Document(photo, plants)


def _text(element: Element, path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()


def _number(element: Element, path: str, default: str = "") -> float:
    text = _text(element, path) or default
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BindweedError(f"<{path.rpartition('}')[2]}> must be a number, not {text[:20]!r}.")
    return value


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
