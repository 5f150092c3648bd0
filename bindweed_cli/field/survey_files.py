"""A survey's folder: plants, seen ground, unexplained vegetation, a density raster and a page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import rasterio
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import read_json
from bindweed_cli.core.names import Names
from bindweed_cli.field.geometry import WGS84, Geometry, Local, polygons, reproject
from bindweed_cli.field.maps import CROP_COLOURS, UNEXPLAINED_COLOUR, WEED_COLOURS, Extent
from bindweed_cli.field.vectors import write_features
from bindweed_cli.reports import pages

PLANTS, SEEN, UNEXPLAINED = "plants.geojson", "seen.geojson", "unexplained.geojson"
DENSITY, FACTS, PICTURES = "density.tif", "survey.json", "pictures.json"
FILES = (PLANTS, SEEN, UNEXPLAINED, DENSITY, FACTS, PICTURES, pages.REPORT)
VERSION = 2  # adds unexplained vegetation, and the pictures
_MOST_CELLS = 50_000_000

Sample = tuple[str, bytes]
"""A caption and a JPEG."""


@dataclass(frozen=True)
class Survey:
    """What was found, in metres around `place`."""

    place: Local
    plants: Any  # see findings.Plants
    seen: Geometry
    unexplained: Geometry  # patches
    vegetation_m2: float
    unexplained_m2: float
    position_error_m: float


@dataclass
class Facts:
    bindweed_survey: int
    names: list[str]
    threshold: float
    position_error_m: float
    seen_m2: float
    counts: dict[str, int]
    vegetation_m2: float | None = None  # format 1 measured neither
    unexplained_m2: float | None = None

    def count_rows(self) -> list[tuple[str, int, float]]:
        return [(name, count, count / self.seen_m2) for name, count in self.counts.items()]

    def verdict(self) -> str:
        if not self.vegetation_m2:
            return "Nothing there is clearly green, so the model could not be checked against it."
        return f"{(self.unexplained_m2 or 0) / self.vegetation_m2:.1%} of the clear vegetation is unexplained."


@dataclass
class Gallery:
    """What the pages show. It is stored, since `prescribe` may run far from the mosaic."""

    imagery: bytes  # a JPEG
    corners: list[tuple[float, float]]  # its corners in WGS 84, clockwise from the top left
    plants: dict[str, list[Sample]]  # by class
    unexplained: list[Sample]
    clean: list[Sample]


def read_facts(folder: Path) -> Facts:
    if not (folder / FACTS).is_file():
        raise BindweedError(f"{folder} is not a finished survey: it has no {FACTS}. Run `bindweed survey` first.")
    facts = read_json(folder / FACTS, Facts, "a survey's record")
    if facts.bindweed_survey > VERSION:
        raise BindweedError(
            f"{folder} has survey format {facts.bindweed_survey}, from a newer bindweed. Upgrade bindweed."
        )
    return facts


def read_pictures(folder: Path) -> Gallery | None:
    return read_json(folder / PICTURES, Gallery, "a survey's pictures") if (folder / PICTURES).is_file() else None


def write_survey(
    folder: Path,
    survey: Survey,
    pictures: Gallery,
    extent: Extent,
    names: Names,
    weeds: Sequence[int],
    threshold: float,
    cell_m: float,
) -> Facts:
    plants, place = survey.plants, survey.place
    counts = dict(zip(names, np.bincount(plants["class"], minlength=len(names)).tolist(), strict=True))
    seen, vegetation, unexplained = np.round(
        [survey.seen.area, survey.vegetation_m2, survey.unexplained_m2], 6
    ).tolist()
    facts = Facts(VERSION, list(names), threshold, survey.position_error_m, seen, counts, vegetation, unexplained)
    columns = {
        "class": np.array(names, object)[plants["class"]],
        "score": plants["score"].round(4),
        "radius_m": plants["radius"].round(4),
    }
    points = shapely.points(reproject(plants["point"], place.crs, WGS84).round(10))
    write_features(folder / PLANTS, points, "Point", columns)
    write_features(folder / SEEN, polygons(place.degrees(survey.seen)), "Polygon", {})
    patches = shapely.transform(place.degrees(survey.unexplained), lambda corners: corners.round(10))
    write_features(folder / UNEXPLAINED, patches, "Polygon", {})
    _write_density(folder / DENSITY, survey, weeds, cell_m)
    (folder / PICTURES).write_bytes(msgspec.json.encode(pictures))
    (folder / pages.REPORT).write_bytes(_page(survey, pictures, extent, facts, [names[one] for one in weeds]))
    (folder / FACTS).write_text(json.dumps(vars(facts), indent=1))
    return facts


def _write_density(path: Path, survey: Survey, weeds: Sequence[int], cell_m: float) -> None:
    """Write weeds per square metre of each cell. A cell with none is NaN unless it is known to be clean."""
    west, south, east, north = survey.seen.bounds
    shape = math.ceil((north - south) / cell_m), math.ceil((east - west) / cell_m)
    if math.prod(shape) > _MOST_CELLS:
        raise BindweedError(
            f"The density raster would have more than {_MOST_CELLS:,} cells. "
            "Raise --cell, or survey one field at a time."
        )

    def cells(points: Floats) -> tuple[Ints, Ints]:
        columns, rows = (
            ((points - (west, north)) / (cell_m, -cell_m)).clip(0, np.subtract(shape[::-1], 1)).astype(int).T
        )
        return rows, columns

    transform = Affine(cell_m, 0, west, 0, -cell_m, north)
    is_seen = rasterio.features.rasterize([survey.seen], shape, transform=transform, all_touched=True, dtype="uint8")
    density = np.where(is_seen, np.float32(0), np.float32("nan"))
    if len(survey.unexplained):
        rasterio.features.rasterize(
            survey.unexplained, out=density, transform=transform, all_touched=True, default_value=np.nan
        )
    infested = cells(survey.plants["point"][np.isin(survey.plants["class"], weeds)])
    density[infested] = 0
    np.add.at(density, infested, 1 / cell_m**2)
    form = {"crs": survey.place.crs, "transform": transform, "nodata": math.nan, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", *shape[::-1], count=1, dtype="float32", **form) as file:
        file.write(density, 1)
        file.descriptions = ("weeds per square metre",)


def _page(survey: Survey, pictures: Gallery, extent: Extent, facts: Facts, weeds: Sequence[str]) -> bytes:
    layers = []
    crops = [name for name in facts.names if name not in weeds]
    for names, colours in ((crops, CROP_COLOURS), (weeds, WEED_COLOURS)):
        present = [name for name in names if facts.counts[name]]
        for turn, colour in enumerate(colours[: len(present)]):  # classes share colours when there are many
            sharing = present[turn :: len(colours)]
            plants = survey.plants[np.isin(survey.plants["class"], [facts.names.index(name) for name in sharing])]
            layers.append(extent.plants(some_of(sharing), colour, plants["point"], plants["radius"]))
    if len(survey.unexplained):
        layers.append(extent.areas("unexplained vegetation", UNEXPLAINED_COLOUR, survey.unexplained, 70))
    return pages.render(
        "survey.html",
        facts=facts,
        place=survey.place,
        extent=extent,
        imagery=pictures.imagery,
        layers=layers,
        pictures=pictures,
        weeds=weeds,
    )
