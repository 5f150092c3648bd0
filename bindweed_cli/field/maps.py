"""Maps for pages: imagery with see-through layers over it, in metres with north up."""

import io
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
import PIL.ImageColor
import shapely

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.geometry import Geometry, polygons
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size

BLANK = (236, 240, 238)  # BGR, where there is no imagery
WEED_COLOURS, CROP_COLOURS = ("#ff3b1f", "#ff4fd8", "#ff9d00"), ("#19c8ff", "#ffffff", "#8f7bff")
UNEXPLAINED_COLOUR = "#ffe600"
_SIDE, _LEAST_SIDE, _BORDER = 1600, 160, 0.015
_SHIFT = 4  # bits of a pixel's fraction, in OpenCV's drawing


class MapLayer(NamedTuple):
    label: str
    colour: str
    png: bytes


@dataclass(frozen=True)
class Extent:
    """The ground that a map shows."""

    west: float
    north: float
    pixel_m: float
    size: Size

    @staticmethod
    def around(shape: Geometry) -> "Extent":
        lowest, highest = np.reshape(shape.bounds, (2, 2))
        border = _BORDER * (highest - lowest).max()
        pixel_m = ((highest - lowest).max() + 2 * border) / _SIDE
        size = np.maximum(_LEAST_SIDE, ((highest - lowest + 2 * border) / pixel_m).round())
        west, north = (lowest + highest + size * pixel_m * (-1, 1)) / 2
        return Extent(west, north, pixel_m, (int(size[0]), int(size[1])))

    @property
    def corners(self) -> Floats:
        """In metres, clockwise from the top left."""
        return _corners(self.size) * (self.pixel_m, -self.pixel_m) + (self.west, self.north)

    @property
    def scale_bar(self) -> tuple[float, float]:
        """A round length in metres, and its share of the map's width."""
        width_m = self.size[0] * self.pixel_m
        power = 10 ** math.floor(math.log10(width_m / 4))
        length = max(step * power for step in (1, 2, 5) if step * power <= width_m / 4)
        return length, length / width_m

    def blank(self) -> Image:
        return cv2.merge([np.full(self.size[::-1], level, np.uint8) for level in BLANK])

    def paste(self, canvas: Image, bgra: Image, corners: Floats) -> None:
        """Lay a picture on the canvas, given its corners in metres, clockwise from its top left."""
        target = self._pixels(corners)
        start = np.floor(target.min(axis=0)).clip(0, self.size).astype(int)
        end = np.ceil(target.max(axis=0) + 1).clip(0, self.size).astype(int)
        part = canvas[start[1] : end[1], start[0] : end[0]]
        if part.size:
            warped = cv2.warpPerspective(bgra, _warp(size_of(bgra), target - start), size_of(part))
            cv2.copyTo(cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR), (warped[..., 3] > 250).view(np.uint8), part)

    def areas(self, label: str, colour: str, shapes: Geometry, opacity: int) -> MapLayer:
        """Draw polygons with a solid edge, and an opacity inside from 0 to 255."""
        layer = np.zeros(self.size[::-1], np.uint8)
        rings, owners = shapely.get_rings(polygons(shapes), return_index=True)
        ends = np.cumsum(shapely.get_num_coordinates(rings))
        lines = np.split(self._fixed_point(shapely.get_coordinates(rings)), ends)[:-1]
        starts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
        for first, last in pairwise([*starts, len(lines)]):
            cv2.fillPoly(layer, lines[first:last], (opacity,), shift=_SHIFT)
        cv2.polylines(layer, lines, True, (255,), 2, shift=_SHIFT)
        return _layer(label, colour, layer)

    def plants(self, label: str, colour: str, points: Floats, radii: Floats) -> MapLayer:
        """Draw each plant as a ring of its true size, or as a dot where that is too small to see."""
        layer = np.zeros(self.size[::-1], np.uint8)
        halves = radii / math.sqrt(2)  # a plant's radius reaches the corners of its box
        sizes = (np.maximum(1, halves / self.pixel_m) * 2**_SHIFT).astype(int)
        for centre, radius in zip(self._fixed_point(points).tolist(), sizes.tolist(), strict=True):
            cv2.circle(layer, centre, radius, (255,), 2 if radius > 4 << _SHIFT else cv2.FILLED, shift=_SHIFT)
        return _layer(label, colour, layer)

    def cells(self, label: str, colour: str, is_marked: Flags, corners: Floats) -> MapLayer:
        """Draw a grid, given its corners as for `paste`."""
        warp = _warp(size_of(is_marked), self._pixels(corners))
        return _layer(
            label, colour, cv2.warpPerspective(is_marked * np.uint8(110), warp, self.size, flags=cv2.INTER_NEAREST)
        )

    def _pixels(self, points: Floats) -> Floats:
        return (points - (self.west, self.north)) / (self.pixel_m, -self.pixel_m) - 0.5

    def _fixed_point(self, points: Floats) -> Image:
        return (self._pixels(points).clip(-(2**20), 2**20) * 2**_SHIFT).round().astype(np.int32)


def decode(data: bytes) -> Image:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if pixels is None:
        raise BindweedError("One of the survey's pictures is damaged. Run the survey again.")
    return pixels


def _corners(size: Size) -> Floats:
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float64) * size


def _warp(size: Size, target: Floats) -> Image:
    return cv2.getPerspectiveTransform((_corners(size) - 0.5).astype(np.float32), target.astype(np.float32))


def _layer(label: str, colour: str, opacity: Image) -> MapLayer:
    """A palette of one colour at every opacity takes a quarter of RGBA's time to encode."""
    picture, file = PIL.Image.fromarray(opacity), io.BytesIO()
    picture.putpalette(PIL.ImageColor.getrgb(colour) * 256)
    picture.save(file, "PNG", transparency=bytes(range(256)), compress_level=3)
    return MapLayer(label, colour, file.getvalue())
