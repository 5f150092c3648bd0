"""The prescription: a survey turned into a Shapefile, ISOXML and a page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import cv2
import numpy as np
import shapely

from bindweed_cli import __version__
from bindweed_cli.core.errors import notes, plural, some_of
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.field.boundaries import Field
from bindweed_cli.field.geometry import WGS84, Geometry, polygons, reproject
from bindweed_cli.field.maps import CROP_COLOURS, UNEXPLAINED_COLOUR, WEED_COLOURS, Extent, decode
from bindweed_cli.field.survey_files import Gallery, Sample, Summary, read_gallery, read_summary
from bindweed_cli.field.vectors import write_features
from bindweed_cli.field.zones import Grid, Zones, plan_grid, plan_zones
from bindweed_cli.imaging.images import encode_jpeg
from bindweed_cli.reports import pages

SHAPEFILE = "prescription.shp"
TASK_FILE, GRID_FILE = "TASKDATA/TASKDATA.XML", "TASKDATA/GRD00001.bin"
_UNITS_PER_L_PER_HA = 10_000  # mm³/m², the unit of data dictionary entry 1
_M2_PER_HA = 10_000
_TITLES = {
    "field_ha": "Field, less exclusions",
    "unseen_ha": "Not seen, so treated",
    "unexplained_ha": "Unexplained vegetation, so treated",
    "weeds": "Weeds in the survey",
    "weeds_excluded": "Weeds on excluded ground, not treated",
    "weeds_outside": "Weeds outside the field, not treated",
    "buffer_m": "Buffer",
    "rate_l_per_ha": "Rate",
    "treated_ha": "Shapefile: area treated",
    "tank_l": "Shapefile: tank volume",
    "saving": "Shapefile: saving on the whole field",
    "grid_cell_m": "ISOXML: cell",
    "grid_treated_ha": "ISOXML: area treated",
    "grid_tank_l": "ISOXML: tank volume",
    "grid_saving": "ISOXML: saving on the whole field",
    "grid_weeds_left": "ISOXML: weeds in cells that touch excluded ground",
    "position_lost_l_per_ha": "Rate when the position is lost",
    "out_of_field_l_per_ha": "Rate outside the field",
}
_UNITS = {"_l_per_ha": "L/ha", "_ha": "ha", "_l": "L", "_m": "m"}  # by the end of a figure's key
_SMALLER_UNITS = {"ha": ("m2", _M2_PER_HA), "L": ("mL", 1000)}


@dataclass(frozen=True)
class PrescriptionSettings:
    boundary: Path
    classes: Sequence[str]  # to spray
    rate: float  # L/ha
    exclusions: Sequence[Path] = ()
    buffer_m: float | None = None  # the survey's position error
    cell_m: float | None = None  # 0.5, or less where that reaches weeds beside excluded ground
    lost_rate: float | None = None  # the rate, but 0 if any ground is excluded


def prescribe(survey: Path, out: Path, settings: PrescriptionSettings) -> dict[str, float]:
    """Write the spray map for a survey's folder, and return its figures. Its doubts go to the log and the page."""
    folder, summary = OutputFolder(out, "prescribe"), read_summary(survey)
    buffer_m = summary.position_error_m if settings.buffer_m is None else settings.buffer_m
    zones = plan_zones(survey, summary, settings.boundary, settings.exclusions, settings.classes, buffer_m)
    lost_rate = settings.lost_rate
    if lost_rate is None:  # a sprayer that is lost may be over a ditch
        lost_rate = settings.rate if zones.field.excluded.is_empty else 0
    grid = plan_grid(zones, settings.cell_m)
    figures = _figures(zones, grid, settings.rate) | {"buffer_m": buffer_m, "position_lost_l_per_ha": lost_rate}
    doubts = [summary.verdict, *summary.doubts, *_doubts(zones, grid, summary)]
    for doubt in doubts:
        notes.warning(doubt)
    page = _page(zones, grid, read_gallery(survey), figures, doubts)
    with folder.staging() as staging:
        write_task(staging, grid, zones.field, settings.rate, lost_rate)
        _write_shapefile(staging / SHAPEFILE, zones, settings.rate)
        (staging / pages.REPORT).write_bytes(page)
    return figures


def _doubts(zones: Zones, grid: Grid, summary: Summary) -> Iterator[str]:
    if grid.weeds_left:
        yield f"ISOXML leaves {plural(grid.weeds_left, 'weed')} untreated, in cells that touch excluded ground."
    if zones.field.others:
        yield f"Not treated, since the survey saw little or none of it: {some_of(zones.field.others, 10)}."
    crops = [name for name in summary.names if name not in summary.weeds]
    plants, is_crop = zones.plants, np.isin(zones.plants.classes, crops)
    if summary.weeds and (is_crop & plants.is_sprayed).any():  # an older survey does not name its weeds
        yield f"This map sprays what the survey calls crop: {some_of(crops)}. Check --spray."
    left = plants.classes[~plants.is_sprayed & ~is_crop].tolist()
    if left:
        yield f"Not sprayed: {plural(len(left), 'plant')} of class {some_of(sorted(set(left)))}. Add each with --spray."


def write_task(folder: Path, grid: Grid, field: Field, rate: float, lost_rate: float) -> None:
    """Write ISO 11783-10 task data for a sprayer's terminal. Outside the field, and by default, the rate is zero."""
    values = (grid.is_treated * np.int32(round(rate * _UNITS_PER_L_PER_HA))).astype("<i4")
    maker = {"ManagementSoftwareManufacturer": "bindweed", "ManagementSoftwareVersion": __version__}
    root = Element("ISO11783_TaskData", maker, VersionMajor="3", VersionMinor="3", DataTransferOrigin="1")
    partfield = SubElement(root, "PFD", A="PFD1", C="bindweed field", D=str(round(field.allowed.area)))
    for polygon in polygons(field.place.area_in_degrees(field.allowed)):
        boundary = SubElement(partfield, "PLN", A="1")
        for ring in (polygon.exterior, *polygon.interiors):
            line = SubElement(boundary, "LSG", A="1" if ring == polygon.exterior else "2")
            for longitude, latitude in ring.coords:
                SubElement(line, "PNT", A="2", C=f"{latitude:.9f}", D=f"{longitude:.9f}")
    task = SubElement(root, "TSK", A="TSK1", B="Spot spraying", E="PFD1", G="1", H="0", I="1", J="0")
    for code, own in enumerate((0, lost_rate)):
        SubElement(SubElement(task, "TZN", A=str(code)), "PDV", A="0001", B=str(round(own * _UNITS_PER_L_PER_HA)))
    SubElement(
        task, "GRD", A=f"{grid.south:.9f}", B=f"{grid.west:.9f}",
        C=f"{grid.cell_north:.18f}", D=f"{grid.cell_east:.18f}",
        E=str(values.shape[1]), F=str(values.shape[0]), G=Path(GRID_FILE).stem, H=str(values.nbytes), I="2", J="0",
    )  # fmt: skip
    indent(root)
    (folder / TASK_FILE).parent.mkdir()
    ElementTree(root).write(folder / TASK_FILE, "UTF-8", xml_declaration=True)
    values.tofile(folder / GRID_FILE)


def _write_shapefile(path: Path, zones: Zones, rate: float) -> None:
    """Cover the whole field, since outside every polygon some terminals apply their last or their normal rate."""
    # Both are cut from the outline in degrees, so that they share every corner and leave no slivers.
    outline, reach = map(zones.field.place.area_in_degrees, (zones.field.outline, zones.reach))
    treated, spared = polygons(outline.intersection(reach)), polygons(outline.difference(reach))
    rates = np.repeat([float(rate), 0], [len(treated), len(spared)])
    write_features(path, np.append(treated, spared), "Polygon", {"rate": rates})


def _figures(zones: Zones, grid: Grid, rate: float) -> dict[str, float]:
    field, weeds = zones.field, int(zones.plants.is_sprayed.sum())
    inside = len(zones.weeds_in(field.outline))
    figures = {
        "field_ha": field.allowed.area / _M2_PER_HA,
        "unseen_ha": zones.unseen.area / _M2_PER_HA,
        "unexplained_ha": shapely.area(zones.unexplained).sum() / _M2_PER_HA,
        "weeds": weeds,
        "weeds_excluded": inside - len(zones.weeds_in(field.allowed)),
        "weeds_outside": weeds - inside,
        "rate_l_per_ha": rate,
        "out_of_field_l_per_ha": 0,
        "grid_cell_m": grid.cell_m,
        "grid_weeds_left": grid.weeds_left,
    }
    for prefix, area in (("", zones.treated.area), ("grid_", int(grid.is_treated.sum()) * grid.cell_m**2)):
        figures[f"{prefix}treated_ha"] = area / _M2_PER_HA
        figures[f"{prefix}tank_l"] = area / _M2_PER_HA * rate
        figures[f"{prefix}saving"] = max(0, 1 - area / field.allowed.area)
    return figures


def figure_rows(figures: dict[str, float]) -> list[tuple[str, str]]:
    return [(title, _with_unit(key, figures[key])) for key, title in _TITLES.items()]


def _with_unit(key: str, value: float) -> str:
    if key.endswith("saving"):
        return f"{math.floor(value * 100 + 1e-6)}%"  # 100% must mean that nothing is treated
    unit = next((unit for ending, unit in _UNITS.items() if key.endswith(ending)), "")
    if value < 1 and unit in _SMALLER_UNITS:
        unit, factor = _SMALLER_UNITS[unit]
        value *= factor
    number = f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"
    return f"{number} {unit}".strip()


def _page(zones: Zones, grid: Grid, gallery: Gallery | None, figures: dict[str, float], doubts: list[str]) -> bytes:
    field, plants, extent = zones.field, zones.plants, Extent.around(zones.field.outline)
    canvas, albums, patches = extent.blank(), {}, []
    sprayed = np.unique(plants.classes[plants.is_sprayed]).tolist()

    def still_marked(samples: list[Sample], shapes: Geometry) -> list[Sample]:
        """Leave out what was deleted or renamed in a GIS."""
        located = [one for one in samples if one.centre]
        centres = field.place.metres(shapely.points(np.reshape([one.centre for one in located], (-1, 2))))
        return [located[index] for index in np.unique(shapely.STRtree(shapes).query(centres, "dwithin", 0.001)[0])]

    if gallery:
        imagery = cv2.cvtColor(decode(gallery.imagery), cv2.COLOR_BGR2BGRA)
        extent.paste(canvas, imagery, reproject(np.array(gallery.corners), WGS84, field.place.crs))
        for name, samples in gallery.plants.items():
            albums[name] = still_marked(samples, plants.shapes[plants.classes == name])
        patches = still_marked(gallery.unexplained, shapely.envelope(zones.unexplained))
    areas = (
        ("treated by the Shapefile", "#e0199f", zones.treated, 90),
        ("not seen, so treated", "#5a4a78", zones.unseen, 110),
        ("unexplained vegetation, so treated", UNEXPLAINED_COLOUR, zones.unexplained, 70),
        ("excluded", "#1f5fe0", field.excluded.intersection(field.outline), 120),
        ("boundary", "#1c2420", field.outline, 0),
    )
    corners = reproject(grid.corners, WGS84, field.place.crs)
    layers = [extent.cells("treated by the ISOXML grid", "#ff9d00", grid.is_treated, corners)]
    layers += [extent.areas(*area) for area in areas if shapely.area(area[2]).sum()]
    for label, colours, shown in (
        ("other plants", CROP_COLOURS, ~plants.is_sprayed),
        (some_of(sprayed), WEED_COLOURS, plants.is_sprayed),
    ):
        if shown.any():
            layers.append(extent.plants(label, colours[0], plants.points[shown], plants.radii[shown]))
    return pages.render(
        "prescription.html",
        figures=figure_rows(figures),
        doubts=doubts,
        extent=extent,
        layers=layers,
        gallery=Gallery(encode_jpeg(canvas, 80), [], albums, patches),
        weeds=sprayed,
    )
