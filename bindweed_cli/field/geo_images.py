"""A georeferenced image: a mosaic, or a drone's photo."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.detect.tiling import Window
from bindweed_cli.field.geometry import WGS84, Geometry, Local, reproject
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size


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
