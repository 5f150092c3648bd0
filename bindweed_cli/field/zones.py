"""Where to spray, from a survey and a field's limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.field.ground import Geometry, Local, polygons
from bindweed_cli.field.survey_files import PLANTS, SEEN, read_facts
from bindweed_cli.field.vectors import read_area, read_features

_CORNERS = 4  # per quarter circle
_AROUND = 1 / math.cos(math.pi / 4 / _CORNERS)  # makes that polygon hold its circle
_SLIVER_M = 0.002
_LONGEST_FIELD_M = 20_000


@dataclass(frozen=True)
class Zones:
    """Areas in metres around `place`."""

    place: Local
    field: Geometry
    excluded: Geometry
    unseen: Geometry
    treated: Geometry
    buffer_m: float
    weeds: int

    @property
    def allowed(self) -> Geometry:
        return self.field.difference(self.excluded)


def plan_zones(
    survey: Path, boundary: Path, exclusions: Sequence[Path], classes: Sequence[str], buffer_m: float | None
) -> Zones:
    """Buffer the weeds and the ground that was not seen, then clip to the field less its exclusions."""
    facts = read_facts(survey)
    buffer_m = facts.position_error_m if buffer_m is None else buffer_m
    if (outline := read_area(boundary)).is_empty:
        raise BindweedError(f"{boundary} holds no polygon.")
    place = Local(outline.centroid.x, outline.centroid.y)

    def in_metres(shape: Geometry) -> Geometry:
        return shapely.union_all(polygons(place.metres(shape)))

    field, seen = in_metres(outline), in_metres(read_area(survey / SEEN))
    if not np.ptp(shapely.get_coordinates(field), axis=0).max() < _LONGEST_FIELD_M:
        raise BindweedError(f"{boundary} spans more than {_LONGEST_FIELD_M // 1000} km. Give one field's boundary.")
    if not field.intersects(seen):
        raise BindweedError(
            f"{boundary} lies outside the surveyed ground. Check that it is this field's, with longitude first."
        )
    excluded = []
    for path in exclusions:
        excluded.append(in_metres(read_area(path)))
        if not shapely.dwithin(field, excluded[-1], 1000):
            raise BindweedError(
                f"{path} has no polygon near the field. Check that it is this field's, with longitude first."
            )
    weeds, radii = _weeds(survey / PLANTS, classes, facts.names)
    unseen = field.difference(seen.buffer(_SLIVER_M, join_style="mitre"))
    around = shapely.buffer(
        np.append(shapely.make_valid(place.metres(weeds)), unseen),
        (np.append(radii, 0) + buffer_m) * _AROUND,
        quad_segs=_CORNERS,
    )
    spared = shapely.union_all(excluded)
    treated = shapely.union_all(around).intersection(field).difference(spared)
    return Zones(
        place, field, spared, unseen.difference(spared), shapely.multipolygons(polygons(treated)), buffer_m, len(weeds)
    )


def _weeds(path: Path, classes: Sequence[str], known: Sequence[str]) -> tuple[Geometry, Geometry]:
    """Return the features to spray and their radii. A GIS user may have added any kind of geometry."""
    shapes, columns = read_features(path)
    if len(shapes) and "class" not in columns:
        raise BindweedError(f"{path} has no `class` attribute.")
    written = [str(name or "").strip().casefold() for name in columns.get("class", ())]
    if "" in written:
        raise BindweedError(
            f"{path}: feature {written.index('') + 1} has no class, so it may be a weed. Give it one, or delete it."
        )
    wanted, of_model = {name.casefold() for name in classes}, {name.casefold() for name in known}
    if absent := sorted(wanted - of_model - set(written)):
        raise BindweedError(
            f"The survey has no class {some_of(absent)}. It has {some_of(sorted(of_model | set(written)), 8)}."
        )
    if strange := [name for name in written if name not in of_model | wanted]:
        notes.warning(
            f"Not sprayed: {plural(len(strange), 'plant')} of the added class {some_of(sorted(set(strange)))}. "
            "--spray names more."
        )
    chosen = np.array([name in wanted for name in written], bool) & ~shapely.is_missing(shapes)
    try:
        radii = np.nan_to_num(np.asarray(columns.get("radius_m", np.zeros(len(shapes))), np.float64)).clip(0.01)
    except ValueError:
        raise BindweedError(f"{path}: radius_m must be a number.") from None
    return shapes[chosen], radii[chosen]
