"""Placing a geotagged photo on the ground."""

import math
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.detect.tiling import Window
from bindweed_cli.field.geometry import Local
from bindweed_cli.field.tiles import GeoImage
from bindweed_cli.imaging.images import Image, read_photo, resize
from bindweed_cli.imaging.photo_files import Size, read_header

_MOST_TILT = 10  # degrees from straight down
_POSITION_ERROR_M = 5.0
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_SENSOR_WIDTHS_MM = 3.5, 60
_LENS_TOLERANCE = 0.12  # makers round the 35 mm equivalent, and some quote it by width
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_XMP_NUMBER = re.compile(rb"""(\w+)(?:=["']|>)\s*([-+]?\d+\.?\d*)""")
_USE_ORIGINALS = "Use the camera's own files, or make a mosaic first."

_pixels = lru_cache(2)(read_photo)


@dataclass(frozen=True, eq=False)
class DronePhoto(GeoImage):
    has_gimbal_angles: bool  # false where the camera wrote zeros in their place

    def read(self, window: Window, size: Size) -> tuple[Image, Flags]:
        left, top, right, bottom = window
        return resize(_pixels(self.path)[top:bottom, left:right], size), np.ones(size[::-1], bool)


def open_photo(path: str, height_m: float | None, heading: float | None) -> DronePhoto:
    """Place a photo that looks down on level ground. A given height or heading replaces that of the tags."""
    header = read_header(path)
    with PIL.Image.open(path) as photo:
        exif, xmp = photo.getexif(), photo.info.get("xmp", b"")
        gps, camera = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
    drone = {name.decode(): float(value) for name, value in _XMP_NUMBER.findall(xmp)}
    yaw, pitch, roll = (drone.get(f"Gimbal{axis}Degree") for axis in ("Yaw", "Pitch", "Roll"))
    has_gimbal_angles = (yaw, pitch, roll) != (0, 0, 0)
    if not has_gimbal_angles:
        yaw, pitch = drone.get("FlightYawDegree"), None
    elif yaw is None:
        yaw = _number(gps.get(GPS.GPSImgDirection))
    pitch, roll = -90 if pitch is None else pitch, roll or 0
    if abs(pitch + 90) > _MOST_TILT:
        raise BindweedError(
            f"{path} looks {abs(pitch + 90):.0f} degrees away from straight down. Make a mosaic from such photos first."
        )
    place, focal = _place(gps), _focal_pixels(camera, header.size, path)
    if heading is not None:
        yaw = heading - roll
    elif yaw is not None and (header.orientation != 1 or header.size[1] > header.size[0]):
        raise BindweedError(f"{path} is turned, so its tags may not say which way its top edge faces. Give --heading.")
    height_m = height_m or max(0, drone.get("RelativeAltitude", 0))
    if place is None or not focal:
        missing = "field of view" if place else "GPS position"
        raise BindweedError(f"{path} does not record its {missing}. Give the camera's own photos, or a GeoTIFF.")
    if not height_m or yaw is None:
        lacks = {"--height": not height_m, "--heading": yaw is None}
        missing = " and ".join(option for option in lacks if lacks[option])
        raise BindweedError(f"{path} lacks its height above the ground, or its top edge's heading. Give {missing}.")
    to_ground = _to_ground(header.size, focal, height_m, yaw, pitch, roll)
    return DronePhoto(os.path.abspath(path), header.size, to_ground, place.crs, _POSITION_ERROR_M, has_gimbal_angles)


def _to_ground(size: Size, focal: float, height_m: float, yaw: float, pitch: float, roll: float) -> Floats:
    """Return the matrix from pixels to metres east and north of the camera."""
    to_camera = np.array([(0, 0, focal), (1, 0, -size[0] / 2), (0, 1, -size[1] / 2)])  # forward, right, down
    about_x, about_y, about_z = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians([roll, pitch, yaw])))
    north, east, down = about_z @ about_y @ about_x @ to_camera
    return np.array([east, north, down / height_m])


def _number(value: Any) -> float | None:
    """EXIF writes 0/0 for what it does not know."""
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def _place(gps: dict[int, Any]) -> Local | None:
    longitude = _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef))
    latitude = _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef))
    is_fixed = abs(longitude) <= 180 and abs(latitude) <= 90 and (longitude or latitude)
    return Local(longitude, latitude) if is_fixed else None


def _degrees(parts: Any, side: str | None) -> float:
    if not isinstance(parts, tuple) or not side:
        return math.nan
    return sum(float(part) / 60**place for place, part in enumerate(parts)) * (-1 if side[0] in "SW" else 1)


def _focal_pixels(camera: dict[int, Any], size: Size, path: str) -> float | None:
    """Return the focal length in pixels. Editors update some of its tags and not others, so all must agree."""
    longer, shorter = max(size), min(size)
    recorded = sorted(_number(camera.get(tag)) or 0 for tag in (Base.ExifImageHeight, Base.ExifImageWidth))
    if all(recorded) and not math.isclose(recorded[1] / recorded[0], longer / shorter, rel_tol=0.01):
        raise BindweedError(
            f"{path} is {longer}x{shorter} pixels, but its tags say {recorded[1]:.0f}x{recorded[0]:.0f}. "
            f"It was cropped, so its field of view is unknown. {_USE_ORIGINALS}"
        )
    zoom = _number(camera.get(Base.DigitalZoomRatio)) or 1
    if zoom > 1.01:
        raise BindweedError(
            f"{path} has a digital zoom of {zoom:.3g}, which its lens's tags may or may not allow for. "
            "Fly without zoom, or make a mosaic first."
        )
    # The equivalent is quoted for the whole sensor, which is 4:3 when a picture is cropped wider than 3:2.
    diagonal = math.hypot(longer, shorter if longer < 1.6 * shorter else 0.75 * longer)
    by_equivalent = (_number(camera.get(Base.FocalLengthIn35mmFilm)) or 0) * diagonal / _FULL_FRAME_DIAGONAL
    lens_mm, density = (_number(camera.get(tag)) for tag in (Base.FocalLength, Base.FocalPlaneXResolution))
    unit_mm = _MM_PER_UNIT.get(camera.get(Base.FocalPlaneResolutionUnit, 2))
    if not (lens_mm and density and unit_mm):
        return by_equivalent
    sensor_mm = (recorded[1] or longer) / density * unit_mm
    by_sensor = lens_mm / sensor_mm * longer
    agree = math.isclose(by_equivalent or by_sensor, by_sensor, rel_tol=_LENS_TOLERANCE)
    if not (agree and _SENSOR_WIDTHS_MM[0] < sensor_mm < _SENSOR_WIDTHS_MM[1]):
        raise BindweedError(f"{path} has lens tags that contradict each other, as after resizing. {_USE_ORIGINALS}")
    return by_equivalent or by_sensor
