"""Fitting a photo to the network's input, and boxes back to the photo."""

from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record
from bindweed_cli.twostage.wiener import wiener

PADDING_GREY = 128
_BAND = 24


class Fitted(NamedTuple):
    pixels: Image  # bytes, or floats from 0 to 255 on Darknet's path
    content: Size  # the photo's part of them
    margin: tuple[float, float]  # at the left and top

    def to_photo(self, xyxy: Floats) -> Floats:
        """Turn corners in network pixels into fractions of the photo."""
        return (xyxy - np.array(self.margin * 2)) / np.array(self.content * 2)


def fit(image: Image, record: Record) -> Fitted:
    width, height = content = record.working_size(size_of(image))
    if record.as_darknet:
        across, down = record.size[0] - width, record.size[1] - height
        pixels = _padded(darknet_resize(image, content), across // 2, down // 2, across, down, 127.5)
        return Fitted(pixels, content, (across / 2, down / 2))  # Darknet pastes at the floor, but reads back the half
    # A 3:2 photo runs as a 3:2 input: only as much padding as the strides need.
    pixels = wiener(resize(image, content), record.wiener)
    pixels = _padded(pixels, 0, 0, -width % record.stride, -height % record.stride, PADDING_GREY)
    return Fitted(pixels, content, (0, 0))


def _padded(image: Image, left: int, top: int, across: int, down: int, grey: float) -> Image:
    if not across and not down:
        return image
    return cv2.copyMakeBorder(image, top, down - top, left, across - left, cv2.BORDER_CONSTANT, value=(grey,) * 3)


def darknet_resize(image: Image, size: Size) -> Image:
    """Resize as Darknet does: bilinear on floats, corners aligned, with no anti-aliasing."""
    left, right, across = _neighbours(image.shape[1], size[0])
    top, bottom, down = _neighbours(image.shape[0], size[1])
    left, right = ((3 * columns[:, None] + np.arange(3)).ravel() for columns in (left, right))
    across, resized = across.repeat(3), np.empty((size[1], 3 * size[0]), np.float32)
    # A band at a time stays in the cache, and only the needed bytes become floats.
    for band in (slice(start, start + _BAND) for start in range(0, size[1], _BAND)):
        rows = image[np.append(top[band], bottom[band])].reshape(-1, 3 * image.shape[1])
        near, far = (rows.take(columns, axis=1, mode="clip").astype(np.float32) for columns in (left, right))
        upper, lower = np.split(_blended(near, far, across), 2)
        resized[band] = _blended(upper, lower, down[band, None])
    return resized.reshape(size[1], size[0], 3)


def _blended(near: Floats, far: Floats, share: Floats) -> Floats:
    """Interpolate, in the memory of `far`."""
    far -= near
    far *= share
    far += near
    return far


def _neighbours(source: int, target: int) -> tuple[Ints, Ints, Floats]:
    positions = np.arange(target, dtype=np.float32) * (np.float32(source - 1) / np.float32(max(target - 1, 1)))
    before = np.minimum(positions.astype(np.int64), source - 1)
    return before, np.minimum(before + 1, source - 1), (positions - before).astype(np.float32)
