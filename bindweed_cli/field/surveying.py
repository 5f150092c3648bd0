"""The survey: every plant on georeferenced pictures, the ground that was seen, and what the model cannot explain."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.field.boundaries import read_field
from bindweed_cli.field.drone_photos import DronePhoto, open_photo
from bindweed_cli.field.geometry import WGS84, Geometry, Local, area_of, reproject
from bindweed_cli.field.maps import Extent, decode
from bindweed_cli.field.mosaics import Bands, open_mosaic
from bindweed_cli.field.repeats import without_repeats
from bindweed_cli.field.results import FOLDER, ImageResult, TileResult, TileSurveyor, join_tiles
from bindweed_cli.field.samples import add_samples
from bindweed_cli.field.survey_files import FILES, VERSION, Gallery, Summary, Survey, write_survey
from bindweed_cli.field.tiles import Tile, Tiles, with_ground_scale
from bindweed_cli.imaging.images import encode_jpeg

STREAMS = 2  # each holds about 300 MB; further cores work inside them
_MOST_UNEXPLAINED = 0.5  # of the clear vegetation
_BARE = 2e-5  # of the ground: so little unexplained vegetation says nothing about the model

Progress = Callable[[Iterator[TileResult], int], Iterator[TileResult]]


@dataclass(frozen=True)
class SurveySettings:
    threshold: float | None = None  # the model's own
    weeds: Sequence[str] = ()  # all but the crop
    mm_per_pixel: float | None = None  # of the model's training photos
    bands: Bands | None = None
    height_m: float | None = None
    heading: float | None = None
    boundary: Path | None = None
    cell_m: float = 1.0  # of the density raster
    cluster: str | None = None
    photo_side: int | None = None  # the longer side of the model's training photos


def survey(
    sources: Sequence[str],
    out: Path,
    detector: Detector,
    settings: SurveySettings,
    progress: Progress = lambda results, count: results,
) -> Summary:
    """Survey GeoTIFFs or geotagged photos into a folder. A killed run carries on when it is called again."""
    record = with_ground_scale(detector.record, settings.mm_per_pixel, settings.photo_side)
    threshold = record.threshold if settings.threshold is None else settings.threshold
    weeds = [record.names[number] for number in record.require_weeds(settings.weeds)]
    images = [
        open_mosaic(path, settings.bands) or open_photo(path, settings.height_m, settings.heading)
        for path in list_sources(sources, out)
    ]
    place = images[0].place
    area = _within(settings.boundary, area_of([image.footprint(place) for image in images]), place)
    extent = Extent.around(area)
    plans = [Tiles.over(image, record) for image in images]
    tiles = [tile for plan in plans for tile in plan]

    versions = [(image, os.path.getsize(image.path), os.path.getmtime(image.path)) for image in images]
    folder = OutputFolder(out, "survey", f"{detector.checksum} {threshold} {record.mm_per_pixel} {versions} {area.wkt}")
    folder.claim(FILES)
    surveyor = TileSurveyor(detector, threshold, place, area, extent.pixel_m)
    results = progress(_results(surveyor, tiles, folder, settings.cluster), len(tiles))
    found, canvas = [], extent.blank()
    for number, plan in enumerate(plans):
        own = list(zip(plan, results, strict=False))
        found.append(join_tiles(number, plan, own, place, area))
        for tile, result in own:
            if result.thumbnail:
                extent.paste(canvas, decode(result.thumbnail), tile.image.corners(tile.window, place.crs))
    next(results, None)  # lets a progress bar finish

    whole = _join_images(found, place, list(record.names), weeds, threshold)
    for doubt in whole.summary.doubts:
        notes.warning(doubt)
    gallery = Gallery(encode_jpeg(canvas, 80), reproject(extent.corners, place.crs, WGS84).tolist())
    add_samples(gallery, whole, found)
    with folder.staging() as staging:
        write_survey(staging, whole, gallery, extent, settings.cell_m)
    shutil.rmtree(out / FOLDER)
    return whole.summary


def _within(boundary: Path | None, footprints: Geometry, place: Local) -> Geometry:
    if boundary is None:
        return footprints
    field = read_field(boundary, (), place.area_in_degrees(footprints))
    if field.others:
        notes.info(f"Left out, since the pictures show little or none of it: {some_of(field.others, 10)}.")
    return area_of(footprints.intersection(place.area_in_metres(field.place.area_in_degrees(field.allowed))))


def _results(work: TileSurveyor, tiles: Sequence[Tile], out: OutputFolder, cluster: str | None) -> Iterator[TileResult]:
    """Yield each tile's result. It is kept on disk too, so a killed run does only what is left."""
    names = [f"{FOLDER}/{index}" for index in range(len(tiles))]
    done = set(filter(out.is_current, names))
    if done:
        notes.info(f"Carrying on from {len(done):,} of {len(names):,} tiles that an earlier run finished.")
    fresh = spread(work, (tile for tile, name in zip(tiles, names, strict=True) if name not in done), cluster, STREAMS)
    for name in names:
        if name in done:
            yield TileResult.from_bytes((out.path / name).read_bytes())
        else:
            result = next(fresh)
            out.write(name, result.to_bytes())
            yield result


def _join_images(
    found: Sequence[ImageResult], place: Local, names: list[str], weeds: list[str], threshold: float
) -> Survey:
    """Join the images' results, unless they cannot be trusted."""
    seen = area_of([one.seen for one in found])
    if seen.is_empty:
        why = found[0].why_unusable or "is empty or masked"
        raise BindweedError(f"{found[0].image.path} shows no ground: it {why}.")
    once = seen.area / sum(one.seen.area for one in found)  # overlapping images show the same vegetation
    vegetation = round(once * sum(one.vegetation_m2 for one in found), 6)
    unexplained = round(once * sum(one.unexplained_m2 for one in found), 6)
    if unexplained > max(_MOST_UNEXPLAINED * vegetation, _BARE * seen.area):
        raise BindweedError(
            f"{unexplained / vegetation:.0%} of the clear vegetation is unexplained: the model found no plant there. "
            "If it is verges and trees, give the field with --boundary. "
            "If not, check --mm-per-pixel and --thresh, or train a model on this field."
        )
    plants, error_m = without_repeats(found, place), max(one.image.position_error_m for one in found)
    counts = dict(zip(names, np.bincount(plants["class"], minlength=len(names)).tolist(), strict=True))
    seen_m2, doubts = round(seen.area, 6), list(_doubts(found))
    summary = Summary(VERSION, names, threshold, error_m, seen_m2, counts, vegetation, unexplained, weeds, doubts)
    return Survey(summary, place, plants, seen, np.concatenate([one.patches for one in found]))


def _doubts(found: Sequence[ImageResult]) -> Iterator[str]:
    zeroed = sum(isinstance(one.image, DronePhoto) and not one.image.has_gimbal_angles for one in found)
    if zeroed:
        yield (
            f"The gimbal's angles are all zero in {plural(zeroed, 'photo')}, so the camera is taken to look "
            "straight down, facing --heading or else the way of the aircraft."
        )
    blind = [f"{os.path.basename(one.image.path)} {one.why_unusable}" for one in found if one.why_unusable]
    if blind:
        yield f"Some ground counts as not seen, since all or part of {some_of(blind)}."
