"""Vector files, as a GIS saves them. Every feature is read whole, or named in an error."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyproj.exceptions import ProjError

from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_json
from bindweed_cli.field.geometry import WGS84, Geometry, Local, polygons, reproject_shape, single_parts

_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg", ".kml", ".kmz", ".fgb", ".zip")
_FARTHEST_KM = 50
_KM_PER_DEGREE = 111.2


@dataclass(frozen=True)
class Features:
    """Features in WGS 84, with an array for each attribute."""

    title: str  # the file, and the layer if it has several
    shapes: Geometry
    columns: dict[str, Any]

    def column(self, name: str) -> Any:
        """Return an attribute in any letter case, or None."""
        return next((values for key, values in self.columns.items() if key.lower() == name), None)

    def describe(self, index: int) -> str:
        names = self.column("name")
        return f"{self.title}: feature {index + 1}" + (
            f" ({names[index]})" if names is not None and names[index] else ""
        )

    def refuse(self, is_faulty: Flags, fault: str) -> None:
        """Stop at the first faulty feature."""
        if is_faulty.any():
            raise BindweedError(f"{self.describe(int(is_faulty.argmax()))} {fault}")

    def check_areas(self) -> None:
        is_flat = [not all(len(polygons(part)) for part in single_parts(shape)) for shape in self.shapes]
        self.refuse(np.array(is_flat, bool), "holds a point or a line, which has no area. Draw it as a polygon.")

    def check_near(self, field: Local) -> None:
        """Catch swapped axes, a lost sign and a mistyped corner, which would leave ground out unnoticed."""
        offsets = shapely.bounds(self.shapes).reshape(-1, 2, 2) - (field.longitude, field.latitude)
        kilometres = np.abs(offsets) * (np.cos(np.radians(field.latitude)), 1) * _KM_PER_DEGREE
        self.refuse(
            (kilometres > _FARTHEST_KM).any(axis=(1, 2)),
            f"reaches over {_FARTHEST_KM} km from the field. Check its corners, with longitude first, or clip it.",
        )


def read_layers(path: Path) -> list[Features]:
    """Return the layers that hold features. A KML has one for each folder."""
    if not path.is_file():
        raise BindweedError(f"{path}: no such file.")
    if path.suffix.lower() not in _SUFFIXES:
        raise BindweedError(f"{path} must be ISOXML, or one of {', '.join(_SUFFIXES)}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = {index: name for index, (name, kind) in enumerate(pyogrio.list_layers(path)) if kind}
            layers = [
                _read_layer(path, index, f"{path}, layer {name}" if len(names) > 1 else str(path))
                for index, name in names.items()
            ]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError):
        raise BindweedError(
            f"{path} is not a vector file that can be read. Save it again as GeoJSON or GeoPackage."
        ) from None
    return [layer for layer in layers if len(layer.shapes)]


def _read_layer(path: Path, index: int, title: str) -> Features:
    meta, _, stored, columns = pyogrio.raw.read(path, layer=index, force_2d=True)
    if not meta["crs"]:
        raise BindweedError(f"{title} has no coordinate system. A Shapefile needs its .prj beside it.")
    try:
        shapes = reproject_shape(shapely.from_wkb(stored, on_invalid="fix"), meta["crs"], WGS84)
    except (ProjError, shapely.GEOSException):
        raise BindweedError(f"{title} has coordinates that are tied to no place. Save it again in WGS 84.") from None
    layer = Features(title, shapes, dict(zip(meta["fields"], columns, strict=True)))
    corners = shapely.get_num_coordinates(shapes)
    is_cut = corners == 0
    if path.suffix.lower() in (".geojson", ".json"):
        is_cut |= corners < _corners_in_geojson(path)
    layer.refuse(is_cut, "has coordinates that are missing or cannot be read. Draw it again, or delete it.")
    layer.refuse(
        ~(np.abs(shapely.bounds(shapes)) <= (180, 90, 180, 90)).all(axis=1),
        "lies outside its coordinate system. Save the file again with the right one.",
    )
    return layer


def _corners_in_geojson(path: Path) -> list[int] | int:
    """Count each feature's corners as they are written, since GDAL leaves out in silence what it cannot read."""
    document = read_json(path, dict[str, Any], "GeoJSON")
    if str(document.get("type")).lower() != "featurecollection":
        return _corners(document)
    features = document.get("features") or []
    for number, feature in enumerate(features, 1):
        if not isinstance(feature, dict) or feature.get("type") != "Feature":
            raise BindweedError(f'{path}: feature {number} lacks "type": "Feature". Save the file again from a GIS.')
    return [_corners(feature) for feature in features]


def _corners(value: object) -> int:
    if isinstance(value, dict):
        return _corners(value.get("coordinates") or value.get("geometries") or value.get("geometry"))
    if not isinstance(value, list) or not value:
        return 0
    return sum(map(_corners, value)) if isinstance(value[0], list | dict | None) else 1


def write_features(path: Path, shapes: Geometry, kind: str, columns: dict[str, Any]) -> None:
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), list(columns.values()), list(columns), geometry_type=kind, crs=WGS84
    )
