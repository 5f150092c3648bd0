"""Georeferenced pictures, read by window: GeoTIFF mosaics and geotagged photos."""

import math
import os
import re
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from bindweed_cli.boxes import Flags, Floats
from bindweed_cli.detect.tiles import Window
from bindweed_cli.errors import BindweedError
from bindweed_cli.field.ground import WGS84, Local, reproject
from bindweed_cli.images import Image, read_photo, resize
from bindweed_cli.photo_files import Size, read_header

_GDAL_CACHE_MB = 64
_MOST_TILT = 10  # degrees from straight down
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


@dataclass(frozen=True)
class Sheet:
    path: str
    size: Size
    transform: Affine  # from pixels to `crs`
    crs: Any
    position_error_m: float  # what is usual without RTK or ground control

    def locate(self, pixels: Floats, crs: Any = WGS84) -> Floats:
        return reproject(
            pixels @ np.array(self.transform.column_vectors[:2]) + self.transform.column_vectors[2], self.crs, crs
        )

    @property
    def place(self) -> Local:
        return Local(*self.locate(np.array([self.size]) / 2)[0].tolist())

    @property
    def mm_per_pixel(self) -> Floats:
        """Across and down. They differ in a mosaic whose pixels are square in degrees."""
        centre, *steps = self.locate(np.array(self.size) / 2 + np.array([(0, 0), (1, 0), (0, 1)]), self.place.crs)
        return 1000 * np.linalg.norm(steps - centre, axis=1)

    def read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        """Return a window's BGR bytes at `size`, and where they show ground. None if none do."""
        left, top, right, bottom = window
        return resize(_photo(self.path)[top:bottom, left:right], size), np.ones(size[::-1], bool)


_photo = lru_cache(2)(read_photo)


@dataclass(frozen=True)
class Mosaic(Sheet):
    bands: tuple[int, ...]  # blue, green, red
    white: int

    def read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        if (read := self._read(window, size)) is None:
            return None
        pixels, has_data = cv2.convertScaleAbs(cv2.merge(list(read[0])), alpha=255 / self.white), read[1]
        # Mosaics without a mask fill their corners with black or white.
        is_filler = cv2.inRange(pixels, (0, 0, 0), (0, 0, 0)) | cv2.inRange(pixels, (255, 255, 255), (255, 255, 255))
        has_data &= cv2.morphologyEx(is_filler, cv2.MORPH_OPEN, np.ones((15, 15), np.uint8)) == 0
        if not has_data.all():
            pixels[~has_data] = 128
        return (pixels, has_data) if has_data.any() else None

    def _read(self, window: Window, size: Size) -> tuple[Image, Flags] | None:
        left, top, right, bottom = window
        area: dict[str, Any] = {"window": ((top, bottom), (left, right)), "out_shape": size[::-1]}
        resampling = Resampling.average if size[0] < right - left else Resampling.bilinear
        try:
            # Opened for each window, since a GDAL data set cannot be shared between threads.
            with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_MB), rasterio.open(self.path) as file:
                if _is_hole(file, window):
                    return None
                has_mask = MaskFlags.all_valid not in file.mask_flag_enums[0]
                has_data = file.read_masks(self.bands, **area).any(axis=0) if has_mask else np.ones(size[::-1], bool)
                return (file.read(self.bands, resampling=resampling, **area), has_data) if has_data.any() else None
        except rasterio.RasterioIOError:
            raise BindweedError(
                f"{self.path} is cut short or damaged near pixel {left},{top}. Export it again."
            ) from None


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
    """Return a GeoTIFF as a sheet, or None for a TIFF with no coordinate system."""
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


def open_photo(path: str, height_m: float | None, heading: float | None) -> Sheet:
    """Place a photo that looks straight down on level ground. Given values stand in for missing tags."""
    width, height = size = read_header(path).size
    with PIL.Image.open(path) as photo:
        exif, xmp = photo.getexif(), photo.info.get("xmp", b"")
        gps, camera = exif.get_ifd(PIL.ExifTags.IFD.GPSInfo), exif.get_ifd(PIL.ExifTags.IFD.Exif)

    def drone(tag: str) -> float | None:
        return (
            float(found[1])
            if (found := re.search(tag.encode() + rb"""(?:=["']|>)\s*([-+]?\d+\.?\d*)""", xmp))
            else None
        )

    tags = PIL.ExifTags.GPS
    place = [
        _degrees(gps.get(value), gps.get(side))
        for value, side in ((tags.GPSLongitude, tags.GPSLongitudeRef), (tags.GPSLatitude, tags.GPSLatitudeRef))
    ]
    if not (abs(place[0]) <= 180 and abs(place[1]) <= 90 and any(place)):
        raise BindweedError(f"{path} has no GPS position. Give geotagged photos, or a GeoTIFF.")
    if (height_m := height_m or drone("RelativeAltitude") or 0) <= 0:
        raise BindweedError(
            f"{path} does not record its height above the ground, and GPS altitude is above the sea. Give --height."
        )
    if (pitch := drone("GimbalPitchDegree")) is not None and abs(pitch + 90) > _MOST_TILT:
        raise BindweedError(
            f"{path} looks {abs(pitch + 90):.0f} degrees away from straight down. Make a mosaic from such photos first."
        )
    if (
        heading := next(
            (one for one in (heading, drone("GimbalYawDegree"), gps.get(tags.GPSImgDirection)) if one is not None), None
        )
    ) is None:
        raise BindweedError(f"{path} does not record which way its top edge faces. Give --heading.")
    metres = height_m / _focal_pixels(camera, size, path)
    transform = (
        Affine.rotation(-float(heading)) @ Affine.scale(metres, -metres) @ Affine.translation(-width / 2, -height / 2)
    )
    return Sheet(os.path.abspath(path), size, transform, Local(*place).crs.to_wkt(), 5.0)


def _degrees(parts: Any, side: str | None) -> float:
    if not isinstance(parts, tuple) or not side:
        return math.nan
    return sum(float(part) / 60**place for place, part in enumerate(parts)) * (-1 if side[0] in "SW" else 1)


def _focal_pixels(camera: dict[int, Any], size: Size, path: str) -> float:
    tags = PIL.ExifTags.Base
    if equivalent := camera.get(tags.FocalLengthIn35mmFilm):
        # It is quoted for the whole sensor, which is 4:3 when a picture is cropped wider than 3:2.
        longer, shorter = max(size), min(size)
        return (
            float(equivalent)
            * math.hypot(longer, shorter if longer < 1.6 * shorter else 0.75 * longer)
            / _FULL_FRAME_DIAGONAL
        )
    focal, density, unit = (
        camera.get(tag) for tag in (tags.FocalLength, tags.FocalPlaneXResolution, tags.FocalPlaneResolutionUnit)
    )
    if not focal or not density or unit not in _MM_PER_UNIT:
        raise BindweedError(
            f"{path} does not record its field of view, so its plants cannot be placed. Make a mosaic first."
        )
    original = max(camera.get(tags.ExifImageWidth, 0), camera.get(tags.ExifImageHeight, 0)) or max(size)
    return float(focal) * float(density) / _MM_PER_UNIT[unit] * max(size) / original


def open_sheet(path: str, height_m: float | None, heading: float | None) -> Sheet:
    return (path.lower().endswith((".tif", ".tiff")) and open_mosaic(path)) or open_photo(path, height_m, heading)
