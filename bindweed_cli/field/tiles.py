"""A georeferenced image, and overlapping tiles over it that are read at a model's ground scale."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Boxes, Flags, Floats
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.detect.tiling import Tiling, Window
from bindweed_cli.field.geometry import WGS84, Geometry, Local, reproject
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.usable import blind_patches, why_unusable
from bindweed_cli.model.record import Record

_MOST_ENLARGEMENT = 4
_NEAR_ENOUGH = 0.05  # resampling by less would only blur
_PART = 512  # network pixels: a tile is judged in parts of about a photo's size
_OVERLAP = 0.25  # of the network's side; a larger plant is joined from its parts


@dataclass(frozen=True, eq=False)
class GeoImage:
    path: str
    size: Size
    to_crs: Floats  # 3 by 3, from pixels. A tilted photo needs the last row.
    crs: str
    position_error_m: float  # what is usual without RTK or ground control

    def locate(self, pixels: Floats, crs: str = WGS84) -> Floats:
        """Return the coordinates of (n, 2) pixels."""
        return reproject(_project(pixels, self.to_crs), self.crs, crs)

    def to_pixels(self, shape: Geometry, crs: str = WGS84) -> Geometry:
        to_pixels = np.linalg.inv(self.to_crs)
        return shapely.transform(shape, lambda points: _project(reproject(points, crs, self.crs), to_pixels))

    def corners(self, window: Window, crs: str) -> Floats:
        """Locate a window's corners, clockwise from its top left."""
        left, top, right, bottom = window
        return self.locate(np.array([(left, top), (right, top), (right, bottom), (left, bottom)]), crs)

    def footprint(self, place: Local) -> Geometry:
        return shapely.polygons(self.corners((0, 0, *self.size), place.crs))

    @cached_property
    def place(self) -> Local:
        return Local(*self.locate(np.array([self.size]) / 2)[0].tolist())

    @cached_property
    def mm_per_pixel(self) -> Floats:
        """Across and down. They differ in a mosaic whose pixels are square in degrees."""
        centre, *steps = self.locate(np.array(self.size) / 2 + np.array([(0, 0), (1, 0), (0, 1)]), self.place.crs)
        return 1000 * np.linalg.norm(steps - centre, axis=1)

    def read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        """Return a window's BGR bytes at `size`, and where they show ground. None if none do."""
        raise NotImplementedError


def _project(points: Floats, matrix: Floats) -> Floats:
    scaled = points @ matrix[:, :2].T + matrix[:, 2]
    return scaled[:, :2] / scaled[:, 2:]


@dataclass(frozen=True)
class Tile:
    image: GeoImage
    window: Window  # in the image's pixels
    core: tuple[float, ...]  # the window less half of each overlap, so no ground is in two cores
    size: Size  # at the model's ground scale

    def read(self, *, needs_colour: bool = True) -> tuple[Image, Flags] | None:
        """Return BGR bytes, and which of them show ground. None if none do."""
        read = self.image.read(self.window, self.size)
        if read:
            clear_unusable(read[1], read[0], needs_colour=needs_colour)
        return read if read and read[1].any() else None

    def to_image(self, size: Size) -> Affine:
        """Return the transform from a grid of this size over the tile to the image's pixels."""
        left, top, right, bottom = self.window
        return Affine.translation(left, top) @ Affine.scale((right - left) / size[0], (bottom - top) / size[1])

    def mask(self, area: Geometry, size: Size | None = None) -> Flags:
        """Mark the core's pixels, or the cells of a grid of `size`, that lie in an area of the image's pixels."""
        size = size or self.size
        part = shapely.clip_by_rect(area, *self.core)
        if part.is_empty:
            return np.zeros(size[::-1], bool)
        return rasterio.features.geometry_mask([part], size[::-1], self.to_image(size), invert=True)

    def outlines(self, is_marked: Flags) -> list[Geometry]:
        """Return the marked cells of a grid over the tile, as polygons in the image's pixels."""
        to_image = self.to_image(size_of(is_marked))
        shapes = rasterio.features.shapes(is_marked.view(np.uint8), is_marked, transform=to_image)
        return [shapely.geometry.shape(one) for one, _ in shapes]

    @property
    def pixel_m2(self) -> float:
        return float(self.to_image(self.size).determinant * self.image.mm_per_pixel.prod() / 1e6)


@dataclass(frozen=True)
class Tiles:
    image: GeoImage
    tiling: Tiling
    origin: tuple[int, int]  # the tiling's top left corner, in the image's pixels
    scale: Floats  # the model's pixels for each of the image's, across and down

    @staticmethod
    def over(image: GeoImage, record: Record, area: Geometry | None = None) -> "Tiles":
        """Plan tiles over the whole image, or over an area of its pixels with a margin for plants on its edge."""
        scale, overlap = _scale(image, record), round(_OVERLAP * max(record.size))
        start, end = np.zeros(2, int), np.array(image.size)
        if area is not None:
            lowest, highest = np.reshape(area.bounds, (2, 2))
            unit = record.stride / scale  # on the network's own grid, neighbouring areas show a plant alike
            start = ((lowest - overlap / scale) // unit * unit).round().clip(0, end - 1).astype(int)
            end = np.ceil(highest + overlap / scale).clip(start + 1, end).astype(int)
        tiling = Tiling.over(tuple((end - start).tolist()), float(scale.max()), record, overlap)
        return Tiles(image, replace(tiling, one_class=True), tuple(start.tolist()), scale)

    def __iter__(self) -> Iterator[Tile]:
        cores = product(_core_spans(self.tiling.rows), _core_spans(self.tiling.columns))
        shift = np.tile(self.origin, 2)
        for window, ((top, bottom), (left, right)) in zip(self.tiling.windows, cores, strict=True):
            size = np.maximum(1, np.subtract(window[2:], window[:2]) * self.scale).round().astype(int)
            places = (shift + window, shift + np.array([left, top, right, bottom]), size)
            yield Tile(self.image, *(tuple(one.tolist()) for one in places))

    def merge(self, found: Sequence[Boxes]) -> Boxes:
        """Join each tile's boxes, in its own fractions, into the image's: every plant once, and whole."""
        boxes = self.tiling.merge(found)
        return replace(boxes, xyxy=(boxes.pixels(*self.tiling.size) + self.origin * 2) / (self.image.size * 2))


def clear_unusable(is_seen: Flags, pixels: Image, *, needs_colour: bool) -> str | None:
    """Unmark the parts of a picture that show no usable ground, and return the reason for one of them."""
    reason, is_blind = None, blind_patches(pixels) & is_seen
    if is_blind.any():
        is_seen[is_blind], reason = False, "is too dark or overexposed"
    for seen, part in _parts(is_seen, pixels):
        if not seen.all():  # empty pixels take the ground's mean colour, so their edge adds no texture and no hue
            mask = seen.view(np.uint8)
            part = cv2.copyTo(part, mask, cv2.add(np.zeros_like(part), cv2.mean(part, mask)))
        if why := why_unusable(part, needs_colour=needs_colour):
            seen[:], reason = False, why
    return reason


def _parts(is_seen: Flags, pixels: Image) -> Iterator[tuple[Flags, Image]]:
    """Crop to the seen pixels and halve, until the parts are small. They are views, not copies."""
    left, top, width, height = cv2.boundingRect(is_seen.view(np.uint8))
    seen, part = (one[top : top + height, left : left + width] for one in (is_seen, pixels))
    if max(width, height) > 1.5 * _PART:
        for half in zip(*(np.array_split(one, 2, axis=int(width > height)) for one in (seen, part)), strict=True):
            yield from _parts(*half)
    elif width:
        yield seen, part


def _core_spans(spans: Sequence[tuple[int, int]]) -> list[tuple[float, float]]:
    middles = [(first[1] + second[0]) / 2 for first, second in pairwise(spans)]
    return list(pairwise([spans[0][0], *middles, spans[-1][1]]))


def _scale(image: GeoImage, record: Record) -> Floats:
    if not record.mm_per_pixel:
        raise BindweedError(
            "The model does not record its ground scale, and at the wrong one it misses plants. Give --mm-per-pixel: "
            "the width of ground in one pixel of the photos that it was trained on."
        )
    scale = image.mm_per_pixel / record.mm_per_pixel
    scale[np.abs(scale - 1) < _NEAR_ENOUGH] = 1
    if scale.max() > _MOST_ENLARGEMENT:
        raise BindweedError(
            f"{image.path} has pixels of {image.mm_per_pixel.max():.3g} mm, far too coarse for a model that works at "
            f"{record.mm_per_pixel:.3g} mm: weeds would be missed. Fly lower, or train a model at this scale."
        )
    return scale


def with_ground_scale(record: Record, mm_per_pixel: float | None, photo_side: int | None) -> Record:
    """Return the record of a model whose training photos had this ground scale and this longer side."""
    if not mm_per_pixel:
        return record
    if photo_side:
        reduction = photo_side / max(record.size)
    elif record.photo_size:
        reduction = math.sqrt(math.prod(record.photo_size) / math.prod(record.working_size(record.photo_size)))
    elif mm_per_pixel == record.mm_per_pixel:  # an older model's own scale, repeated
        return record
    else:
        raise BindweedError(
            "--mm-per-pixel is the ground scale of the model's training photos, but the model does not record their "
            f"size. Add --photo-side PIXELS. If your scale is per pixel of the network, that is {max(record.size)}."
        )
    scale = mm_per_pixel * reduction
    notes.info(f"Training photos at {mm_per_pixel:g} mm a pixel are {scale:.3g} mm a pixel to the network.")
    return replace(record, mm_per_pixel=scale)
