"""The survey of one image, joined from its tiles' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import Geometry, Local, area_of, polygons
from bindweed_cli.field.maps import decode
from bindweed_cli.field.tile_results import TileResult
from bindweed_cli.field.tiles import Tile, Tiles
from bindweed_cli.imaging.images import Image, size_of

Plants = NDArray[Any]
"""Rows of this type. `box` is in the pixels of the image numbered `image`; `point` and `radius` are in metres."""
_PLANT = [("point", "f8", 2), ("radius", "f8"), ("class", "i4"), ("score", "f8"), ("image", "i4"), ("box", "f8", 4)]
_MARGIN = 0.15  # of a box's side: leaf tips reach past it
_SPECK = 0.5  # cells' worth of green; less is noise


@dataclass(frozen=True)
class ImageResult:
    """In metres."""

    image: GeoImage
    plants: Plants
    seen: Geometry
    patches: Geometry  # of clear vegetation that no box explains
    vegetation_m2: float
    unexplained_m2: float
    why_unusable: str | None


def join_tiles(
    number: int, tiles: Tiles, results: Sequence[tuple[Tile, TileResult]], place: Local, area: Geometry
) -> ImageResult:
    """Keep what lies in `area`, which is in metres."""
    image = tiles.image
    locate, area = partial(image.locate, crs=place.crs), area_of(area.intersection(image.footprint(place)))
    shapely.prepare(area)
    boxes = tiles.merge([result.boxes for _, result in results])
    plants = np.empty(len(boxes), _PLANT)
    plants["box"] = box = boxes.pixels(*image.size)
    plants["point"] = locate((box[:, :2] + box[:, 2:]) / 2)
    plants["radius"] = np.linalg.norm(locate(box[:, 2:]) - locate(box[:, :2]), axis=1) / 2
    plants["class"], plants["score"], plants["image"] = boxes.classes, boxes.scores, number
    plants = plants[shapely.dwithin(area, shapely.points(plants["point"]), plants["radius"])]
    outline = shapely.segmentize(polygons(shapely.union_all([result.seen for _, result in results]).simplify(0)), 4096)
    seen = area_of(area_of(shapely.transform(outline, locate)).intersection(area))
    patches, vegetation, unexplained = _unexplained(results, box, image.to_pixels(area, place.crs))
    why = next((result.why_unusable for _, result in results if result.why_unusable), None)
    return ImageResult(image, plants, seen, shapely.transform(patches, locate), vegetation, unexplained, why)


def _unexplained(
    results: Sequence[tuple[Tile, TileResult]], xyxy: Floats, area: Geometry
) -> tuple[Geometry, float, float]:
    """Find where the model missed something, whatever its scores say. All is in the image's pixels.

    Return the patches, and the square metres of all clear vegetation and of the unexplained.
    """
    xyxy = xyxy + np.tile(xyxy[:, 2:] - xyxy[:, :2], 2) * (-1, -1, 1, 1) * _MARGIN
    boxes = shapely.STRtree(shapely.box(*xyxy.T))
    patches, vegetation, unexplained = [], 0.0, 0.0
    for tile, result in results:
        if result.vegetation:
            green, start = decode(result.vegetation), np.array(tile.window[:2])
            cell = (tile.window[2:] - start) / size_of(green)
            near = xyxy[boxes.query(shapely.box(*tile.window))]
            is_missed = _outside(green, (near - np.tile(start, 2)) / np.tile(cell, 2))
            green_m2 = green * tile.mask(area, size_of(green)) * (cell * tile.image.mm_per_pixel / 1000).prod() / 255
            is_missed &= green_m2 > 0
            vegetation += float(green_m2.sum())
            unexplained += float(green_m2[is_missed].sum())
            patches += tile.outlines(is_missed)
    return np.array(patches, object), vegetation, unexplained


def _outside(green: Image, xyxy: Floats) -> Flags:
    """Mark the green cells that no box, in cells, touches."""
    rest = green.copy()
    for left, top, right, bottom in np.hstack([xyxy[:, :2], np.ceil(xyxy[:, 2:])]).clip(0).astype(int).tolist():
        rest[top:bottom, left:right] = 0
    clumps = find_clumps(rest, gap=0).numbers
    return (np.bincount(clumps.ravel(), rest.ravel()) >= 255 * _SPECK)[clumps]
