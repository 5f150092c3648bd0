"""The prescription: a survey turned into a Shapefile, ISOXML and a page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import shapely

from bindweed_cli.core.errors import notes, plural, some_of
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.field.geometry import WGS84, polygons, reproject
from bindweed_cli.field.isoxml import Grid, treated_cells, write_task
from bindweed_cli.field.maps import CROP_COLOURS, UNEXPLAINED_COLOUR, WEED_COLOURS, Extent, decode
from bindweed_cli.field.survey_files import Gallery, read_facts, read_pictures
from bindweed_cli.field.vectors import write_features
from bindweed_cli.field.zones import Zones, plan_zones
from bindweed_cli.imaging.images import encode_jpeg
from bindweed_cli.reports import pages

SHAPEFILE = "prescription.shp"
_M2_PER_HA = 10_000
_TITLES = {
    "field_ha": "Field, less exclusions (ha)",
    "unseen_ha": "Not seen, so treated (ha)",
    "unexplained_ha": "Unexplained vegetation, so treated (ha)",
    "weeds": "Weeds in the survey",
    "buffer_m": "Buffer (m)",
    "rate_l_per_ha": "Rate (L/ha)",
    "treated_ha": "Shapefile: area treated (ha)",
    "tank_l": "Shapefile: tank volume (L)",
    "saving": "Shapefile: saving on the whole field",
    "grid_treated_ha": "ISOXML: area treated (ha)",
    "grid_tank_l": "ISOXML: tank volume (L)",
    "grid_saving": "ISOXML: saving on the whole field",
    "grid_weeds_left": "ISOXML: weeds in border cells, untreated",
    "position_lost_l_per_ha": "Rate when the position is lost (L/ha)",
    "out_of_field_l_per_ha": "Rate outside the field (L/ha)",
}


@dataclass(frozen=True)
class PrescriptionSettings:
    boundary: Path
    classes: Sequence[str]  # to spray
    rate: float  # L/ha
    exclusions: Sequence[Path] = ()
    buffer_m: float | None = None  # the survey's position error
    cell_m: float = 0.5
    lost_rate: float | None = None  # the rate, but 0 if any ground is excluded


def prescribe(survey: Path, out: Path, settings: PrescriptionSettings) -> dict[str, float]:
    """Write the spray map for a survey's folder, and return its figures."""
    folder, facts = OutputFolder(out, "prescribe"), read_facts(survey)
    buffer_m = facts.position_error_m if settings.buffer_m is None else settings.buffer_m
    zones = plan_zones(survey, facts, settings.boundary, settings.exclusions, settings.classes, buffer_m)
    if facts.unexplained_m2 is None:
        notes.warning(f"{survey} was made without a check for vegetation that the model missed. Survey again for one.")
    lost_rate = settings.lost_rate
    if lost_rate is None:  # a sprayer that is lost may be over a ditch
        lost_rate = settings.rate if zones.field.excluded.is_empty else 0
    grid = treated_cells(zones, settings.cell_m)
    figures = _figures(zones, grid, settings) | {"position_lost_l_per_ha": lost_rate, "out_of_field_l_per_ha": 0}
    if figures["grid_weeds_left"]:
        notes.warning(
            f"The ISOXML grid leaves {plural(int(figures['grid_weeds_left']), 'weed')} untreated, in cells that touch "
            "excluded ground or lie mostly outside the field. A smaller --cell reaches closer."
        )
    page = _page(zones, read_pictures(survey), figures, settings)
    with folder.drafts() as drafts:
        write_task(drafts, replace(grid, rates=grid.rates * settings.rate), zones.field, lost_rate)
        _write_shapefile(drafts / SHAPEFILE, zones, settings.rate)
        (drafts / pages.REPORT).write_bytes(page)
    return figures


def _write_shapefile(path: Path, zones: Zones, rate: float) -> None:
    """Cover the whole field, since outside every polygon some terminals apply their last or their normal rate."""
    # Both are cut from the outline in degrees, so that they share every corner and leave no slivers.
    outline, reach = map(zones.field.place.area_in_degrees, (zones.field.outline, zones.reach))
    treated, spared = polygons(outline.intersection(reach)), polygons(outline.difference(reach))
    rates = np.repeat([float(rate), 0], [len(treated), len(spared)])
    write_features(path, np.append(treated, spared), "Polygon", {"rate": rates})


def _figures(zones: Zones, grid: Grid, settings: PrescriptionSettings) -> dict[str, float]:
    allowed = zones.field.allowed
    shapely.prepare(allowed)
    figures = {
        "field_ha": allowed.area / _M2_PER_HA,
        "unseen_ha": zones.unseen.area / _M2_PER_HA,
        "unexplained_ha": shapely.area(zones.unexplained).sum() / _M2_PER_HA,
        "weeds": len(zones.weeds.shapes),
        "buffer_m": zones.buffer_m,
        "rate_l_per_ha": settings.rate,
    }
    for prefix, area in (("", zones.treated.area), ("grid_", int(grid.rates.sum()) * settings.cell_m**2)):
        figures |= {
            f"{prefix}treated_ha": area / _M2_PER_HA,
            f"{prefix}tank_l": area / _M2_PER_HA * settings.rate,
            f"{prefix}saving": max(0, 1 - area / allowed.area),
        }
    weeds = zones.weeds.points
    weeds = reproject(weeds[shapely.contains_xy(allowed, weeds)], zones.field.place.crs, WGS84)
    return figures | {"grid_weeds_left": int(np.count_nonzero(grid.rates_at(weeds) == 0))}


def figure_rows(figures: dict[str, float]) -> list[tuple[str, str]]:
    def text(key: str, value: float) -> str:
        if key.endswith("saving"):
            return f"{math.floor(value * 100 + 1e-6)}%"  # 100% must mean that nothing is treated
        return f"{value:,.0f}" if value >= 1000 else np.format_float_positional(value, 4, fractional=False, trim="-")

    return [(_TITLES[key], text(key, value)) for key, value in figures.items()]


def _page(zones: Zones, pictures: Gallery | None, figures: dict[str, float], settings: PrescriptionSettings) -> bytes:
    field, extent = zones.field, Extent.around(zones.field.outline)
    canvas = extent.blank()
    if pictures:
        imagery = cv2.cvtColor(decode(pictures.imagery), cv2.COLOR_BGR2BGRA)
        extent.paste(canvas, imagery, reproject(np.array(pictures.corners), WGS84, field.place.crs))
    areas = (
        ("treated", "#e0199f", zones.treated, 90),
        ("not seen, so treated", "#5a4a78", zones.unseen, 110),
        ("unexplained vegetation, so treated", UNEXPLAINED_COLOUR, zones.unexplained, 70),
        ("excluded", "#1f5fe0", field.excluded.intersection(field.outline), 120),
        ("boundary", "#1c2420", field.outline, 0),
    )
    plants = (
        ("other plants", CROP_COLOURS[0], zones.others),
        (some_of(settings.classes), WEED_COLOURS[0], zones.weeds),
    )
    layers = [extent.areas(*area) for area in areas if shapely.area(area[2]).sum()]
    layers += [extent.plants(label, colour, one.points, one.radii) for label, colour, one in plants if len(one.radii)]
    sprayed = {name.casefold() for name in settings.classes}
    return pages.render(
        "prescription.html",
        figures=figure_rows(figures),
        cell_m=settings.cell_m,
        extent=extent,
        imagery=encode_jpeg(canvas, 80),
        layers=layers,
        pictures=pictures,
        weeds=[name for name in pictures.plants if name.casefold() in sprayed] if pictures else [],
    )
