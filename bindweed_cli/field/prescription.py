"""A prescription's folder: a Shapefile, ISOXML and a report."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.ground import polygons
from bindweed_cli.field.isoxml import treated_cells, write_task
from bindweed_cli.field.maps import draw_map
from bindweed_cli.field.vectors import write_features
from bindweed_cli.field.zones import Zones
from bindweed_cli.reports import pages

SHAPEFILE = "prescription.shp"
_M2_PER_HA = 10_000
_TITLES = {
    "field_ha": "Field, less exclusions (ha)",
    "unseen_ha": "Not seen, so treated (ha)",
    "weeds": "Weeds in the survey",
    "buffer_m": "Buffer (m)",
    "rate_l_per_ha": "Rate (L/ha)",
    "treated_ha": "Shapefile: area treated (ha)",
    "tank_l": "Shapefile: tank volume (L)",
    "saving": "Shapefile: saving on the whole field",
    "grid_treated_ha": "ISOXML: area treated (ha)",
    "grid_tank_l": "ISOXML: tank volume (L)",
    "grid_saving": "ISOXML: saving on the whole field",
    "position_lost_l_per_ha": "Rate when the position is lost (L/ha)",
    "out_of_field_l_per_ha": "Rate outside the field (L/ha)",
}


def write_prescription(folder: Path, zones: Zones, rate: float, lost_rate: float, cell_m: float) -> dict[str, float]:
    """Write the files, and return the figures."""
    if not (field_ha := zones.allowed.area / _M2_PER_HA):
        raise BindweedError("The exclusions cover the whole field.")
    grid = treated_cells(zones, cell_m)
    write_task(folder, replace(grid, rates=grid.rates * rate), zones, lost_rate)
    parts = polygons(zones.place.degrees(zones.treated))
    write_features(folder / SHAPEFILE, parts, "Polygon", {"rate": np.full(len(parts), rate)})

    figures = {
        "field_ha": field_ha,
        "unseen_ha": zones.unseen.area / _M2_PER_HA,
        "weeds": zones.weeds,
        "buffer_m": zones.buffer_m,
        "rate_l_per_ha": rate,
    }
    for prefix, area in (("", zones.treated.area), ("grid_", int(grid.rates.sum()) * cell_m**2)):
        hectares = area / _M2_PER_HA
        figures |= {
            f"{prefix}treated_ha": hectares,
            f"{prefix}tank_l": hectares * rate,
            f"{prefix}saving": max(0, 1 - hectares / field_ha),
        }
    figures |= {"position_lost_l_per_ha": lost_rate, "out_of_field_l_per_ha": 0}
    areas = {
        "not treated": (zones.field, "#e6dcc8"),
        "treated": (zones.treated, "#e34a1c"),
        "not seen, so treated": (zones.unseen, "#f5a582"),
        "excluded": (zones.excluded.intersection(zones.field), "#2b8cbe"),
    }
    page = pages.render("prescription.html", figures=figure_rows(figures), cell_m=cell_m, map=draw_map(areas, {}))
    (folder / pages.REPORT).write_bytes(page)
    return figures


def figure_rows(figures: dict[str, float]) -> list[tuple[str, str]]:
    return [
        (
            _TITLES[key],
            f"{value:.0%}" if key.endswith("saving") else f"{value:,.6g}" if value >= 100 else f"{value:.3g}",
        )
        for key, value in figures.items()
    ]
