"""The one photo loader, so that every command sees the same upright pixels."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.imaging.photo_files import Header, Size, read_header

Image = NDArray[Any]
"""Pixels as OpenCV has them: (height, width, 3) BGR bytes, unless a docstring says otherwise."""

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
# A few extraneous bytes are a webcam's padding. Hundreds are picture that was never reached.
_LOST_DATA = re.compile(
    r"(?i)premature end|bad \w+ code|instead of RST|\d{3} extraneous bytes|inconsistent progression"
)
_FILLER = 2**16 - 1  # the white that mosaics put around their data, whatever its depth


def read_photo(path: StrPath) -> Image:
    """Load a photo upright, as (height, width, 3) BGR bytes."""
    return read_reduced(path, lambda size: size)[0]


def read_reduced(path: StrPath, needed: Callable[[Size], Size]) -> tuple[Image, Header]:
    """Load a photo at no less than the size `needed` of it: libjpeg can skip most of the work."""
    header = read_header(path)
    spare = min(have / need for have, need in zip(header.size, needed(header.size), strict=True))
    factor = next((factor for factor in _REDUCTIONS if factor <= spare), 1)
    pixels = _jpeg(path, header, factor) if header.is_jpeg else _other_format(path, header)
    if pixels is None:
        raise BindweedError(f"{path} is cut short or damaged. Copy it again from its source.")
    if pixels.dtype == np.uint16:
        header = header._replace(bits=bit_depth(pixels))
        pixels = to_8_bits(pixels, header.bits)
    if pixels.dtype != np.uint8:
        raise BindweedError(f"{path} holds {pixels.dtype} values, whose white is unknown. Save it in 8 or 16 bits.")
    return _upright(pixels, header.orientation), header


def _upright(pixels: Image, orientation: int) -> Image:
    """OpenCV's versions differ in which formats they turn, so the header decides."""
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def _jpeg(path: StrPath, header: Header, factor: int) -> Image | None:
    """libjpeg paints lost data grey, with a warning that OpenCV drops and simplejpeg passes on."""
    data = Path(path).read_bytes()
    width, height = header.size[::-1] if header.orientation in (5, 6, 7, 8) else header.size
    try:
        return simplejpeg.decode_jpeg(data, "BGR", min_width=-(-width // factor), min_height=-(-height // factor))
    except ValueError as warning:
        if _LOST_DATA.search(str(warning)) or _is_cut_short(data):
            return None
    # Some cameras' files are odd, but whole.
    return _by_opencv(data, _REDUCTIONS.get(factor, cv2.IMREAD_COLOR))


def _other_format(path: StrPath, header: Header) -> Image | None:
    if header.format not in ("AVIF", "HEIF"):
        return _by_opencv(Path(path).read_bytes(), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    try:
        with PIL.Image.open(path) as photo:
            return cv2.cvtColor(np.asarray(photo.convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError):
        return None


def _by_opencv(data: bytes, flags: int) -> Image | None:
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)


def read_small(path: StrPath, longest: int) -> Image:
    """Load a photo reduced, if need be, to this longer side."""
    pixels, header = read_reduced(path, lambda size: shrunk(size, longest))
    return resize(pixels, shrunk(header.size, longest))


def read_alpha(path: StrPath) -> Image | None:
    """Return a photo's upright opacity as (height, width) bytes, or None if nothing in it is transparent."""
    with PIL.Image.open(path) as photo:
        if not photo.has_transparency_data:
            return None
        alpha = np.array(photo.convert("RGBA").getchannel("A"))
    return _upright(alpha, read_header(path).orientation) if alpha.min() < 128 else None


def _is_cut_short(jpeg: bytes) -> bool:
    """Tell whether the first scan never ends: libjpeg would paint the missing part grey."""
    position = 2
    while jpeg[position : position + 1] == b"\xff" and jpeg[position + 1 : position + 2] != b"\xda":
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
    return jpeg.rfind(b"\xff\xd9", position) < 0


def resize(image: Image, size: Size) -> Image:
    """Resize without aliasing. Halving first is several times faster than one area resize."""
    while image.shape[1] >= 2 * size[0] + size[0] // 2 and image.shape[0] >= 2 * size[1] + size[1] // 2:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if size_of(image) == size else cv2.resize(image, size)


def with_longer_side(image: Image, side: int) -> Image:
    scale = side / max(size_of(image))
    return resize(image, (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))))


def size_of(image: Image) -> Size:
    return image.shape[1], image.shape[0]


def shrunk(size: Size, longest: int) -> Size:
    """Scale a size down, never up, until its longer side is `longest`."""
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def encode_jpeg(image: Image, quality: int = 90, comment: bytes = b"") -> bytes:
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
    if not comment:
        return data
    after_jfif = 4 + int.from_bytes(data[4:6], "big")
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
    return data[:after_jfif] + segment + data[after_jfif:]


def bit_depth(values: NDArray[Any]) -> int:
    """Return the least depth that holds 16-bit values. Cameras store 10, 12 or 14 bits in 16 without saying so."""
    highest = int(values.max(initial=0, where=values != _FILLER))
    return next(bits for bits in (8, 10, 12, 14, 16) if highest < 2**bits)


def to_8_bits(values: NDArray[Any], bits: int | None = None) -> NDArray[np.uint8]:
    """Keep each value's top 8 bits. Give every window of one picture the `bit_depth` of the whole."""
    return np.minimum(values >> ((bits or bit_depth(values)) - 8), 255).astype(np.uint8)
