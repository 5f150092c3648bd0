"""ISO 11783-10 task data: a grid of rates for a sprayer's terminal."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli import __version__
from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.boundaries import Field
from bindweed_cli.field.geometry import WGS84, Geometry, polygons, reproject
from bindweed_cli.field.zones import Zones

TASK_FILE, GRID_FILE = "TASKDATA/TASKDATA.XML", "TASKDATA/GRD00001.bin"
_UNITS_PER_L_PER_HA = 10_000  # mm³/m², the unit of data dictionary entry 1
_MOST_CELLS = 100_000_000
_USUAL_CELL_M, _FINEST_CELL_M, _MOST_REFINED_CELLS = 0.5, 0.03, 2_000_000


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
        if not parts:
            return np.zeros(shape, bool)
        return rasterio.features.rasterize(parts, shape, transform=transform, all_touched=touching, dtype="uint8") > 0

    marked = cells(zones.treated, touching=True) & cells(zones.field.outline, touching=False)
    weeds = reproject(zones.weeds_in(zones.field.allowed), place.crs, WGS84)
    infested = tuple(((weeds - (west, south)) / (cell_east, cell_north)).astype(int).T[::-1])
    marked[infested] = True
    # GDAL passes over a cell that an edge enters by less than a hundredth of its side.
    marked &= ~cells(zones.field.excluded.buffer(cell_m / 50), touching=True)
    return Grid(west, south, cell_east, cell_north, cell_m, marked, int(np.count_nonzero(~marked[infested])))


def write_task(folder: Path, grid: Grid, field: Field, rate: float, lost_rate: float) -> None:
    """Write the task. Outside the field, and by default, the rate is zero."""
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
