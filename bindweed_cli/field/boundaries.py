"""A field's limits: its outline, and the ground in it that must never be sprayed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.field.geometry import Geometry, Local, area_of, polygons, single_parts
from bindweed_cli.field.isoxml_fields import read_partfields
from bindweed_cli.field.vectors import Features, read_layers

_LONGEST_FIELD_M = 20_000
_NEAR_M = 1000
_MARGIN_M = 0.002  # so that no rounding lets a zone touch an exclusion


@dataclass(frozen=True)
class Field:
    """Areas in metres around `place`."""

    place: Local
    outline: Geometry  # with its holes filled
    excluded: Geometry  # those holes, and the exclusions

    @property
    def allowed(self) -> Geometry:
        return self.outline.difference(self.excluded)


def read_field(boundary: Path, exclusions: Sequence[Path], surveyed: Geometry) -> Field:
    """Read the field that a survey saw. `surveyed` is in WGS 84."""
    outlines, obstacles = _boundary_layers(boundary, surveyed)
    outlines.check_areas()
    whole = area_of(outlines.shapes)
    if not whole.intersects(surveyed):
        raise BindweedError(
            f"{boundary} lies outside the surveyed ground. Check that it is this field's, with longitude first."
        )
    outlines.check_near(Local(*whole.intersection(surveyed).centroid.coords[0]))
    place = Local(*whole.centroid.coords[0])
    outer, inner = _outer_and_inner(outlines, place)
    if not np.ptp(shapely.get_coordinates(outer), axis=0).max() < _LONGEST_FIELD_M:
        raise BindweedError(f"{boundary} spans more than {_LONGEST_FIELD_M // 1000} km. Give one field's boundary.")
    outline = area_of(shapely.polygons(shapely.get_exterior_ring(polygons(outer))))
    excluded = [outline.difference(outer), inner, _area(obstacles, place)]
    for path in exclusions:
        area = _area(_exclusion_layers(path), place)
        if not shapely.dwithin(outline, area, _NEAR_M):
            raise BindweedError(
                f"{path} has no polygon near the field. Check that it is this field's, with longitude first."
            )
        excluded.append(area)
    return Field(place, outline, area_of(excluded).buffer(_MARGIN_M, join_style="mitre"))


def _area(layers: Sequence[Features], place: Local) -> Geometry:
    for layer in layers:
        layer.check_areas()
        layer.check_near(place)
    return place.area_in_metres([shape for layer in layers for shape in layer.shapes])


def _exclusion_layers(path: Path) -> list[Features]:
    fields = read_partfields(path)
    if fields is None:
        return read_layers(path)
    return [layer for field in fields for layer in (field.outlines, field.obstacles)]


def _boundary_layers(path: Path, surveyed: Geometry) -> tuple[Features, list[Features]]:
    """Return the field's polygons, and what the file marks as obstacles."""
    fields = read_partfields(path)
    if fields and any(len(field.outlines.shapes) for field in fields):
        field = max(fields, key=lambda one: area_of(one.outlines.shapes).intersection(surveyed).area)
        if len(fields) > 1:
            notes.warning(f"{path} has {len(fields)} fields. Only {field.name} is used: the survey covers most of it.")
        return field.outlines, [field.obstacles]
    layers = read_layers(path) if fields is None else []
    areas = [layer for layer in layers if (shapely.get_dimensions(layer.shapes) == 2).any()]
    if not areas:
        raise BindweedError(f"{path} holds no polygon. Points and lines have no area: draw the field as a polygon.")
    if len(areas) > 1:
        raise BindweedError(
            f"Several layers hold polygons: {some_of([layer.title for layer in areas])}. "
            "Save the field as a file of its own, and give the others with --exclude."
        )
    if len(layers) > 1:
        notes.info(f"The field is read from {areas[0].title}. The other layers hold only points and lines.")
    return areas[0], []


def _outer_and_inner(layer: Features, place: Local) -> tuple[Geometry, Geometry]:
    """Sort a boundary's polygons. Guidance software writes a pond as a small polygon inside the field's."""
    owners = [index for index, shape in enumerate(layer.shapes) for _ in single_parts(shape)]
    parts = np.array([place.area_in_metres(part) for shape in layer.shapes for part in single_parts(shape)])
    areas, is_hole = shapely.area(parts), np.zeros(len(parts), bool)
    for inner, outer in shapely.STRtree(parts).query(parts, "intersects").T:
        size = areas[inner] / areas[outer]
        if size > 0.98:  # the larger of the two, or a copy
            continue
        inside = parts[inner].intersection(parts[outer]).area / areas[inner]
        if inside > 0.95 and size < 0.5:
            is_hole[inner] = True
        elif inside > 0.95 or (inside > 0.1 and size < 0.25):  # a headland's inner edge, or a pond on the border
            raise BindweedError(
                f"{layer.describe(owners[inner])} has a polygon that overlaps another, and may be field or obstacle. "
                "Merge it into the field, delete it, or move it to a file for --exclude."
            )
    if is_hole.any():
        notes.info(f"{layer.title} has {plural(is_hole.sum(), 'polygon')} inside the field, left out as holes.")
    return area_of(parts[~is_hole]), area_of(parts[is_hole])
