"""GeoTIFF mosaics, read by window."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import cv2
import numpy as np
import rasterio
import simplejpeg
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.detect.tiling import Window
from bindweed_cli.field.tiles import GeoImage
from bindweed_cli.imaging.images import Image, bit_depth, resize, to_8_bits
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import clear_vegetation

_POSITION_ERROR_M = 0.5
_GDAL_CACHE_BYTES = 2**26
_FILLER_SIDE = 15  # a smaller patch is a shadow or a glint
_SAMPLES, _SAMPLE_SIDE = 24, 512

Bands = tuple[int, ...]
"""The numbers of the red, green and blue bands, from 1."""

_COLOURS = ("red", "green", "blue")
_WORDS = {
    "other": r"edge|rededge|re|nir|ir|infra\w*|thermal|lwir|pan\w*|coastal|ndvi|ndre|dsm",
    "alpha": r"alpha|mask",
    "red": r"red|r|rot|rouge|rojo",
    "green": r"green|g|grün|vert|verde",
    "blue": r"blue|b|blau|bleu|azul",
}
_NANOMETRES = {"blue": range(440, 510), "green": range(510, 590), "red": range(600, 690)}


@dataclass(frozen=True, eq=False)
class Mosaic(GeoImage):
    bands: Bands
    bits: int = 8

    def read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        # Opened for each window, since a GDAL data set cannot be shared between threads.
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), rasterio.open(self.path) as file:
            stored = self._stored(file, window, size)
        if stored is None:
            return None
        pixels, has_data = stored
        if pixels.dtype != np.uint8:
            pixels = to_8_bits(pixels, self.bits)
        _clear_filler(has_data, pixels)
        if has_data.all():
            return pixels, has_data
        pixels[~has_data] = 128
        return (pixels, has_data) if has_data.any() else None

    def ground_samples(self, file: Any) -> Iterator[tuple[Image, Flags]]:
        """Yield windows in a random order, as they are stored, and where they show ground."""
        width, height = self.size
        corners = list(product(range(0, width, _SAMPLE_SIDE), range(0, height, _SAMPLE_SIDE)))
        for left, top in np.random.default_rng(0).permutation(corners).tolist():
            size = min(_SAMPLE_SIDE, width - left), min(_SAMPLE_SIDE, height - top)
            stored = self._stored(file, (left, top, left + size[0], top + size[1]), size)
            if stored is not None:
                pixels, has_data = stored
                has_data &= ~_has_filler_colour(pixels)
                if has_data.any():
                    yield pixels, has_data

    def _stored(self, file: Any, window: Window, size: Size) -> tuple[Image, Flags] | None:
        # Only tiles are asked for: GDAL splits a large strip into rows, which have no offset of their own.
        if file.block_shapes[0][1] < file.width and not any(_stored_blocks(file, window)):
            return None
        left, top, right, bottom = window
        spans, has_data = ((top, bottom), (left, right)), np.ones(size[::-1], bool)
        try:
            if MaskFlags.all_valid not in file.mask_flag_enums[self.bands[0] - 1]:
                has_data = file.read_masks(self.bands, out_shape=size[::-1], window=spans).any(axis=0)
            if not has_data.any():
                return None
            # At under half the size, GDAL may have an overview to read instead.
            if self.bands == (1, 2, 3) and has_jpeg_tiles(file) and 2 * size[0] > right - left:
                return resize(_read_jpeg_tiles(file, window), size), has_data
            pixels = np.empty((*size[::-1], 3), file.dtypes[0])
            resampling = Resampling.average if size[0] < right - left else Resampling.bilinear
            file.read(self.bands[::-1], out=pixels.transpose(2, 0, 1), window=spans, resampling=resampling)
        except (rasterio.RasterioIOError, ValueError):
            raise BindweedError(
                f"{self.path} is cut short or damaged near pixel {left},{top}. Export it again."
            ) from None
        return pixels, has_data


def _has_filler_colour(pixels: Image) -> Flags:
    """Mark greys, from black to white, and colours that hold no green."""
    blue, green, red = cv2.split(pixels)
    return ((blue == green) & (green == red)) | (green == 0)


def _clear_filler(has_data: Flags, pixels: Image) -> None:
    """Unmark the patches of one flat colour with which mosaics that have no mask fill their corners."""

    def flat_filler(some: Image, side: int) -> Image:
        square, green = np.ones((side, side), np.uint8), np.ascontiguousarray(some[..., 1])
        is_flat = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, square) == 0
        return cv2.dilate(cv2.erode(_has_filler_colour(some).view(np.uint8), square) * is_flat, square)

    step = _FILLER_SIDE // 2  # a look at these few spares most windows the rest
    if flat_filler(np.ascontiguousarray(pixels[::step, ::step]), 2).any():
        has_data &= flat_filler(pixels, _FILLER_SIDE) == 0


def open_mosaic(path: str, bands: Bands | None = None) -> Mosaic | None:
    """Return a GeoTIFF as an image, or None for any other photo."""
    if not path.lower().endswith((".tif", ".tiff")):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), rasterio.open(path, driver="GTiff") as file:
                return _mosaic(file, bands) if file.crs else None
    except rasterio.RasterioIOError:
        raise BindweedError(f"{path} is not a GeoTIFF that can be read.") from None


def _mosaic(file: Any, bands: Bands | None) -> Mosaic:
    path, kind = file.name, file.dtypes[0]
    if file.count < 3 or kind not in ("uint8", "uint16"):
        raise BindweedError(f"{path} has {plural(file.count, 'band')} of {kind}. Export it as RGB, in 8 or 16 bits.")
    if not (file.crs.is_geographic or file.crs.is_projected):
        raise BindweedError(f"{path} has local coordinates, which are tied to no place. Export it in UTM or WGS 84.")
    if bands and max(bands) > file.count:
        raise BindweedError(f"{path} has no band {max(bands)}: it has {file.count}.")
    bands = bands or _named_bands(file)
    size, to_crs = (file.width, file.height), np.reshape(tuple(file.transform), (3, 3))
    mosaic = Mosaic(os.path.abspath(path), size, to_crs, file.crs.to_wkt(), _POSITION_ERROR_M, bands or (1, 2, 3))
    if kind == "uint8" and bands:
        return mosaic
    samples = list(islice(mosaic.ground_samples(file), _SAMPLES))
    if kind == "uint16" and samples:
        ground = np.concatenate([pixels[::2, ::2][has_data[::2, ::2]] for pixels, has_data in samples])
        # The brightest few may be blends of the ground and its filler.
        mosaic = replace(mosaic, bits=bit_depth(np.sort(ground, axis=None)[: ground.size * 999 // 1000]))
    if not bands:
        if not any(_looks_like_a_field(to_8_bits(pixels, mosaic.bits)) for pixels, _ in samples):
            raise _unknown_bands(file)
        notes.info(f"{path} does not name its bands. They are read as red, green and blue, which its colours bear out.")
    return mosaic


def _named_bands(file: Any) -> Bands | None:
    """Choose by descriptions and tags. Return None for a file of three bands that it says nothing about."""
    # Descriptions come first, since GDAL tags any three bands of bytes as RGB.
    kinds = [_described(text or "") or tag.name for text, tag in zip(file.descriptions, file.colorinterp, strict=True)]
    if all(kinds.count(colour) == 1 for colour in _COLOURS):
        return tuple(kinds.index(colour) + 1 for colour in _COLOURS)
    unnamed = {ColorInterp.gray.name, ColorInterp.undefined.name}
    if set(kinds[:3]) <= unnamed and set(kinds[3:]) <= {"alpha"}:
        return None
    raise _unknown_bands(file)


def _unknown_bands(file: Any) -> BindweedError:
    listed = ", ".join(text or tag.name for text, tag in zip(file.descriptions, file.colorinterp, strict=True))
    return BindweedError(
        f"{file.name} does not name one red, one green and one blue band: it has {listed}. "
        "If it holds all three, give their numbers in that order with --bands."
    )


def _looks_like_a_field(bgr: Image) -> bool:
    """Tell whether bands bear out their order: soil and leaves are both poor in blue, and only leaves are green."""
    blue, green, red, _ = cv2.mean(bgr)
    return blue < 0.95 * min(green, red) and bool(clear_vegetation(bgr).any())


def _described(text: str) -> str | None:
    words = re.findall(r"[^\W_]+", text.lower())
    for kind, pattern in _WORDS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    wavelength = re.search(r"(\d{3})(\.\d+)?\s*nm", text.lower())
    if wavelength is None:
        return None
    return next((colour for colour, span in _NANOMETRES.items() if int(wavelength[1]) in span), "other")


def has_jpeg_tiles(file: Any) -> bool:
    is_ycbcr = file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION") == "YCbCr JPEG"
    return is_ycbcr and file.dtypes == ("uint8",) * 3 and file.block_shapes[0][1] < file.width


def _stored_blocks(file: Any, window: Window) -> Iterator[tuple[int, int, int]]:
    """Yield the column, row and file offset of a window's blocks, but for those that a sparse file leaves out."""
    left, top, right, bottom = window
    height, width = file.block_shapes[0]
    for y, x in product(
        range(top // height, (bottom - 1) // height + 1), range(left // width, (right - 1) // width + 1)
    ):
        offset = file.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", 1)
        if offset:
            yield x, y, int(offset)


def _read_jpeg_tiles(file: Any, window: Window) -> Image:
    """Return a window's BGR bytes, twice as fast as rasterio's libjpeg does. A damaged tile raises ValueError."""
    left, top, right, bottom = window
    height, width = file.block_shapes[0]
    # The tiles share tables, which the file holds once, as a JPEG with no picture.
    start = bytes.fromhex(file.get_tag_item("JPEGTABLES", "TIFF", 1) or "FFD8FFD9")[:-2]
    pixels = np.zeros((bottom - top, right - left, 3), np.uint8)
    with open(file.name, "rb") as stored:
        for column, row, offset in _stored_blocks(file, window):
            stored.seek(offset)
            data = stored.read(int(file.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", 1)))
            tile = simplejpeg.decode_jpeg(start + data[2:], "BGR")
            x, y = column * width - left, row * height - top
            part = pixels[max(0, y) : y + height, max(0, x) : x + width]
            part[:] = tile[max(0, -y) :, max(0, -x) :][: part.shape[0], : part.shape[1]]
    return pixels
