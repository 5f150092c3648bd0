"""The fields in ISO 11783-10 task data, as a terminal or a farm's software exports them."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import ElementTree

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.vectors import Features

_TASK_FILE = "taskdata.xml"
_BOUNDARY, _EXTERIOR, _INTERIOR, _OBSTACLE_LINE = "1", "1", "2", "9"
_CROPPED = ("2", "7", "9", "10")  # treatment zone, flag, main field, headland; the rest are water, roads and the like


class Partfield(NamedTuple):
    name: str
    outlines: Features
    obstacles: Features


def read_partfields(path: Path) -> list[Partfield] | None:
    """Read a TASKDATA folder, its XML file or a zip that holds it. Return None for any other kind of file."""
    try:
        task = _task_file(path)
        if task is None:
            return None
        root = _parse(task)
        beside = {one.name.lower(): one for one in task.parent.iterdir()}
        roots = [root, *(_parse(beside[f"{link.get('A')}.xml".lower()]) for link in root.findall("XFR"))]
        fields = [_partfield(path, field) for one in roots for field in one.findall("PFD")]
    except KeyError as error:
        raise BindweedError(f"{path} lacks {error.args[0].upper()}, to which it refers. Copy all of it.") from None
    except (ParseError, ValueError, zipfile.BadZipFile) as error:
        raise BindweedError(f"{path} is not ISOXML that can be read: {error}.") from None
    return [field for field in fields if len(field.outlines.shapes) or len(field.obstacles.shapes)]


def _task_file(path: Path) -> Any:
    """Return a path, on the disk or in a zip."""
    if path.is_dir():
        found: list[Any] = [one for one in (*path.glob("*"), *path.glob("*/*")) if one.name.lower() == _TASK_FILE]
    elif path.suffix.lower() == ".zip" and path.is_file():
        archive = zipfile.ZipFile(path)
        found = [zipfile.Path(archive, name) for name in archive.namelist() if Path(name).name.lower() == _TASK_FILE]
        if not found:
            return None
    else:
        return path if path.suffix.lower() == ".xml" and path.is_file() else None
    if len(found) != 1:
        raise BindweedError(f"{path} holds {len(found)} files named TASKDATA.XML. Give the one file to use.")
    return found[0]


def _parse(path: Any) -> Element:
    with path.open("rb") as file:
        return ElementTree.fromstring(file.read(limits.INDEX_BYTES))


def _partfield(path: Path, field: Element) -> Partfield:
    name = field.get("C") or field.get("A", "")
    title = f"{path}, field {name}"
    outlines = []
    obstacles = [_shape(title, line) for line in field.findall(f"LSG[@A='{_OBSTACLE_LINE}']")]
    for polygon in field.findall("PLN"):
        if polygon.get("A") in _CROPPED:
            continue
        for ring in polygon.findall("LSG"):
            if polygon.get("A") == _BOUNDARY and ring.get("A") == _EXTERIOR:
                outlines.append(_shape(title, ring))
            elif polygon.get("A") == _BOUNDARY or ring.get("A") != _INTERIOR:  # an island in a pond is the pond's
                obstacles.append(_shape(title, ring))
    return Partfield(
        name,
        Features(title, np.array(outlines, object), {}),
        Features(f"{title}, obstacles", np.array(obstacles, object), {}),
    )


def _shape(title: str, ring: Element) -> shapely.Polygon:
    corners = [(float(point.get("D", "nan")), float(point.get("C", "nan"))) for point in ring.findall("PNT")]
    if len(corners) < 3 or not (np.abs(corners) <= (180, 90)).all():
        raise BindweedError(f"{title} has an outline without three corners in degrees. Export it as a Shapefile.")
    return shapely.Polygon(corners)
