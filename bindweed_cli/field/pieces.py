"""The work on one window of an image, and its result, which is kept on disk until the survey is whole."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.tiling import Window
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import Geometry
from bindweed_cli.field.greenness import greener_than_soil, may_be_soil
from bindweed_cli.imaging.images import Image, resize
from bindweed_cli.imaging.photo_files import Size

PIECES = ".pieces-2"  # the number is this format's version
CELL = 8  # network pixels: the grain of seen ground and of vegetation
_GLANCE = 64  # samples along a window's longer side


class Task(NamedTuple):
    image: GeoImage
    window: Window
    size: Size  # as the network sees it
    thumbnail_size: Size
    is_in_field: bool


class Piece(NamedTuple):
    """One window's result. Its pictures are PNG, since a large survey holds thousands, and empty if it saw nothing."""

    boxes: Boxes
    seen: Geometry  # in the image's pixels
    vegetation: bytes  # each cell's share of clear vegetation, from 0 to 255
    thumbnail: bytes  # BGRA

    def to_bytes(self) -> bytes:
        rows = np.column_stack([self.boxes.xyxy, self.boxes.classes, self.boxes.scores]).tolist()
        return msgspec.msgpack.encode((rows, shapely.to_wkb(self.seen), self.vegetation, self.thumbnail))

    @staticmethod
    def from_bytes(data: bytes) -> "Piece":
        rows, seen, vegetation, thumbnail = msgspec.msgpack.decode(data)
        table = np.reshape(rows, (-1, 6))
        return Piece(Boxes.of(table[:, :4], table[:, 4], table[:, 5]), shapely.from_wkb(seen), vegetation, thumbnail)


_NOTHING = Piece(Boxes.of(), shapely.Polygon(), b"", b"")


@dataclass(frozen=True)
class WindowWork:
    detector: Detector
    threshold: float

    def __call__(self, task: Task) -> Piece:
        read = task.image.read(task.window, task.size) if task.is_in_field else None
        if read is None:
            return _NOTHING
        pixels, has_data = read
        cells = max(1, task.size[0] // CELL), max(1, task.size[1] // CELL)
        half = cv2.resize(pixels, (cells[0] * CELL // 2, cells[1] * CELL // 2))
        step = max(1, max(task.size) // _GLANCE)
        colours = pixels[::step, ::step][has_data[::step, ::step]]
        if not len(colours):
            return _NOTHING
        vegetation = cv2.resize(greener_than_soil(half, colours), cells, interpolation=cv2.INTER_AREA)
        if not vegetation.any() and not may_be_soil(colours):
            return _NOTHING
        boxes = self.detector.at_size(task.size)(pixels, self.threshold).clipped()
        thumbnail = resize(half if task.thumbnail_size[0] <= half.shape[1] else pixels, task.thumbnail_size)
        thumbnail = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2BGRA)
        seen = shapely.box(*task.window)
        if not has_data.all():
            x, y = (boxes.cxcywh[:, :2] * task.size).astype(int).T
            boxes = boxes[has_data[y, x]]
            # A cell counts as seen only if all of it was.
            is_whole = cv2.resize(has_data.astype(np.float32), cells, interpolation=cv2.INTER_AREA) > 0.999
            seen = shapely.union_all(outlines(is_whole, task.window))
            thumbnail[..., 3] = cv2.resize(has_data.view(np.uint8), task.thumbnail_size) * 255
        return Piece(boxes, seen, _png(vegetation), _png(thumbnail))


def _png(pixels: Image) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


def outlines(is_marked: Image, window: Window) -> list[Geometry]:
    """Return the marked cells of a grid over a window, as polygons in the image's pixels."""
    left, top, right, bottom = window
    rows, columns = is_marked.shape
    to_image = Affine.translation(left, top) @ Affine.scale((right - left) / columns, (bottom - top) / rows)
    shapes = rasterio.features.shapes(is_marked.view(np.uint8), is_marked, transform=to_image)
    return [shapely.geometry.shape(one) for one, _ in shapes]
