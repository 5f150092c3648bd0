import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from samples import photo, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import read_photo, read_reduced
from bindweed_cli.imaging.photo_files import read_header

GRADIENT = np.dstack([*np.meshgrid(np.arange(0, 240, 4), np.arange(0, 240, 6)), np.full((40, 60), 90)]).astype(np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_as_pillow_turns_it(suffix, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(GRADIENT).save(
        path := f"a.{suffix}", exif=exif, quality=98, **({"compression": "jpeg"} if suffix == "tif" else {})
    )
    expected = PIL.ImageOps.exif_transpose(PIL.Image.open(path))
    assert read_header(path).size == expected.size == ((40, 60) if orientation > 4 else (60, 40))
    assert np.abs(read_photo(path)[..., ::-1] - np.array(expected, int)).mean() < 3


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("CMYK", "jpg"), ("P", "png"), ("RGB", "bmp"), ("RGBA", "tif")]
)
def test_other_colour_modes(mode, suffix):
    (image := PIL.Image.fromarray(GRADIENT).convert(mode)).save(path := f"é {mode}.{suffix}")
    assert np.abs(read_photo(path)[..., ::-1] - np.array(image.convert("RGB"), int)).mean() < 3


@pytest.mark.parametrize("path", ["a.png", "a.tif"])
def test_sixteen_bits(path):
    cv2.imwrite(path, GRADIENT.astype(np.uint16) * 257)
    assert np.abs(read_photo(path) - GRADIENT.astype(int)).max() <= 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_truncated_photo_is_refused(name, share):
    data = photo(name, (200, 200)).read_bytes()
    with pytest.raises(BindweedError, match="cut short"):
        read_photo(write(name, data[: int(len(data) * share)]))


def test_bytes_after_a_jpeg_do_no_harm():
    assert (
        read_photo(photo("a.jpg")) == read_photo(write("b.jpg", photo("a.jpg").read_bytes() + b"a phone's trailer"))
    ).all()


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_bomb_is_refused_from_its_header(side):
    data = bytearray(photo("a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(BindweedError, match="250,000,000 pixels"):
        read_photo(write("a.png", bytes(data)))


def test_a_jpeg_is_decoded_no_larger_than_needed():
    pixels, header = read_reduced(photo("a.jpg", (800, 400)), lambda size: (150, 75))
    assert (pixels.shape, header.size) == ((100, 200, 3), (800, 400))
