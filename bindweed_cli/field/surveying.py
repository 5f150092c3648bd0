"""The survey: every plant on georeferenced pictures, the ground that was seen, and what the model cannot explain."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import class_numbers
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.field.bands import Bands
from bindweed_cli.field.boundaries import read_field
from bindweed_cli.field.drone_photos import DronePhoto, open_photo
from bindweed_cli.field.findings import Findings, join
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import Geometry, Local, area_of
from bindweed_cli.field.maps import Extent
from bindweed_cli.field.mosaics import open_mosaic
from bindweed_cli.field.pictures import Overview, take_pictures
from bindweed_cli.field.pieces import PIECES, Piece, Task, WindowWork
from bindweed_cli.field.repeats import without_repeats
from bindweed_cli.field.survey_files import FILES, Facts, Survey, write_survey

STREAMS = 2  # each holds about 300 MB; further cores work inside them
_MOST_ENLARGEMENT = 4
_NEAR_ENOUGH = 0.05  # resampling by less would only blur
_OVERLAP = 0.25  # of the network's side; a larger plant is joined from its parts
_MOST_UNEXPLAINED = 0.5  # of the clear vegetation
_BARE = 2e-5  # of the ground: so little unexplained vegetation says nothing about the model

Progress = Callable[[Iterator[Piece], int], Iterator[Piece]]


@dataclass(frozen=True)
class SurveySettings:
    threshold: float | None = None  # the model's own
    weeds: Sequence[str] = ()  # the class `weed`, or else every class
    mm_per_pixel: float | None = None  # at which the model works; its own
    bands: Bands | None = None
    height_m: float | None = None
    heading: float | None = None
    boundary: Path | None = None
    cell_m: float = 1.0  # of the density raster
    cluster: str | None = None


def survey(
    sources: Sequence[str],
    out: Path,
    detector: Detector,
    settings: SurveySettings,
    progress: Progress = lambda pieces, count: pieces,
) -> Facts:
    """Survey GeoTIFFs or geotagged photos into a folder. A killed run carries on when it is called again."""
    names = detector.names
    threshold = detector.record.threshold if settings.threshold is None else settings.threshold
    weeds = class_numbers(settings.weeds or (["weed"] if "weed" in names else names), names)
    images = _open_images(list(list_sources(sources, out)), settings)
    place = images[0].place
    footprints = area_of([image.footprint(place) for image in images])
    field = _field(settings.boundary, footprints, place)
    overview = Overview(Extent.around(footprints if field is None else field.intersection(footprints)), place)
    plans = []
    for image in images:
        tiling, scale = _tiling(image, detector, settings.mm_per_pixel)
        plans.append((tiling, list(_tasks(image, tiling, scale, overview, field))))
    tasks = [task for _, own in plans for task in own]

    versions = [(image, os.path.getsize(image.path), os.path.getmtime(image.path)) for image in images]
    folder = OutputFolder(out, "survey", f"{detector.checksum} {threshold} {versions} {[task[1:] for task in tasks]}")
    folder.claim(FILES)
    pieces = progress(_pieces(WindowWork(detector, threshold), tasks, folder, settings.cluster), len(tasks))
    found = []
    for number, (tiling, own_tasks) in enumerate(plans):
        own = list(islice(pieces, len(own_tasks)))
        found.append(join(number, images[number], tiling, own, place, field))
        overview.add(own_tasks, own)
    next(pieces, None)  # lets a progress bar finish

    result = _survey_of(found, place)
    pictures = take_pictures(result, found, overview, names, weeds)
    with folder.drafts() as drafts:
        facts = write_survey(drafts, result, pictures, overview.extent, names, weeds, threshold, settings.cell_m)
    shutil.rmtree(out / PIECES)
    return facts


def _open_images(paths: Sequence[str], settings: SurveySettings) -> list[GeoImage]:
    images: list[GeoImage] = [
        open_mosaic(path, settings.bands) or open_photo(path, settings.height_m, settings.heading) for path in paths
    ]
    zeroed = sum(isinstance(image, DronePhoto) and not image.has_gimbal_angles for image in images)
    if zeroed:
        facing = "the way of the aircraft's yaw" if settings.heading is None else "--heading"
        notes.warning(
            f"The gimbal's angles are all zero in {plural(zeroed, 'photo')}, so the camera is taken to look "
            f"straight down, with its top edge facing {facing}."
        )
    return images


def _field(boundary: Path | None, footprints: Geometry, place: Local) -> Geometry | None:
    if boundary is None:
        return None
    field = read_field(boundary, (), place.area_in_degrees(footprints))
    allowed = place.area_in_metres(field.place.area_in_degrees(field.allowed))
    shapely.prepare(allowed)
    return allowed


def _tiling(image: GeoImage, detector: Detector, mm_per_pixel: float | None) -> tuple[Tiling, Floats]:
    """Cut an image into windows, and say by how much to enlarge them for the model, across and down."""
    mm_per_pixel = mm_per_pixel or detector.record.mm_per_pixel
    if not mm_per_pixel:
        raise BindweedError(
            "The model does not record its ground scale, and at the wrong one it misses plants. Give --mm-per-pixel: "
            "the width of ground in one of its training photos, in mm, "
            f"divided by {max(detector.record.size)}, the network's size."
        )
    scale = image.mm_per_pixel / mm_per_pixel
    scale[np.abs(scale - 1) < _NEAR_ENOUGH] = 1
    if scale.max() > _MOST_ENLARGEMENT:
        raise BindweedError(
            f"{image.path} has pixels of {image.mm_per_pixel.max():.3g} mm, far too coarse for a model that works at "
            f"{mm_per_pixel:.3g} mm: weeds would be missed. Fly lower, or train a model at this scale."
        )
    overlap = round(_OVERLAP * max(detector.record.size))
    return Tiling.over(image.size, float(scale.max()), detector.record, overlap), scale


def _tasks(
    image: GeoImage, tiling: Tiling, scale: Floats, overview: Overview, field: Geometry | None
) -> Iterator[Task]:
    scales = np.array([scale, np.minimum(scale, image.mm_per_pixel / 1000 / overview.extent.pixel_m)])
    for window in tiling.windows:
        sizes = np.maximum(1, np.subtract(window[2:], window[:2]) * scales).round().astype(int).tolist()
        is_in_field = field is None or field.intersects(shapely.polygons(image.corners(window, overview.place.crs)))
        yield Task(image, window, tuple(sizes[0]), tuple(sizes[1]), is_in_field)


def _pieces(work: WindowWork, tasks: Sequence[Task], out: OutputFolder, cluster: str | None) -> Iterator[Piece]:
    """Yield each window's result. It is kept on disk too, so a killed run does only what is left."""
    names = [f"{PIECES}/{index}" for index in range(len(tasks))]
    done = set(filter(out.is_current, names))
    if done:
        notes.info(f"Carrying on from {len(done):,} of {len(names):,} windows that an earlier run finished.")
    left = (task for task, name in zip(tasks, names, strict=True) if name not in done)
    fresh = spread(work, left, cluster, STREAMS)
    for name in names:
        if name in done:
            yield Piece.from_bytes((out.path / name).read_bytes())
        else:
            piece = next(fresh)
            out.write(name, piece.to_bytes())
            yield piece


def _survey_of(found: Sequence[Findings], place: Local) -> Survey:
    """Join the images' findings, unless they cannot be trusted."""
    seen = area_of([one.seen for one in found])
    if seen.is_empty:
        raise BindweedError(
            f"{found[0].image.path} shows no ground: all of it is empty, masked, black, grey or in false colour."
        )
    once = seen.area / sum(one.seen.area for one in found)  # overlapping images show the same vegetation
    vegetation = once * sum(one.vegetation_m2 for one in found)
    unexplained = once * sum(one.unexplained_m2 for one in found)
    if unexplained > max(_MOST_UNEXPLAINED * vegetation, _BARE * seen.area):
        raise BindweedError(
            f"{unexplained / vegetation:.0%} of the clear vegetation is unexplained: the model found no plant there. "
            "If it is verges and trees, give the field with --boundary. "
            "If not, check --mm-per-pixel and --thresh, or train a model on this field."
        )
    patches = np.concatenate([one.patches for one in found])
    error = max(one.image.position_error_m for one in found)
    return Survey(place, without_repeats(found, place), seen, patches, vegetation, unexplained, error)
