"""A survey's folder: plants, seen ground, a density raster and a report."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_json
from bindweed_cli.core.names import Names
from bindweed_cli.field.ground import WGS84, Geometry, polygons, reproject
from bindweed_cli.field.maps import draw_map
from bindweed_cli.field.surveying import Job, Survey
from bindweed_cli.field.vectors import write_features
from bindweed_cli.imaging.images import encode_jpeg
from bindweed_cli.reports import pages

PLANTS, SEEN, DENSITY, FACTS = "plants.geojson", "seen.geojson", "density.tif", "survey.json"
FILES = (PLANTS, SEEN, DENSITY, FACTS, pages.REPORT)
VERSION = 1
_MOST_CELLS = 50_000_000
_SAMPLES, _SAMPLE_SIDE, _SAMPLE_TRIES = 9, 320, 300
_CROP_COLOURS, _WEED_COLOURS = ("#2b8cbe", "#41ab5d", "#807dba"), ("#e34a1c", "#c51b8a", "#8c510a")


@dataclass
class Facts:
    bindweed_survey: int
    names: list[str]
    threshold: float
    position_error_m: float
    seen_m2: float
    counts: dict[str, int]


def read_facts(folder: Path) -> Facts:
    if not (folder / FACTS).is_file():
        raise BindweedError(f"{folder} is not a finished survey: it has no {FACTS}. Run `bindweed survey` first.")
    facts = read_json(folder / FACTS, Facts, "a survey's record")
    if facts.bindweed_survey > VERSION:
        raise BindweedError(
            f"{folder} has survey format {facts.bindweed_survey}, from a newer bindweed. Upgrade bindweed."
        )
    return facts


def write_survey(
    folder: Path,
    survey: Survey,
    jobs: Sequence[Job],
    names: Names,
    weeds: Sequence[int],
    threshold: float,
    cell_m: float,
) -> Facts:
    counts = dict(zip(names, np.bincount(survey.classes, minlength=len(names)).tolist(), strict=True))
    error = max(job.sheet.position_error_m for job in jobs)
    facts = Facts(VERSION, list(names), threshold, error, round(survey.seen.area, 3), counts)
    columns = {
        "class": np.array(names, object)[survey.classes],
        "score": survey.scores.round(4),
        "radius_m": survey.radii.round(4),
    }
    write_features(
        folder / PLANTS, shapely.points(reproject(survey.points, survey.place.crs, WGS84).round(10)), "Point", columns
    )
    write_features(folder / SEEN, polygons(survey.place.degrees(survey.seen)), "Polygon", {})
    _write_density(folder / DENSITY, survey, weeds, cell_m)
    (folder / pages.REPORT).write_bytes(_report(survey, jobs, facts, weeds))
    (folder / FACTS).write_text(json.dumps(vars(facts), indent=1))
    return facts


def _write_density(path: Path, survey: Survey, weeds: Sequence[int], cell_m: float) -> None:
    """Write weeds per square metre of each cell, with NaN where nothing was seen."""
    west, south, east, north = survey.seen.bounds
    shape = math.ceil((north - south) / cell_m), math.ceil((east - west) / cell_m)
    if math.prod(shape) > _MOST_CELLS:
        raise BindweedError(
            f"The density raster would have more than {_MOST_CELLS:,} cells. "
            "Raise --cell, or survey one field at a time."
        )
    transform = Affine(cell_m, 0, west, 0, -cell_m, north)
    is_seen = rasterio.features.rasterize([survey.seen], shape, transform=transform, all_touched=True, dtype="uint8")
    density = np.where(is_seen, np.float32(0), np.float32("nan"))
    x, y = survey.points[np.isin(survey.classes, weeds)].T
    cells = (
        ((north - y) / cell_m).clip(0, shape[0] - 1).astype(int),
        ((x - west) / cell_m).clip(0, shape[1] - 1).astype(int),
    )
    density[cells] = 0
    np.add.at(density, cells, 1 / cell_m**2)
    with rasterio.open(
        path,
        "w",
        "GTiff",
        *shape[::-1],
        1,
        survey.place.crs.to_wkt(),
        transform,
        "float32",
        math.nan,
        compress="deflate",
    ) as file:
        file.write(density, 1)
        file.descriptions = ("weeds per square metre",)


def _report(survey: Survey, jobs: Sequence[Job], facts: Facts, weeds: Sequence[int]) -> bytes:
    points = {
        name: (
            survey.points[survey.classes == index],
            (_WEED_COLOURS if index in weeds else _CROP_COLOURS)[(weeds.index(index) if index in weeds else index) % 3],
        )
        for index, name in enumerate(facts.names)
        if facts.counts[name]
    }
    place = survey.place
    counts = [(name, f"{count:,}", count / survey.seen.area) for name, count in facts.counts.items()]
    chart = draw_map({"ground that was seen": (survey.seen, "#e6dcc8")}, points)
    names, clean = [facts.names[one] for one in weeds], _clean_samples(survey, jobs, weeds)
    return pages.render("survey.html", facts=facts, place=place, counts=counts, map=chart, weeds=names, clean=clean)


def _clean_samples(survey: Survey, jobs: Sequence[Job], weeds: Sequence[int]) -> list[tuple[str, bytes]]:
    is_weed = np.isin(survey.classes, weeds)
    found, rng, samples = shapely.STRtree(shapely.points(survey.points[is_weed])), np.random.default_rng(0), []
    shown: list[Geometry] = []
    for index in np.resize(rng.permutation(len(jobs)), max(len(jobs), _SAMPLE_TRIES)).tolist():
        sheet, window, size = jobs[index]
        extent = np.subtract(window[2:], window[:2])
        sides = np.maximum(1, np.minimum(extent, _SAMPLE_SIDE * extent // size))
        start = window[:2] + rng.integers(extent - sides, endpoint=True)
        patch = shapely.polygons(
            sheet.locate(start + sides * np.array([(0, 0), (1, 0), (1, 1), (0, 1)]), survey.place.crs)
        )
        is_clean = (
            survey.seen.contains(patch)
            and not len(found.query(patch, "intersects"))
            and not shapely.intersects(shown, patch).any()
        )
        if is_clean and (
            read := sheet.read(tuple(np.append(start, start + sides).tolist()), (_SAMPLE_SIDE, _SAMPLE_SIDE))
        ):
            centre = survey.place.degrees(patch.centroid)
            samples.append((f"{centre.y:.7f}, {centre.x:.7f}", encode_jpeg(read[0], 80)))
            shown.append(patch)
            if len(samples) == _SAMPLES:
                break
    return samples
