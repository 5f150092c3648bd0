"""Placing a geotagged photo on the ground."""

import math
import os
import re
from typing import Any

import PIL.ExifTags
import PIL.Image
from affine import Affine

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.ground import Local
from bindweed_cli.field.sheets import Sheet
from bindweed_cli.imaging.photo_files import Size, read_header

_MOST_TILT = 10  # degrees from straight down
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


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
