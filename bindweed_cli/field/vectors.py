"""Vector files, alone or in folders and archives. All that they hold is read, or named in an error."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyogrio
import shapely
from defusedxml import ElementTree
from pyproj.exceptions import ProjError

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import read_bytes, read_json
from bindweed_cli.field.geometry import WGS84, Geometry, Local, polygons, reproject_shape, single_parts
from bindweed_cli.field.xml_forms import Row, isoxml_rows, kml_rows

_ARCHIVES, _XML, _JSON = (".zip", ".kmz"), (".kml", ".xml"), (".geojson", ".json")
_SUFFIXES = (*_JSON, ".shp", ".gpkg", ".fgb", *_XML, *_ARCHIVES)
_SIDECARS = (".dbf", ".shx", ".prj", ".cpg", ".qpj", ".qix", ".sbn", ".sbx", ".fix")
# What holds no shapes: the system's own files, notes, pictures, styles, metadata and ISOXML's grids and logs.
_NO_SHAPES = re.compile(
    r"\._.*|\.ds_store|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.txt|\.md)?|linklist\.xml"
    r"|.*-deere-metadata\.json"
    r"|.*\.(pdf|png|jpe?g|gif|qml|qmd|sld|xsl|shp\.xml)|(grd|tlg)\d+\.(bin|xml)",
    re.IGNORECASE,
)
_COORDINATE_TAGS = ("coordinates", "coord", "Model", "GroundOverlay", "PNT")
_UNREADABLE = "has coordinates that are missing or cannot be read. Draw it again, or delete it."
_MOST_FILES = 10_000
_FARTHEST_KM, _KM_PER_DEGREE = 50, 111.2


@dataclass(frozen=True)
class Features:
    """Features in WGS 84, with an array for each attribute."""

    title: str  # the file, and the layer if it has several
    shapes: Geometry
    columns: dict[str, Any]
    are_obstacles: bool = False  # the file says so

    def column(self, name: str, default: Any = None) -> Any:
        """Return an attribute in any letter case."""
        return next((values for key, values in self.columns.items() if key.lower() == name), default)

    def describe(self, index: int) -> str:
        values = [self.columns[key][index] for key in sorted(self.columns, key=lambda key: "nam" not in key.lower())]
        texts = [value for value in values if isinstance(value, str) and value]
        return f"{self.title}: feature {index + 1}" + (f" ({some_of(texts)})" if texts else "")

    def refuse(self, is_faulty: Flags, fault: str) -> None:
        """Stop at the first faulty feature."""
        if is_faulty.any():
            raise BindweedError(f"{self.describe(int(is_faulty.argmax()))} {fault}")

    def check_areas(self) -> None:
        is_flat = [not all(len(polygons(part)) for part in single_parts(shape)) for shape in self.shapes]
        self.refuse(
            np.array(is_flat, bool), "holds a point or a line, which has no area. Draw a polygon, or delete it."
        )

    def check_near(self, field: Local) -> None:
        """Catch swapped axes, a lost sign and a mistyped corner, which would leave ground out unnoticed."""
        offsets = shapely.bounds(self.shapes).reshape(-1, 2, 2) - (field.longitude, field.latitude)
        kilometres = np.abs(offsets) * (np.cos(np.radians(field.latitude)), 1) * _KM_PER_DEGREE
        self.refuse(
            (kilometres > _FARTHEST_KM).any(axis=(1, 2)),
            f"reaches over {_FARTHEST_KM} km from the survey. Check its corners, with longitude first, or clip it.",
        )


def read_layers(path: Path) -> list[Features]:
    """Return the layers that hold features, of a file and of every file that it holds or links to."""
    if not path.exists():
        raise BindweedError(f"{path}: no such file.")
    waiting, titles, layers, size = [path], {path: str(path)}, [], 0
    while waiting:  # depth first, so that an archive's size is counted before the next is unpacked
        file = waiting.pop()
        size += file.stat().st_size
        if len(titles) > _MOST_FILES or size > limits.INDEX_BYTES:
            raise BindweedError(f"{path} holds over {_MOST_FILES:,} files or 1 GB. Give only the field's own files.")
        found, inner = _open(file, titles[file])
        layers += [layer for layer in found if len(layer.shapes)]
        fresh = {member: f"{titles[file]}/{member.name}" for member in inner if member not in titles}
        titles |= fresh
        waiting += reversed(fresh)
    for layer in layers:
        layer.refuse(shapely.get_num_coordinates(layer.shapes) == 0, _UNREADABLE)
        is_placed = (np.abs(shapely.bounds(layer.shapes)) <= (180, 90, 180, 90)).all(axis=1)
        layer.refuse(~is_placed, "lies outside its coordinate system. Save the file again with the right one.")
    return layers


def _open(path: Path, title: str) -> tuple[list[Features], list[Path]]:
    """Return a file's own layers, and the files that it leads to."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return [], _members(path)
    if suffix not in _SUFFIXES:
        raise BindweedError(f"{title} may hold shapes, but is none of {', '.join(_SUFFIXES)}. Convert or remove it.")
    if suffix in _ARCHIVES:
        from bindweed_cli.datasets.archives import extracted  # it loads every data set format

        return [], _members(extracted(path))
    try:
        return _read_xml(path, title) if suffix in _XML else (list(_read_with_gdal(path, title)), [])
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError):
        cure = "Copy it with its .shx and .dbf" if suffix == ".shp" else "Save it as GeoJSON, or leave it out"
        raise BindweedError(f"{title} is not a vector file that can be read. {cure}.") from None
    except (ProjError, shapely.GEOSException):
        raise BindweedError(f"{title} has coordinates that are tied to no place. Save it again in WGS 84.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise BindweedError(f"{title} cannot be read: {error}. Export it again.") from None


def _members(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if file.is_dir() or not _NO_SHAPES.fullmatch(file.name)]
    shapefiles = {file.stem for file in files if file.suffix.lower() == ".shp"}
    return [file for file in files if not (file.stem in shapefiles and file.suffix.lower() in _SIDECARS)]


def _read_xml(path: Path, title: str) -> tuple[list[Features], list[Path]]:
    root = ElementTree.fromstring(read_bytes(path, limits.INDEX_BYTES))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # KML has had several namespaces
    if root.tag in ("ISO11783_TaskData", "XFC"):
        links = [f"{link.get('A')}.XML" for link in root.iter("XFR")]
        outlines, obstacles = isoxml_rows(root)
        layers = [_layer(title, outlines), _layer(f"{title}, obstacles", obstacles, are_obstacles=True)]
    elif path.suffix.lower() == ".kml":
        links = [link.findtext("*/href", "").strip() for link in root.iter("NetworkLink")]
        folders = [one for one in root.iter() if one.find("Placemark") is not None]
        titles = [f"{title}, layer {one.findtext('name', '')}" if len(folders) > 1 else title for one in folders]
        layers = [_layer(own, list(kml_rows(one))) for own, one in zip(titles, folders, strict=True)]
    else:
        raise BindweedError(f"{title} may hold shapes, but is not ISOXML. Convert or remove it.")
    for element in root.iter():
        if element.tag in _COORDINATE_TAGS and (len(element) or element.attrib or (element.text or "").strip()):
            written = ElementTree.tostring(element, "unicode").strip()[:80]
            raise BindweedError(f"{title} has a shape of unknown meaning: {written}. Redraw or delete it.")
    return layers, [_linked(path, title, link) for link in links]


def _layer(title: str, rows: Sequence[Row], *, are_obstacles: bool = False) -> Features:
    keys = dict.fromkeys(key for _, attributes in rows for key in attributes)
    columns = {key: np.array([attributes.get(key) for _, attributes in rows], object) for key in keys}
    return Features(title, np.array([shape for shape, _ in rows], object), columns, are_obstacles)


def _linked(path: Path, title: str, link: str) -> Path:
    """Find a linked file in any letter case, in this file's folder or below it."""
    for part in link.removeprefix("./").split("/"):
        folder = path if path.is_dir() else path.parent
        named = [one for one in folder.iterdir() if one.name.lower() == part.lower()]
        if len(named) != 1:
            raise BindweedError(f"{title} lacks {link}, to which it refers. Put a copy in it, or remove the link.")
        path = named[0]
    return path


def _read_with_gdal(path: Path, title: str) -> Iterator[Features]:
    """GDAL leaves out in silence what it cannot read, so its features and corners are counted against the file's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [name for name, kind in pyogrio.list_layers(path) if kind]
        stored = [pyogrio.raw.read(path, layer=name, force_2d=True) for name in names]
    if not names:
        raise ValueError("it has no layer of shapes")
    for name, (meta, _, geometries, columns) in zip(names, stored, strict=True):
        own = f"{title}, layer {name}" if len(names) > 1 else title
        own += "" if meta["crs"] else " (no .prj or other coordinate system, so read as degrees)"
        shapes = reproject_shape(shapely.from_wkb(geometries, on_invalid="fix"), meta["crs"] or WGS84, WGS84)
        layer = Features(own, shapes, dict(zip(meta["fields"], columns, strict=True)))
        written = _corners_written(path, name)
        if len(written) != len(shapes):
            raise BindweedError(f"{own}: only {len(shapes)} of {len(written)} features can be read. Save it again.")
        layer.refuse(shapely.get_num_coordinates(shapes) < written, _UNREADABLE)
        yield layer


def _corners_written(path: Path, layer: str) -> list[int]:
    """Return how many corners each feature has at least, by the file itself."""
    if path.suffix.lower() in _JSON:
        document = read_json(path, dict[str, Any], "GeoJSON")
        return [_corners(feature) for feature in document.get("features", [document]) or ()]
    if path.suffix.lower() != ".shp":
        return [1] * pyogrio.read_info(path, layer=layer, force_feature_count=True)["features"]
    data, start, corners = read_bytes(path, limits.INDEX_BYTES), 100, []
    while start + 12 <= len(data):  # a record's header holds its length in 16-bit words
        is_polygon = data[start + 8] in (5, 15, 25)
        corners.append(int.from_bytes(data[start + 48 : start + 52], "little") if is_polygon else 1)
        start += 8 + 2 * int.from_bytes(data[start + 4 : start + 8], "big")
    return corners


def _corners(value: object) -> int:
    if isinstance(value, dict):
        return sum(_corners(one) for key, one in value.items() if key not in ("properties", "attributes", "bbox"))
    if not isinstance(value, list) or not value:
        return 0
    return sum(map(_corners, value)) if isinstance(value[0], list | dict | None) else 1


def write_features(path: Path, shapes: Geometry, kind: str, columns: dict[str, Any]) -> None:
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), list(columns.values()), list(columns), geometry_type=kind, crs=WGS84
    )
