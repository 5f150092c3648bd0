"""A GeoTIFF's JPEG tiles, decoded directly: the libjpeg in rasterio's wheels takes over twice as long."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import simplejpeg

from bindweed_cli.detect.tiling import Window
from bindweed_cli.imaging.images import Image


def has_jpeg_tiles(file: Any) -> bool:
    is_ycbcr = file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION") == "YCbCr JPEG"
    return is_ycbcr and file.dtypes == ("uint8",) * 3 and file.block_shapes[0][1] < file.width


def stored_blocks(file: Any, window: Window) -> Iterator[tuple[int, int, int]]:
    """Yield the column, row and file offset of a window's blocks, but for those that a sparse file leaves out."""
    left, top, right, bottom = window
    height, width = file.block_shapes[0]
    for y, x in product(
        range(top // height, (bottom - 1) // height + 1), range(left // width, (right - 1) // width + 1)
    ):
        offset = file.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", 1)
        if offset:
            yield x, y, int(offset)


def read_jpeg_tiles(file: Any, window: Window) -> Image:
    """Return a window's BGR bytes. A damaged tile raises ValueError."""
    left, top, right, bottom = window
    height, width = file.block_shapes[0]
    # The tiles share tables, which the file holds once, as a JPEG with no picture.
    start = bytes.fromhex(file.get_tag_item("JPEGTABLES", "TIFF", 1) or "FFD8FFD9")[:-2]
    pixels = np.zeros((bottom - top, right - left, 3), np.uint8)
    with open(file.name, "rb") as stored:
        for column, row, offset in stored_blocks(file, window):
            stored.seek(offset)
            data = stored.read(int(file.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", 1)))
            tile = simplejpeg.decode_jpeg(start + data[2:], "BGR")
            x, y = column * width - left, row * height - top
            part = pixels[max(0, y) : y + height, max(0, x) : x + width]
            part[:] = tile[max(0, -y) :, max(0, -x) :][: part.shape[0], : part.shape[1]]
    return pixels
