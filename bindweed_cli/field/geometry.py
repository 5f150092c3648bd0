"""Coordinates: WGS 84 for files, and metres around a place for measuring. They are always float64."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from pyproj import Transformer

from bindweed_cli.core.boxes import Floats

WGS84 = "EPSG:4326"
Geometry = Any
"""A shapely geometry, or an array of them."""

# A line that is straight in degrees bends in metres: by 2 cm over a kilometre, but by under 0.2 mm over these.
_STRAIGHT_M, _STRAIGHT_DEGREES = 50, 0.0005

_transformer = lru_cache(16)(Transformer.from_crs)


def reproject(points: Floats, source: str, target: str) -> Floats:
    """Move (n, 2) points, east first, between coordinate systems."""
    if source == target:
        return points
    transformer = _transformer(*sorted((source, target)), always_xy=True)  # slow to make, so one serves both ways
    east, north = points.T
    return np.column_stack(transformer.transform(east, north, direction="FORWARD" if source < target else "INVERSE"))


def reproject_shape(shape: Geometry, source: str, target: str) -> Geometry:
    return shapely.transform(shape, lambda points: reproject(points, source, target))


@dataclass(frozen=True)
class Local:
    """Metres east and north of a place, true to scale for tens of kilometres."""

    longitude: float
    latitude: float

    @property
    def crs(self) -> str:
        return f"+proj=tmerc +lon_0={self.longitude:.12f} +lat_0={self.latitude:.12f} +datum=WGS84 +type=crs"

    def metres(self, shape: Geometry) -> Geometry:
        return reproject_shape(shape, WGS84, self.crs)

    def degrees(self, shape: Geometry) -> Geometry:
        return reproject_shape(shape, self.crs, WGS84)

    def area_in_metres(self, shape: Geometry) -> Geometry:
        return area_of(self.metres(shapely.segmentize(polygons(shape), _STRAIGHT_DEGREES)))

    def area_in_degrees(self, shape: Geometry) -> Geometry:
        return area_of(self.degrees(shapely.segmentize(polygons(shape), _STRAIGHT_M)))


def single_parts(shape: Geometry) -> Geometry:
    """Return the points, lines and polygons in any geometry or array, as an array."""
    parts = shapely.get_parts(shape)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    return parts


def polygons(shape: Geometry) -> Geometry:
    """Return the polygons in any geometry, each made valid on its own, as an array. They may overlap."""
    parts = single_parts(shape)
    parts = parts[shapely.get_type_id(parts) == shapely.GeometryType.POLYGON]
    # The default method would cancel ground that a ring goes round twice.
    is_invalid = ~shapely.is_valid(parts)
    parts[is_invalid] = shapely.make_valid(parts[is_invalid], method="structure")
    parts = single_parts(parts)
    return parts[shapely.area(parts) > 0]


def area_of(shape: Geometry) -> Geometry:
    """Return all the ground that any polygon in a geometry covers, as one multipolygon."""
    return shapely.MultiPolygon(list(shapely.get_parts(shapely.disjoint_subset_union_all(polygons(shape)))))
