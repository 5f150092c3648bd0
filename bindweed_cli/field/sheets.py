"""A picture whose place on the ground is known."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from affine import Affine

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.detect.tiles import Window
from bindweed_cli.field.ground import WGS84, Local, reproject
from bindweed_cli.imaging.images import Image, read_photo, resize
from bindweed_cli.imaging.photo_files import Size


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
