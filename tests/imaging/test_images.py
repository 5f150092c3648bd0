import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from samples import photo, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import read_photo, read_reduced
from bindweed_cli.imaging.photo_files import is_photo, read_header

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
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_in_sixteen_bits_gives_the_same_pixels(path, bits):
    stored, expected = (GRADIENT / 255 * (2**bits - 1)).round().astype(np.uint16), GRADIENT.copy()
    stored[:5], expected[:5] = 65535, 255  # filler
    cv2.imwrite(path, stored)
    assert (read_photo(path) == expected).all()


def test_floats_are_not_guessed_at():
    cv2.imwrite("a.tif", GRADIENT[..., 0].astype(np.float32) / 255)
    with pytest.raises(BindweedError, match=r"8 or 16 bits|damaged"):
        read_photo("a.tif")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("filling", [b"", bytes(4096)])
@pytest.mark.parametrize("start", [3000, 11000])
def test_a_jpeg_with_a_missing_middle_is_refused(options, filling, start):
    data = photo("a.jpg", (200, 200), **options).read_bytes()
    with pytest.raises(BindweedError, match="damaged"):
        read_photo(write("a.jpg", data[:start] + filling + data[start + 4096 :]))


@pytest.mark.parametrize("padding", [b"", bytes(20)])
@pytest.mark.parametrize(("needed", "flag"), [(203, cv2.IMREAD_COLOR), (50, cv2.IMREAD_REDUCED_COLOR_4)])
def test_a_whole_jpeg_has_opencvs_pixels(padding, needed, flag):
    data = photo("a.jpg", (203, 101)).read_bytes()
    write("b.jpg", data[:-2] + padding + data[-2:])
    assert (read_reduced("b.jpg", lambda size: (needed, 1))[0] == cv2.imread("a.jpg", flag)).all()


@pytest.mark.parametrize(
    ("name", "form"), [("a.jfif", "JPEG"), ("a.MPO", "MPO"), ("a.avif", "AVIF"), ("a.HEIC", "HEIF")]
)
def test_the_formats_of_phones_and_browsers_come_out_upright(name, form):
    if form == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    if form == "AVIF":
        pytest.importorskip("PIL._avif")
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(GRADIENT).save(name, form, exif=exif.tobytes(), quality=95)
    assert is_photo(name)
    assert read_header(name).size == (40, 60)
    assert np.abs(read_photo(name)[..., ::-1] - np.rot90(GRADIENT, -1).astype(int)).mean() < 4
    with pytest.raises(BindweedError):
        read_photo(write(name, Path(name).read_bytes()[:-60]))


def test_heic_without_its_package_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BindweedError, match="pip install pillow-heif"):
        read_photo(write("a.heic"))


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


@pytest.mark.parametrize("exif", [b"Exif\0\0MM\0*\0\0\0\x08\0\0\0\0\0\0", b"Exif\0\0damaged"])
def test_only_exif_turns_a_photo(exif):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    PIL.Image.new("RGB", (96, 64)).save("a.jpg", exif=exif, xmp=xmp)
    assert read_header("a.jpg").size == (96, 64)
    assert read_photo("a.jpg").shape == cv2.imread("a.jpg").shape
