"""The pictures on a survey's page: the imagery under its map, and samples of what the model called what."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.names import Names
from bindweed_cli.field.findings import Findings
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import WGS84, Geometry, Local, reproject
from bindweed_cli.field.maps import Extent, decode
from bindweed_cli.field.pieces import Piece, Task
from bindweed_cli.field.survey_files import Gallery, Sample, Survey
from bindweed_cli.imaging.images import encode_jpeg

_PLANTS, _LEAST_OF_A_CLASS, _MOST_OF_A_CLASS, _PATCHES = 72, 4, 24, 16
_SIDE, _LEAST_VIEW, _CONTEXT = 160, 48, 1.6
_CLEAN, _CLEAN_SIDE, _CLEAN_TRIES = 8, 320, 300


class Overview:
    """The whole survey's imagery, built from the thumbnails that its windows leave behind."""

    def __init__(self, extent: Extent, place: Local) -> None:
        self.extent, self.place, self.canvas = extent, place, extent.blank()

    def add(self, tasks: Sequence[Task], pieces: Sequence[Piece]) -> None:
        for task, piece in zip(tasks, pieces, strict=True):
            if piece.thumbnail:
                self.extent.paste(self.canvas, decode(piece.thumbnail), task.image.corners(task.window, self.place.crs))


class _Shot(NamedTuple):
    image: int
    box: Floats  # in its pixels
    album: list[Sample]
    score: float | None = None
    is_marked: bool = True


def take_pictures(
    survey: Survey, found: Sequence[Findings], overview: Overview, names: Names, weeds: Sequence[int]
) -> Gallery:
    corners = reproject(overview.extent.corners, survey.place.crs, WGS84).tolist()
    pictures = Gallery(encode_jpeg(overview.canvas, 80), corners, {}, [], [])
    rng, shots = np.random.default_rng(0), []
    classes = np.unique(survey.plants["class"])
    for number in classes:
        album = pictures.plants.setdefault(names[number], [])
        count = np.clip(_PLANTS // len(classes), _LEAST_OF_A_CLASS, _MOST_OF_A_CLASS)
        for plant in survey.plants[rng.permutation(np.flatnonzero(survey.plants["class"] == number))[:count]]:
            shots.append(_Shot(plant["image"], plant["box"], album, plant["score"]))
    owners = np.repeat(np.arange(len(found)), [len(one.patches) for one in found])
    boxes = np.concatenate([one.patch_boxes for one in found])
    for index in np.argsort(-shapely.area(survey.unexplained), kind="stable")[:_PATCHES]:
        shots.append(_Shot(owners[index], boxes[index], pictures.unexplained))
    shots += [_Shot(*one, pictures.clean, is_marked=False) for one in _clean_places(survey, found, weeds, rng)]
    for shot in sorted(shots, key=lambda shot: shot.image):  # so that each photo is decoded once
        shot.album.extend(_sample(found[shot.image].image, shot))
    return pictures


def _sample(image: GeoImage, shot: _Shot) -> Iterator[Sample]:
    """Yield a square view around a box, if there is ground to show."""
    centre, longest = (shot.box[:2] + shot.box[2:]) / 2, (shot.box[2:] - shot.box[:2]).max()
    view = int(min(max(_LEAST_VIEW, longest * _CONTEXT if shot.is_marked else longest), *image.size))
    start = (centre - view / 2).clip(0, np.subtract(image.size, view)).astype(int)
    side = _SIDE if shot.is_marked else _CLEAN_SIDE
    left, top = start.tolist()
    read = image.read((left, top, left + view, top + view), (side, side))
    if read is None:
        return
    pixels = read[0].copy()
    if shot.is_marked:
        corner, opposite = ((shot.box.reshape(2, 2) - start) * side / view).round().astype(int).tolist()
        cv2.rectangle(pixels, corner, opposite, (255, 255, 255), 2)
    longitude, latitude = image.locate(centre[None])[0]
    if shot.score is None:
        caption = f"{latitude:.7f}, {longitude:.7f}"
    else:
        caption = f"{longest * image.mm_per_pixel.max() / 10:.0f} cm, score {shot.score:.2f}"
    yield caption, encode_jpeg(pixels, 80)


def _clean_places(
    survey: Survey, found: Sequence[Findings], weeds: Sequence[int], rng: np.random.Generator
) -> Iterator[tuple[int, Floats]]:
    """Yield images' numbers and boxes of seen ground that hold no weed, and nothing unexplained."""
    plants = survey.plants[np.isin(survey.plants["class"], weeds)]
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
