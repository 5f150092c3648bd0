"""The survey of one tile. Its result is kept on disk until the survey is whole."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import shapely

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.detect.detector import Detector
from bindweed_cli.field.geometry import Geometry, Local
from bindweed_cli.field.tiles import Tile, clear_unusable
from bindweed_cli.imaging.images import resize
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.model.suppression import best_class_only

FOLDER = ".tiles-3"  # the number is this format's version
_CELL = 8  # network pixels: the grain of seen ground and of vegetation
_SAMPLES_ACROSS = 64
_BLUEST_SOIL = 1.15  # blue over green


class TileResult(NamedTuple):
    """Its pictures are PNG, since a large survey holds thousands, and empty if it saw nothing."""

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
