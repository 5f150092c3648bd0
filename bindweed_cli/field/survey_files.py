"""A survey's folder: plants, seen ground, unexplained vegetation, a density raster and a page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import rasterio
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import read_json
from bindweed_cli.field.geometry import WGS84, Geometry, Local, polygons, reproject
from bindweed_cli.field.maps import CROP_COLOURS, UNEXPLAINED_COLOUR, WEED_COLOURS, Extent
from bindweed_cli.field.vectors import write_features
from bindweed_cli.reports import pages

PLANTS, SEEN, UNEXPLAINED = "plants.geojson", "seen.geojson", "unexplained.geojson"
DENSITY, SUMMARY, PICTURES = "density.tif", "survey.json", "pictures.json"
FILES = (PLANTS, SEEN, UNEXPLAINED, DENSITY, SUMMARY, PICTURES, pages.REPORT)
VERSION = 3  # 2 added unexplained vegetation and the pictures; 3 the weeds' names, the doubts and the samples' places
_MOST_CELLS = 50_000_000


@dataclass
class Summary:
    """What survey.json holds."""

    bindweed_survey: int
    names: list[str]
    threshold: float
    position_error_m: float
    seen_m2: float
    counts: dict[str, int]
    vegetation_m2: float | None = None
    unexplained_m2: float | None = None
    weeds: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def count_rows(self) -> list[tuple[str, int, float]]:
        return [(name, count, count / self.seen_m2) for name, count in self.counts.items()]

    @property
    def is_checked(self) -> bool:
        """Format 1 did not look for missed plants. Format 2 took some pictures that show nothing for bare soil."""
        return self.bindweed_survey >= 3 or bool(self.vegetation_m2)

    @property
    def verdict(self) -> str:
        if not self.is_checked:
            return "This older survey was made without a check for vegetation, so all of it is treated. Survey again."
        if not self.vegetation_m2:
            return "Nothing there is clearly green, so the model could not be checked against it."
        return f"{(self.unexplained_m2 or 0) / self.vegetation_m2:.1%} of the clear vegetation is unexplained."


@dataclass(frozen=True)
class Survey:
    """What was found, in metres around `place`."""

    summary: Summary
    place: Local
    plants: Any  # see results.Plants
    seen: Geometry
    unexplained: Geometry  # patches

    def plants_of(self, names: Sequence[str]) -> Any:
        return self.plants[np.isin(self.summary.names, names)[self.plants["class"]]]


class Sample(NamedTuple):
    caption: str
    jpeg: bytes
    centre: tuple[float, float] | None = None  # in WGS 84


@dataclass
class Gallery:
    """What the pages show. It is stored, since `prescribe` may run far from the mosaic."""

    imagery: bytes  # a JPEG
    corners: list[tuple[float, float]]  # its corners in WGS 84, clockwise from the top left
    plants: dict[str, list[Sample]] = field(default_factory=dict)  # by class
    unexplained: list[Sample] = field(default_factory=list)
    clean: list[Sample] = field(default_factory=list)


def read_summary(folder: Path) -> Summary:
    if not (folder / SUMMARY).is_file():
        raise BindweedError(f"{folder} is not a finished survey: it has no {SUMMARY}. Run `bindweed survey` first.")
    summary = read_json(folder / SUMMARY, Summary, "a survey's record")
    if summary.bindweed_survey > VERSION:
        raise BindweedError(
            f"{folder} has survey format {summary.bindweed_survey}, from a newer bindweed. Upgrade bindweed."
        )
    return summary


def read_gallery(folder: Path) -> Gallery | None:
    return read_json(folder / PICTURES, Gallery, "a survey's pictures") if (folder / PICTURES).is_file() else None


def write_survey(folder: Path, survey: Survey, gallery: Gallery, extent: Extent, cell_m: float) -> None:
    plants, place = survey.plants, survey.place
    columns = {
        "class": np.array(survey.summary.names, object)[plants["class"]],
        "score": plants["score"].round(4),
        "radius_m": plants["radius"].round(4),
    }
    points = shapely.points(reproject(plants["point"], place.crs, WGS84).round(10))
    write_features(folder / PLANTS, points, "Point", columns)
    write_features(folder / SEEN, polygons(place.degrees(survey.seen)), "Polygon", {})
    patches = shapely.transform(place.degrees(survey.unexplained), lambda corners: corners.round(10))
    write_features(folder / UNEXPLAINED, patches, "Polygon", {})
    _write_density(folder / DENSITY, survey, cell_m)
    (folder / PICTURES).write_bytes(msgspec.json.encode(gallery))
    (folder / pages.REPORT).write_bytes(_page(survey, gallery, extent))
    (folder / SUMMARY).write_text(json.dumps(vars(survey.summary), indent=1))


def _write_density(path: Path, survey: Survey, cell_m: float) -> None:
    """Write weeds per square metre of each cell. A cell with none is NaN unless it is known to be clean."""
    west, south, east, north = survey.seen.bounds
    shape = math.ceil((north - south) / cell_m), math.ceil((east - west) / cell_m)
    if math.prod(shape) > _MOST_CELLS:
        raise BindweedError(
            f"The density raster would have more than {_MOST_CELLS:,} cells. "
            "Raise --cell, or survey one field at a time."
        )
    transform = Affine(cell_m, 0, west, 0, -cell_m, north)
    density = np.full(shape, np.nan, np.float32)
    for areas, value in (([survey.seen], 0), (survey.unexplained, np.nan)):
        rasterio.features.rasterize(areas, out=density, transform=transform, all_touched=True, default_value=value)
    places = (survey.plants_of(survey.summary.weeds)["point"] - (west, north)) / (cell_m, -cell_m)
    infested = tuple(places[:, ::-1].clip(0, np.subtract(shape, 1)).astype(int).T)
    density[infested] = 0
    np.add.at(density, infested, 1 / cell_m**2)
    form = {"crs": survey.place.crs, "transform": transform, "nodata": math.nan, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", *shape[::-1], count=1, dtype="float32", **form) as file:
        file.write(density, 1)
        file.descriptions = ("weeds per square metre",)


def _page(survey: Survey, gallery: Gallery, extent: Extent) -> bytes:
    summary, layers = survey.summary, []
    for is_weed, colours in ((False, CROP_COLOURS), (True, WEED_COLOURS)):
        present = [name for name, count in summary.counts.items() if count and (name in summary.weeds) == is_weed]
        for turn, colour in enumerate(colours[: len(present)]):  # classes share colours when there are many
            sharing = present[turn :: len(colours)]
            plants = survey.plants_of(sharing)
            layers.append(extent.plants(some_of(sharing), colour, plants["point"], plants["radius"]))
    if len(survey.unexplained):
        layers.append(extent.areas("unexplained vegetation", UNEXPLAINED_COLOUR, survey.unexplained, 70))
    return pages.render(
        "survey.html", survey=survey, weeds=summary.weeds, extent=extent, layers=layers, gallery=gallery
    )
