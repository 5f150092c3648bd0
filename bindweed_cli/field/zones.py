"""Where to spray, from a survey and a field's limits: as zones, and as a grid of cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import class_numbers
from bindweed_cli.field.boundaries import Field, read_field
from bindweed_cli.field.geometry import WGS84, Geometry, Local, area_of, polygons, reproject
from bindweed_cli.field.survey_files import PLANTS, SEEN, UNEXPLAINED, Summary
from bindweed_cli.field.vectors import Features, read_layers

_CORNERS = 4  # per quarter circle
_AROUND = 1 / math.cos(math.pi / 4 / _CORNERS)  # makes that polygon hold its circle
_SLIVER_M = 0.002
_LEAST_RADIUS_M = 0.01
_MOST_CELLS = 100_000_000
_USUAL_CELL_M, _FINEST_CELL_M, _MOST_REFINED_CELLS = 0.5, 0.03, 2_000_000


@dataclass(frozen=True)
class SurveyedPlants:
    """A survey's plants, as its file now has them. A GIS user may have added any kind of geometry."""

    shapes: Geometry
    points: Floats  # one in each shape
    radii: Floats
    classes: Any  # names, as the model spells them
    is_sprayed: Flags


@dataclass(frozen=True)
class Zones:
    """Areas in metres around the field's place."""

    field: Field
    plants: SurveyedPlants
    unseen: Geometry
    unexplained: Geometry
    reach: Geometry  # all that needs spraying and is not excluded, beyond the field's edge too
    treated: Geometry

    def weeds_in(self, area: Geometry) -> Floats:
        weeds = self.plants.points[self.plants.is_sprayed]
        return weeds[shapely.contains_xy(area, weeds)]


def plan_zones(
    survey: Path, summary: Summary, boundary: Path, exclusions: Sequence[Path], classes: Sequence[str], buffer_m: float
) -> Zones:
    """Buffer the weeds and all ground that is not known to be clean, then clip to the field less its exclusions."""
    seen = area_of(_read(survey / SEEN).shapes)
    if seen.is_empty:
        raise BindweedError(f"{survey / SEEN} holds no ground. Run the survey again.")
    field = read_field(boundary, exclusions, seen)
    place, allowed, seen = field.place, field.allowed, field.place.area_in_metres(seen)
    if not allowed.area:
        raise BindweedError("The exclusions cover the whole field. Give --exclude a file without the field's outline.")
    plants = _plants(_read(survey / PLANTS), place, classes, summary.names)
    unseen = allowed.difference(seen.buffer(_SLIVER_M, join_style="mitre"))
    if summary.is_checked:
        unexplained = polygons(place.metres(polygons(_read(survey / UNEXPLAINED).shapes)))
        unexplained = unexplained[shapely.dwithin(allowed, unexplained, buffer_m)]
    else:
        unexplained = polygons(allowed.intersection(seen))
    doubtful = np.append(polygons(unseen), unexplained)
    around = shapely.buffer(
        np.append(plants.shapes[plants.is_sprayed], doubtful),
        (np.append(plants.radii[plants.is_sprayed], np.full(len(doubtful), _SLIVER_M)) + buffer_m) * _AROUND,
        quad_segs=_CORNERS,
    )
    reach = shapely.union_all(around).difference(field.excluded)
    return Zones(field, plants, unseen, unexplained, reach, reach.intersection(field.outline))


def _read(path: Path) -> Features:
    """Read one of a survey's GeoJSON files, which have one layer at most."""
    return next(iter(read_layers(path)), Features(str(path), np.empty(0, object), {"class": ()}))


def _plants(plants: Features, place: Local, classes: Sequence[str], known: Sequence[str]) -> SurveyedPlants:
    if plants.column("class") is None:
        raise BindweedError(f"{plants.title} has no `class` attribute.")
    plants.check_near(place)
    spellings = {name.casefold(): name for name in known}  # a GIS user may type a name in any letter case
    names = [str(name or "").strip() for name in plants.column("class")]
    written = np.array([spellings.setdefault(name.casefold(), name) for name in names], str)
    plants.refuse(written == "", "has no class, so it may be a weed. Give it one, or delete it.")
    wanted = [spellings.get(name.casefold(), name) for name in classes]
    class_numbers(wanted, list(spellings.values()))  # refuses an unknown one
    try:
        radii = np.asarray(plants.column("radius_m", np.zeros(len(written))), np.float64)
    except ValueError:
        raise BindweedError(f"{plants.title}: radius_m must be a number.") from None
    radii = np.nan_to_num(radii).clip(_LEAST_RADIUS_M)
    shapes = place.metres(plants.shapes)
    for index in np.flatnonzero(~shapely.is_valid(shapes)):
        shapes[index] = shapely.GeometryCollection([shapely.make_valid(shapes[index]), area_of(shapes[index])])
    points = shapely.get_coordinates(shapely.point_on_surface(shapes))
    return SurveyedPlants(shapes, points, radii, written, np.isin(written, wanted))


@dataclass(frozen=True)
class Grid:
    west: float
    south: float
    cell_east: float  # degrees
    cell_north: float
    cell_m: float
    is_treated: Flags  # the southern row first, west to east
    weeds_left: int  # in cells that touch excluded ground

    @property
    def corners(self) -> Floats:
        """In WGS 84, starting with the first row's."""
        span = np.multiply(self.is_treated.shape[::-1], (self.cell_east, self.cell_north))
        return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * span + (self.west, self.south)


def plan_grid(zones: Zones, cell_m: float | None) -> Grid:
    """Without a cell's size, halve the usual one while that may reach more weeds beside excluded ground."""
    grid = _grid(zones, cell_m or _USUAL_CELL_M)
    while not cell_m and grid.weeds_left:
        if grid.cell_m / 2 < _FINEST_CELL_M or 4 * grid.is_treated.size > _MOST_REFINED_CELLS:
            break
        grid = _grid(zones, grid.cell_m / 2)
    return grid


def _grid(zones: Zones, cell_m: float) -> Grid:
    """Mark cells that hold a weed, or touch a zone and have their centre in the field, but touch no exclusion."""
    place = zones.field.place
    west, south, east, north = place.area_in_degrees(zones.field.outline).bounds
    west, south = (math.floor(value * 1e9) / 1e9 for value in (west, south))  # the schema allows nine decimals
    origin, step = shapely.get_coordinates(place.degrees(shapely.points([(0, 0), (cell_m, cell_m)])))
    cell_east, cell_north = (step - origin).tolist()
    shape = math.ceil((north - south) / cell_north), math.ceil((east - west) / cell_east)
    if math.prod(shape) > _MOST_CELLS:
        raise BindweedError(f"The grid would have more than {_MOST_CELLS:,} cells. Raise --cell.")
    transform = Affine(cell_east, 0, west, 0, cell_north, south)

    def cells(area: Geometry, *, touching: bool) -> Flags:
        parts = list(polygons(place.area_in_degrees(area)))
        return rasterio.features.geometry_mask(parts, shape, transform, all_touched=touching, invert=True)

    marked = cells(zones.treated, touching=True) & cells(zones.field.outline, touching=False)
    weeds = reproject(zones.weeds_in(zones.field.allowed), place.crs, WGS84)
    infested = tuple(((weeds - (west, south)) / (cell_east, cell_north)).astype(int).T[::-1])
    marked[infested] = True
    # GDAL passes over a cell that an edge enters by less than a hundredth of its side.
    marked &= ~cells(zones.field.excluded.buffer(cell_m / 50), touching=True)
    return Grid(west, south, cell_east, cell_north, cell_m, marked, int(np.count_nonzero(~marked[infested])))
