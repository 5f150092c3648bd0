"""What is known of a photo without its pixels: its name, and its header."""

import os
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath

Size = tuple[int, int]
"""Width and height."""

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
# Listed like photos, so that they fail by name and are never skipped in silence.
UNREADABLE_SUFFIXES = (".heic", ".heif")
ANNOTATED = b"bindweed annotated picture"

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    size: Size  # upright
    is_jpeg: bool
    orientation: int  # EXIF's, from 1 to 8
    is_annotated: bool


def check_not_annotated(path: str, header: Header) -> None:
    if header.is_annotated:
        raise BindweedError(f"{path} has boxes drawn on it by bindweed. Use the original photo.")


def is_photo(path: str) -> bool:
    return path.lower().endswith(PHOTO_SUFFIXES + UNREADABLE_SUFFIXES)


def read_header(path: StrPath) -> Header:
    """Read what is known of a photo without decoding it."""
    import PIL.Image  # work on labels alone never waits for it

    PIL.Image.MAX_IMAGE_PIXELS = limits.PHOTO_PIXELS  # its own guard stops below today's largest cameras
    too_large = f"{path} has more than {limits.PHOTO_PIXELS:,} pixels, the limit for one photo."
    try:
        with PIL.Image.open(path, formats=_FORMATS) as photo:
            width, height = photo.size
            # Pillow and OpenCV turn a TIFF themselves, and Pillow would decode a whole PNG to look for EXIF.
            orientation = photo.getexif().get(_ORIENTATION_TAG, 1) if "exif" in photo.info else 1
            if orientation in (5, 6, 7, 8):
                width, height = height, width
            is_annotated = photo.info.get("comment") == ANNOTATED
            header = Header((width, height), photo.format in ("JPEG", "MPO"), orientation, is_annotated)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise BindweedError(too_large) from None
    except (OSError, ValueError, SyntaxError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise BindweedError(f"{path}: {error.strerror}.") from None
        raise BindweedError(f"{path} is not a photo that can be read. Use JPEG, PNG, TIFF, BMP or WebP.") from None
    if width * height > limits.PHOTO_PIXELS:
        raise BindweedError(too_large)
    return header


def stem_of(path: str) -> str:
    """Return a file's name without its folder and its last suffix."""
    name = path[path.rfind(os.sep) + 1 :]
    return name.rpartition(".")[0] or name
