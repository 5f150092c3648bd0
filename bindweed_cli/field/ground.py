"""Coordinates: WGS 84 for files, and metres around a place for measuring. They are always float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from pyproj import CRS, Transformer

from bindweed_cli.core.boxes import Floats

WGS84 = "EPSG:4326"
Geometry = Any
"""A shapely geometry, or an array of them."""


def reproject(points: Floats, source: Any, target: Any) -> Floats:
    """Move (n, 2) points, east first, between coordinate systems."""
    return np.column_stack(Transformer.from_crs(source, target, always_xy=True).transform(*points.T))


def reproject_shape(shape: Geometry, source: Any, target: Any) -> Geometry:
    return shapely.transform(shape, lambda points: reproject(points, source, target))


@dataclass(frozen=True)
class Local:
    """Metres east and north of a place, true to scale for tens of kilometres."""

    longitude: float
    latitude: float

    @cached_property
    def crs(self) -> CRS:
        return CRS(proj="tmerc", lon_0=self.longitude, lat_0=self.latitude, datum="WGS84")

    def metres(self, shape: Geometry) -> Geometry:
        return reproject_shape(shape, WGS84, self.crs)

    def degrees(self, shape: Geometry) -> Geometry:
        return reproject_shape(shape, self.crs, WGS84)


def polygons(shape: Geometry) -> Geometry:
    """Return the valid polygons of any geometry, as an array. A self-crossing outline keeps all its ground."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    return parts[(shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)]
