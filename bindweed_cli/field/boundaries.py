"""The field that a survey saw: its outline, and the ground in it that must never be sprayed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.field.geometry import Geometry, Local, area_of, polygons, single_parts
from bindweed_cli.field.vectors import Features, read_layers

_LONGEST_FIELD_M = 20_000
_NEAR_M = 1000
_MARGIN_M = 0.002  # so that no rounding lets a zone touch an exclusion
_MOSTLY, _PARTLY = 0.5, 0.1  # of a field or of the survey, whichever is smaller


@dataclass(frozen=True)
class Field:
    """Areas in metres around `place`."""

    place: Local
    outline: Geometry  # with its holes filled
    excluded: Geometry  # those holes, and the exclusions
    others: Sequence[str] = ()  # the file's other fields

    @cached_property
    def allowed(self) -> Geometry:
        allowed = self.outline.difference(self.excluded)
        shapely.prepare(allowed)
        return allowed


def read_field(boundary: Path, exclusions: Sequence[Path], seen: Geometry) -> Field:
    """Read those of a file's fields that a survey saw. `seen` is in WGS 84."""
    place = Local(*seen.centroid.coords[0])
    layers, seen = _read_areas(boundary, place), place.area_in_metres(seen)
    parts = [
        (layer.title, layer.describe(index), shapely.polygons(shapely.get_rings(part)))
        for layer in layers
        if not layer.are_obstacles
        for index, shape in enumerate(layer.shapes)
        for part in single_parts(shape)
    ]
    if not parts:
        raise BindweedError(f"{boundary} holds no field. Draw the field as a polygon.")
    titles, names = np.array([part[:2] for part in parts]).T
    shells = np.array([place.area_in_metres(rings[0]) for *_, rings in parts])
    holes = [place.area_in_metres(ring) for *_, rings in parts for ring in rings[1:]]
    is_chosen, is_inner = _choose(shells, seen, names)
    if not is_chosen.any():
        raise BindweedError(f"{boundary} lies outside the surveyed ground, or nearly. Check that it is this field's.")
    if len(set(titles[is_chosen])) > 1:
        raise BindweedError(
            f"The survey saw polygons of several layers: {some_of(sorted(set(titles[is_chosen])))}. "
            "Save the fields as one layer, and give the others with --exclude."
        )
    fields = area_of(shells[is_chosen])
    if not np.ptp(shapely.get_coordinates(fields), axis=0).max() < _LONGEST_FIELD_M:
        raise BindweedError(f"{boundary} spans more than {_LONGEST_FIELD_M // 1000} km. Give one field's boundary.")
    outline = area_of(shapely.polygons(shapely.get_exterior_ring(polygons(fields))))
    obstacles = _in_metres([layer for layer in layers if layer.are_obstacles], place)
    excluded = [outline.difference(fields), *holes, *shells[is_inner], obstacles]
    for path in exclusions:
        excluded.append(_in_metres(_read_areas(path, place), place))
        if not shapely.dwithin(outline, excluded[-1], _NEAR_M):
            raise BindweedError(f"{path} has no polygon near the field. Check that it is this field's.")
    others = list(dict.fromkeys(names[~is_chosen & ~is_inner].tolist()))
    return Field(place, outline, area_of(excluded).buffer(_MARGIN_M, join_style="mitre"), others)


def _read_areas(path: Path, place: Local) -> list[Features]:
    layers = read_layers(path)
    for layer in layers:
        layer.check_near(place)
        layer.check_areas()
    return layers


def _in_metres(layers: Sequence[Features], place: Local) -> Geometry:
    return place.area_in_metres([shape for layer in layers for shape in layer.shapes])


def _choose(shells: Geometry, seen: Geometry, names: Any) -> tuple[Flags, Flags]:
    """Mark the fields that the survey saw, and the polygons inside a field, as guidance software writes a pond."""
    areas, areas_seen = shapely.area(shells), shapely.area(shapely.intersection(shells, seen))
    is_inner, doubtful = np.zeros(len(shells), bool), []
    for inner, outer in shapely.STRtree(shells).query(shells, "intersects").T:
        size, inside = areas[inner] / areas[outer], shells[inner].intersection(shells[outer]).area / areas[inner]
        if size > 0.98:  # the larger of the two, or a copy
            continue
        if inside > 0.95 and size < 0.5 and areas_seen[inner] < _MOSTLY * seen.area:
            is_inner[inner] = True
        elif inside > 0.95 or (inside > 0.1 and size < 0.25):  # a headland's inner edge, or a pond on the border
            doubtful.append((inner, outer))
    # A flight always takes in a strip of the neighbours.
    shares = areas_seen / np.minimum(areas, seen.area) * ~is_inner
    is_chosen = (shares > _MOSTLY) | (shares >= max(_PARTLY, shares.max()))
    for inner, outer in doubtful:
        if is_chosen[inner] or is_chosen[outer]:
            raise BindweedError(
                f"{names[inner]} has a polygon that overlaps another, and may be field or obstacle. "
                "Merge it into the field, delete it, or move it to a file for --exclude."
            )
    if is_inner.any():
        notes.info(f"Left out as holes, since they lie inside a field: {some_of(list(names[is_inner]))}.")
    return is_chosen, is_inner
