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
_ULTRALYTICS_GREY = 114
_BAND = 24


class Fitted(NamedTuple):
    pixels: Image  # bytes, or for Darknet floats from 0 to 255
    content: Size  # the photo's part of them
    margin: tuple[float, float]  # at the left and top

    def to_photo(self, xyxy: Floats) -> Floats:
        """Turn corners in network pixels into fractions of the photo."""
        return (xyxy - np.array(self.margin * 2)) / np.array(self.content * 2)


def fit(image: Image, record: Record, content: Size | None = None) -> Fitted:
    """Fit as bindweed trains. `content` is a size to stretch to, in place of the record's own."""
    content = content or record.working_size(size_of(image))
    # A 3:2 photo runs as a 3:2 input: only as much padding as the strides need.
    spare = _spare(content, record, to_full_input=record.fixed_input)
    return Fitted(_padded(wiener(resize(image, content), record.wiener), (0, 0), spare, PADDING_GREY), content, (0, 0))


def fit_as_darknet(image: Image, record: Record, content: Size | None = None) -> Fitted:
    is_whole = content is None
    content = content or record.working_size(size_of(image))
    across, down = spare = _spare(content, record, to_full_input=is_whole or record.fixed_input)
    pixels = _padded(darknet_resize(image, content), (across // 2, down // 2), spare, 127.5)
    return Fitted(pixels, content, (across / 2, down / 2))  # Darknet pastes at the floor, but reads back the half


def fit_as_ultralytics(image: Image, record: Record, content: Size | None = None) -> Fitted:
    width, height = size_of(image)
    scale = min(record.size[0] / width, record.size[1] / height)
    content = content or (max(1, round(width * scale)), max(1, round(height * scale)))
    across, down = spare = _spare(content, record, to_full_input=record.fixed_input)
    margin = across // 2, down // 2
    return Fitted(_padded(cv2.resize(image, content), margin, spare, _ULTRALYTICS_GREY), content, margin)


def _spare(content: Size, record: Record, *, to_full_input: bool) -> Size:
    if to_full_input:
        return record.size[0] - content[0], record.size[1] - content[1]
    return -content[0] % record.stride, -content[1] % record.stride


def _padded(image: Image, margin: Size, spare: Size, grey: float) -> Image:
    if not any(spare):
        return image
    (left, top), (across, down) = margin, spare
    return cv2.copyMakeBorder(image, top, down - top, left, across - left, cv2.BORDER_CONSTANT, value=(grey,) * 3)


def darknet_resize(image: Image, size: Size) -> Image:
    """Resize as Darknet does: bilinear on floats, corners aligned, with no anti-aliasing."""
    if size_of(image) == size:
        return image.astype(np.float32)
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
