"""Where to spray, from a survey and a field's limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.field.boundaries import Field, read_field
from bindweed_cli.field.geometry import Geometry, area_of, polygons
from bindweed_cli.field.survey_files import PLANTS, SEEN, UNEXPLAINED, Facts
from bindweed_cli.field.vectors import Features, read_layers

_CORNERS = 4  # per quarter circle
_AROUND = 1 / math.cos(math.pi / 4 / _CORNERS)  # makes that polygon hold its circle
_SLIVER_M = 0.002
_LEAST_RADIUS_M = 0.01


@dataclass(frozen=True)
class Marks:
    """A survey's plants, as its file now has them. A GIS user may have added any kind of geometry."""

    shapes: Geometry
    radii: Floats

    @property
    def points(self) -> Floats:
        return shapely.get_coordinates(shapely.point_on_surface(self.shapes))


@dataclass(frozen=True)
class Zones:
    """Areas in metres around the field's place."""

    field: Field
    weeds: Marks
    others: Marks
    unseen: Geometry
    unexplained: Geometry
    reach: Geometry  # all that needs spraying and is not excluded, beyond the field's edge too
    treated: Geometry
    buffer_m: float


def plan_zones(
    survey: Path, facts: Facts, boundary: Path, exclusions: Sequence[Path], classes: Sequence[str], buffer_m: float
) -> Zones:
    """Buffer the weeds and all ground that is not known to be clean, then clip to the field less its exclusions."""
    seen = area_of(_read(survey / SEEN).shapes)
    field = read_field(boundary, exclusions, seen)
    place, allowed = field.place, field.allowed
    if not allowed.area:
        raise BindweedError("The exclusions cover the whole field.")
    weeds, others = _marks(_read(survey / PLANTS), field, classes, facts.names)
    unseen = allowed.difference(place.area_in_metres(seen).buffer(_SLIVER_M, join_style="mitre"))
    patches = _read(survey / UNEXPLAINED).shapes if facts.unexplained_m2 is not None else []
    unexplained = polygons(place.metres(polygons(patches)))
    shapely.prepare(allowed)
    unexplained = unexplained[shapely.dwithin(allowed, unexplained, buffer_m)]
    doubtful = np.append(polygons(unseen), unexplained)
    around = shapely.buffer(
        np.append(weeds.shapes, doubtful),
        (np.append(weeds.radii, np.full(len(doubtful), _SLIVER_M)) + buffer_m) * _AROUND,
        quad_segs=_CORNERS,
    )
    reach = shapely.union_all(around).difference(field.excluded)
    return Zones(field, weeds, others, unseen, unexplained, reach, reach.intersection(field.outline), buffer_m)


def _read(path: Path) -> Features:
    """Read one of a survey's GeoJSON files, which have one layer at most."""
    return next(iter(read_layers(path)), Features(str(path), np.empty(0, object), {"class": ()}))


def _marks(plants: Features, field: Field, classes: Sequence[str], known: Sequence[str]) -> tuple[Marks, Marks]:
    """Return the plants to spray, and the others."""
    if plants.column("class") is None:
        raise BindweedError(f"{plants.title} has no `class` attribute.")
    plants.check_near(field.place)
    written = [str(name or "").strip().casefold() for name in plants.column("class")]
    plants.refuse(np.array(written, str) == "", "has no class, so it may be a weed. Give it one, or delete it.")
    wanted, of_model = {name.casefold() for name in classes}, {name.casefold() for name in known}
    present = of_model | set(written)
    if not wanted <= present:
        raise BindweedError(
            f"The survey has no class {some_of(sorted(wanted - present))}. It has {some_of(sorted(present), 8)}."
        )
    strange = [name for name in written if name not in of_model and name not in wanted]
    if strange:
        notes.warning(
            f"Not sprayed: {plural(len(strange), 'plant')} of the added class {some_of(sorted(set(strange)))}. "
            "--spray names more."
        )
    try:
        radii = np.asarray(plants.columns.get("radius_m", np.zeros(len(written))), np.float64)
    except ValueError:
        raise BindweedError(f"{plants.title}: radius_m must be a number.") from None
    radii = np.nan_to_num(radii).clip(_LEAST_RADIUS_M)
    shapes = field.place.metres(plants.shapes)
    for index in np.flatnonzero(~shapely.is_valid(shapes)):
        shapes[index] = shapely.GeometryCollection([shapely.make_valid(shapes[index]), area_of(shapes[index])])
    chosen = np.array([name in wanted for name in written], bool)
    return Marks(shapes[chosen], radii[chosen]), Marks(shapes[~chosen], radii[~chosen])
