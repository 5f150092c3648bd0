"""GeoTIFF mosaics, read by window."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from bindweed_cli.core.boxes import Flags
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.detect.tiles import Window
from bindweed_cli.field.sheets import Sheet
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size

_GDAL_CACHE_BYTES = 2**26
_FILLER_SIDE = 15  # a smaller patch is a shadow or a glint


@dataclass(frozen=True)
class Mosaic(Sheet):
    bands: tuple[int, ...]  # blue, green, red
    white: int

    def read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        if (read := self._read(window, size)) is None:
            return None
        pixels, has_data = cv2.merge(list(read[0])), read[1]
        if pixels.dtype != np.uint8:
            pixels = cv2.convertScaleAbs(pixels, alpha=255 / self.white)
        if _filler(np.ascontiguousarray(pixels[::_FILLER_SIDE, ::_FILLER_SIDE])).any():
            has_data &= cv2.morphologyEx(_filler(pixels), cv2.MORPH_OPEN, np.ones((_FILLER_SIDE,) * 2, np.uint8)) == 0
        if not has_data.all():
            pixels[~has_data] = 128
        return (pixels, has_data) if has_data.any() else None

    def _read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        left, top, right, bottom = window
        area: dict[str, Any] = {"window": ((top, bottom), (left, right)), "out_shape": size[::-1]}
        resampling = Resampling.average if size[0] < right - left else Resampling.bilinear
        try:
            # Opened for each window, since a GDAL data set cannot be shared between threads.
            with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), rasterio.open(self.path) as file:
                if _is_hole(file, window):
                    return None
                has_mask = MaskFlags.all_valid not in file.mask_flag_enums[0]
                has_data = file.read_masks(self.bands, **area).any(axis=0) if has_mask else np.ones(size[::-1], bool)
                return (file.read(self.bands, resampling=resampling, **area), has_data) if has_data.any() else None
        except rasterio.RasterioIOError:
            raise BindweedError(
                f"{self.path} is cut short or damaged near pixel {left},{top}. Export it again."
            ) from None


def _filler(pixels: Image) -> Image:
    """Mark pure black and pure white, with which mosaics without a mask fill their corners."""
    return cv2.bitwise_or(*(cv2.inRange(pixels, (level,) * 3, (level,) * 3) for level in (0, 255)))


def _is_hole(file: Any, window: Window) -> bool:
    """Tell whether a sparse file stores none of a window's blocks."""
    left, top, right, bottom = window
    height, width = file.block_shapes[0]
    blocks = (
        (x, y)
        for y in range(top // height, (bottom - 1) // height + 1)
        for x in range(left // width, (right - 1) // width + 1)
    )
    return not any(file.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", 1) for x, y in blocks)


def open_mosaic(path: str) -> Mosaic | None:
    """Return a GeoTIFF as a sheet, or None for any other photo."""
    if not path.lower().endswith((".tif", ".tiff")):
        return None
    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path, driver="GTiff") as file:
            if not file.crs:
                return None
            colours = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)
            bands = (
                tuple(file.colorinterp.index(one) + 1 for one in colours)
                if set(colours) <= set(file.colorinterp)
                else (3, 2, 1)
            )
            if file.count < 3 or file.dtypes[0] not in ("uint8", "uint16"):
                raise BindweedError(
                    f"{path} has {file.count} bands of {file.dtypes[0]}. Export it as RGB, in 8 or 16 bits."
                )
            if not (file.crs.is_geographic or file.crs.is_projected):
                raise BindweedError(
                    f"{path} has local coordinates, which are tied to no place. Export it in UTM or WGS 84."
                )
            mosaic = Mosaic(
                os.path.abspath(path), (file.width, file.height), file.transform, file.crs.to_wkt(), 0.5, bands, 255
            )
            is_deep = file.dtypes[0] == "uint16"
    except rasterio.RasterioIOError:
        raise BindweedError(f"{path} is not a GeoTIFF that can be read.") from None
    return replace(mosaic, white=_white_level(mosaic)) if is_deep else mosaic


def _white_level(mosaic: Mosaic) -> int:
    """Find how many of the 16 bits the camera used, from a sample of windows."""
    (width, height), side, brightest, sampled = mosaic.size, 1024, 255, 0
    corners = [(left, top) for top in range(0, height, side) for left in range(0, width, side)]
    for left, top in np.random.default_rng(0).permutation(corners).tolist():
        if (read := mosaic._read((left, top, min(width, left + side), min(height, top + side)), (256, 256))) and read[
            0
        ].any():
            brightest, sampled = max(brightest, int(np.quantile(read[0][:, read[1]], 0.999))), sampled + 1
        if sampled == 16:
            break
    return 2 ** brightest.bit_length() - 1
