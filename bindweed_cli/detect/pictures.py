"""What a detector is shown: an array, or a photo's file that it may decode again to look closer."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.imaging.images import Image, read_reduced, size_of
from bindweed_cli.imaging.photo_files import Header, Size

_TO_BGR = {(): cv2.COLOR_GRAY2BGR, (1,): cv2.COLOR_GRAY2BGR, (3,): None, (4,): cv2.COLOR_BGRA2BGR}


@dataclass
class Picture:
    pixels: Image  # the largest that have been decoded
    header: Header
    path: StrPath | None = None

    @staticmethod
    def read(path: StrPath, needed_size: Callable[[Size], Size]) -> "Picture":
        return Picture(*read_reduced(path, needed_size), path)

    @staticmethod
    def of(image: "Image | Picture") -> "Picture":
        """Take BGR, BGRA or grey bytes."""
        if isinstance(image, Picture):
            return image
        if not isinstance(image, np.ndarray):
            raise _wrong_image(type(image).__name__)
        if image.dtype != np.uint8 or image.ndim < 2 or not image.size or image.shape[2:] not in _TO_BGR:
            raise _wrong_image(f"{image.dtype} of shape {image.shape}")
        conversion = _TO_BGR[image.shape[2:]]
        pixels = image if conversion is None else cv2.cvtColor(image, conversion)
        return Picture(pixels, Header(size_of(pixels), format="", orientation=1, is_annotated=False))

    @property
    def size(self) -> Size:
        """The photo's own, however it was decoded."""
        return self.header.size

    def at_least(self, size: Size) -> Image:
        """Return the pixels, decoded again if they are smaller than `size` and the file has more."""
        if self.path and max(size_of(self.pixels)) < min(max(size), max(self.size)):
            self.pixels = read_reduced(self.path, lambda _: size)[0]
        return self.pixels


def _wrong_image(given: str) -> BindweedError:
    return BindweedError(f"An image must be a uint8 array of (height, width, 3) in BGR order, not {given}.")
