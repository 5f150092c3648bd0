"""The survey of one tile, and of one image from its tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Boxes, Flags, Floats
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.detect.detector import Detector
from bindweed_cli.field.geometry import Geometry, Local, area_of, polygons
from bindweed_cli.field.maps import decode
from bindweed_cli.field.tiles import GeoImage, Tile, Tiles, clear_unusable
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.model.suppression import best_class_only

FOLDER = ".tiles-3"  # the number is this format's version
_CELL = 8  # network pixels: the grain of seen ground and of vegetation
_SAMPLES_ACROSS = 64
_BLUEST_SOIL = 1.15  # blue over green

Plants = NDArray[Any]
"""Rows of this type. `box` is in the pixels of the image numbered `image`; `point` and `radius` are in metres."""
_PLANT = [("point", "f8", 2), ("radius", "f8"), ("class", "i4"), ("score", "f8"), ("image", "i4"), ("box", "f8", 4)]
_MARGIN = 0.15  # of a box's side: leaf tips reach past it
_SPECK = 0.5  # cells' worth of green; less is noise


class TileResult(NamedTuple):
    """It is kept on disk until the survey is whole. Its pictures are PNG, and empty if it saw nothing."""

    boxes: Boxes = Boxes.of()
    seen: Geometry = shapely.Polygon()  # in the image's pixels
    vegetation: bytes = b""  # each cell's share of clear vegetation, from 0 to 255
    thumbnail: bytes = b""  # BGRA
    why_unusable: str | None = None  # some or all of it

    def to_bytes(self) -> bytes:
        rows = np.column_stack([self.boxes.xyxy, self.boxes.classes, self.boxes.scores]).tolist()
        return msgspec.msgpack.encode((rows, shapely.to_wkb(self.seen), *self[2:]))

    @staticmethod
    def from_bytes(data: bytes) -> "TileResult":
        rows, seen, *rest = msgspec.msgpack.decode(data)
        table = np.reshape(rows, (-1, 6))
        return TileResult(Boxes.of(table[:, :4], table[:, 4], table[:, 5]), shapely.from_wkb(seen), *rest)


@dataclass(frozen=True)
class TileSurveyor:
    detector: Detector
    threshold: float
    place: Local
    area: Geometry  # to survey, in metres
    thumbnail_pixel_m: float

    def __call__(self, tile: Tile) -> TileResult:
        is_wanted = self.area.intersects(shapely.polygons(tile.image.corners(tile.window, self.place.crs)))
        read = tile.image.read(tile.window, tile.size) if is_wanted else None
        if read is None:
            return TileResult()
        pixels, is_seen = read
        why = clear_unusable(is_seen, pixels, needs_colour=self.detector.needs_colour)
        step = max(1, max(tile.size) // _SAMPLES_ACROSS)
        colours = pixels[::step, ::step][is_seen[::step, ::step]]
        if not len(colours):
            return TileResult(why_unusable=why)
        cells = max(1, tile.size[0] // _CELL), max(1, tile.size[1] // _CELL)
        half = cv2.resize(pixels, (cells[0] * _CELL // 2, cells[1] * _CELL // 2))
        vegetation = cv2.resize(clear_vegetation(half, colours), cells, interpolation=cv2.INTER_AREA)
        blue, green, _ = colours.mean(axis=0)
        if not vegetation.any() and blue > _BLUEST_SOIL * green:  # no plant would be green in it
            return TileResult(why_unusable="is in false colour")
        boxes = best_class_only(self.detector.at_size(tile.size)(pixels, self.threshold).clipped())
        scale = min(1, tile.pixel_m2**0.5 / self.thumbnail_pixel_m)
        small = max(1, round(tile.size[0] * scale)), max(1, round(tile.size[1] * scale))
        thumbnail = cv2.cvtColor(resize(half if scale <= 0.5 else pixels, small), cv2.COLOR_BGR2BGRA)
        seen = shapely.box(*tile.window)
        if not is_seen.all():
            x, y = (boxes.cxcywh[:, :2] * tile.size).astype(int).T
            boxes = boxes[is_seen[y, x]]
            # A cell counts as seen only if all of it was.
            is_whole = cv2.resize(is_seen.astype(np.float32), cells, interpolation=cv2.INTER_AREA) > 0.999
            seen, vegetation = shapely.union_all(tile.outlines(is_whole)), vegetation * is_whole
            thumbnail[..., 3] = cv2.resize(is_seen.view(np.uint8), small) * 255
        vegetation_png, thumbnail_png = (cv2.imencode(".png", one)[1].tobytes() for one in (vegetation, thumbnail))
        return TileResult(boxes, seen, vegetation_png, thumbnail_png, why)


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
