"""Vector files, as a GIS saves them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.ground import WGS84, Geometry, polygons, reproject_shape

_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg", ".kml", ".fgb", ".zip")


def read_features(path: Path) -> tuple[Geometry, dict[str, Any]]:
    """Return every layer's geometries in WGS 84, and the first layer's attributes by lower-case name."""
    if not path.is_file():
        raise BindweedError(f"{path}: no such file.")
    if path.suffix.lower() not in _SUFFIXES:
        raise BindweedError(f"{path} must be one of {', '.join(_SUFFIXES)}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            layers = [name for name, kind in pyogrio.list_layers(path) if kind]
            if len(layers) > 1:
                raise BindweedError(
                    f"{path} has the layers {', '.join(layers)}. Save the one to use as a file of its own."
                )
            meta, _, stored, columns = pyogrio.raw.read(path, layer=layers[0] if layers else None, force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError):
        raise BindweedError(
            f"{path} is not a vector file that can be read. Save it again as GeoJSON or GeoPackage."
        ) from None
    if not meta["crs"]:
        raise BindweedError(f"{path} has no coordinate system. A Shapefile needs its .prj beside it.")
    shapes = reproject_shape(shapely.from_wkb(stored, on_invalid="fix"), meta["crs"], WGS84)
    if not (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
        raise BindweedError(f"{path} has coordinates outside its coordinate system. Save it again with the right one.")
    return shapes, dict(zip((name.lower() for name in meta["fields"]), columns, strict=True))


def read_area(path: Path) -> Geometry:
    """Return the union of a file's polygons, in WGS 84."""
    shapes = read_features(path)[0]
    if (shapely.get_dimensions(shapes[~shapely.is_missing(shapes)]) < 2).any():
        raise BindweedError(f"{path} holds points or lines, which have no area. Draw or buffer them as polygons.")
    return shapely.union_all(polygons(shapes))


def write_features(path: Path, shapes: Geometry, kind: str, columns: dict[str, Any]) -> None:
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), list(columns.values()), list(columns), geometry_type=kind, crs=WGS84
    )
