"""The survey: every plant on georeferenced pictures, the ground that was seen, and what the model cannot explain."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats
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
from bindweed_cli.field.survey_files import FILES, VERSION, Gallery, Sample, Summary, Survey, write_survey
from bindweed_cli.field.tiles import GeoImage, Tile, Tiles, with_ground_scale
from bindweed_cli.imaging.images import encode_jpeg

STREAMS = 2  # each holds about 300 MB; further cores work inside them
_MOST_UNEXPLAINED = 0.5  # of the clear vegetation
_BARE = 2e-5  # of the ground: so little unexplained vegetation says nothing about the model
# The page's samples:
_PLANTS, _LEAST_OF_A_CLASS, _MOST_OF_A_CLASS, _PATCHES = 72, 4, 24, 16
_SIDE, _LEAST_VIEW, _CONTEXT = 160, 48, 1.6
_CLEAN, _CLEAN_SIDE, _CLEAN_TRIES = 8, 320, 300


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
    progress: Callable[[Iterator[TileResult], int], Iterator[TileResult]] = lambda results, count: results,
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
    _add_samples(gallery, whole, found)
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


class _View(NamedTuple):
    image: int
    box: Floats  # in its pixels
    album: list[Sample]
    score: float | None = None
    is_marked: bool = True


def _add_samples(gallery: Gallery, survey: Survey, found: Sequence[ImageResult]) -> None:
    """Add close views of what the model called what, for the page."""
    rng, views = np.random.default_rng(0), []
    classes = np.unique(survey.plants["class"])
    for number in classes:
        album = gallery.plants.setdefault(survey.summary.names[number], [])
        count = np.clip(_PLANTS // len(classes), _LEAST_OF_A_CLASS, _MOST_OF_A_CLASS)
        for plant in survey.plants[rng.permutation(np.flatnonzero(survey.plants["class"] == number))[:count]]:
            views.append(_View(plant["image"], plant["box"], album, plant["score"]))
    owners = np.repeat(np.arange(len(found)), [len(one.patches) for one in found])
    for index in np.argsort(-shapely.area(survey.unexplained), kind="stable")[:_PATCHES]:
        patch = found[owners[index]].image.to_pixels(survey.unexplained[index], survey.place.crs)
        views.append(_View(owners[index], shapely.bounds(patch), gallery.unexplained))
    views += [_View(*one, gallery.clean, is_marked=False) for one in _clean_places(survey, found, rng)]
    for view in sorted(views, key=lambda view: view.image):  # so that each photo is decoded once
        view.album.extend(_sample(found[view.image].image, view))


def _sample(image: GeoImage, view: _View) -> Iterator[Sample]:
    """Yield a square view around a box, if there is ground to show."""
    centre, longest = (view.box[:2] + view.box[2:]) / 2, (view.box[2:] - view.box[:2]).max()
    span = int(min(max(_LEAST_VIEW, longest * _CONTEXT if view.is_marked else longest), *image.size))
    start = (centre - span / 2).clip(0, np.subtract(image.size, span)).astype(int)
    side = _SIDE if view.is_marked else _CLEAN_SIDE
    left, top = start.tolist()
    read = image.read((left, top, left + span, top + span), (side, side))
    if read is None:
        return
    pixels = read[0].copy()
    if view.is_marked:
        corner, opposite = ((view.box.reshape(2, 2) - start) * side / span).round().astype(int).tolist()
        cv2.rectangle(pixels, corner, opposite, (255, 255, 255), 2)
    longitude, latitude = image.locate(centre[None])[0].tolist()
    if view.score is None:
        caption = f"{latitude:.7f}, {longitude:.7f}"
    else:
        caption = f"{longest * image.mm_per_pixel.max() / 10:.0f} cm, score {view.score:.2f}"
    yield Sample(caption, encode_jpeg(pixels, 80), (longitude, latitude))


def _clean_places(
    survey: Survey, found: Sequence[ImageResult], rng: np.random.Generator
) -> Iterator[tuple[int, Floats]]:
    """Yield images' numbers and boxes of seen ground that hold no weed, and nothing unexplained."""
    plants = survey.plants_of(survey.summary.weeds)
    reach = plants["radius"][:, None]
    around = shapely.box(*(plants["point"] - reach).T, *(plants["point"] + reach).T)
    doubtful = shapely.STRtree(np.append(around, survey.unexplained))
    shown: list[Geometry] = []
    for number in rng.integers(len(found), size=_CLEAN_TRIES).tolist():
        image = found[number].image
        side = min(_CLEAN_SIDE, *image.size)
        left, top = rng.integers(np.subtract(image.size, side), endpoint=True).tolist()
        window = left, top, left + side, top + side
        patch = shapely.polygons(image.corners(window, survey.place.crs))
        is_new = not shapely.intersects(shown, patch).any()
        if is_new and not len(doubtful.query(patch, "intersects")) and found[number].seen.covers(patch.buffer(-1e-3)):
            shown.append(patch)
            yield number, np.array(window, np.float64)
            if len(shown) == _CLEAN:
                return
