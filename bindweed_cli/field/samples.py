"""Samples for a survey's page: close views of what the model called what."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats
from bindweed_cli.field.geometry import Geometry
from bindweed_cli.field.results import ImageResult
from bindweed_cli.field.survey_files import Gallery, Sample, Survey
from bindweed_cli.field.tiles import GeoImage
from bindweed_cli.imaging.images import encode_jpeg

_PLANTS, _LEAST_OF_A_CLASS, _MOST_OF_A_CLASS, _PATCHES = 72, 4, 24, 16
_SIDE, _LEAST_VIEW, _CONTEXT = 160, 48, 1.6
_CLEAN, _CLEAN_SIDE, _CLEAN_TRIES = 8, 320, 300


class _View(NamedTuple):
    image: int
    box: Floats  # in its pixels
    album: list[Sample]
    score: float | None = None
    is_marked: bool = True


def add_samples(gallery: Gallery, survey: Survey, found: Sequence[ImageResult]) -> None:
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
