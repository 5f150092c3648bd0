"""What is known of a photo without its pixels: its name, and its header."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.paths import PHOTO_SUFFIXES

Size = tuple[int, int]
"""Width and height."""

_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
_UNREAD_SUFFIXES = {
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".gpr", ".iiq", ".mrw", ".nef", ".nrw", ".orf", ".pef",
    ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f", ".exr", ".gif", ".j2k", ".jp2", ".jxl", ".psd", ".tga",
}  # fmt: skip
ANNOTATED = b"bindweed annotated picture"

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    size: Size  # upright
    format: str  # as Pillow names it
    orientation: int  # EXIF's, from 1 to 8
    is_annotated: bool
    bits: int = 8  # that the values use; only decoding tells of more

    @property
    def is_jpeg(self) -> bool:
        return self.format in ("JPEG", "MPO")


def check_not_annotated(path: str, header: Header) -> None:
    if header.is_annotated:
        raise BindweedError(f"{path} has boxes drawn on it by bindweed. Use the original photo.")


def is_photo(path: str) -> bool:
    return path.lower().endswith(PHOTO_SUFFIXES)


def note_unread_pictures(files: Sequence[str]) -> None:
    """Name the raw files and rare formats, so that none is passed over in silence."""
    unread = [path for path in files if path[-4:].lower() in _UNREAD_SUFFIXES]
    if unread:
        notes.warning(
            f"Left out {plural(len(unread), 'picture')} in a raw or rare format: {some_of(unread)}. "
            "Export them as JPEG or TIFF."
        )


def read_header(path: StrPath) -> Header:
    """Read what is known of a photo without decoding it."""
    import PIL.Image  # work on labels alone never waits for it

    PIL.Image.MAX_IMAGE_PIXELS = limits.PHOTO_PIXELS  # its own guard stops below today's largest cameras
    too_large = f"{path} has more than {limits.PHOTO_PIXELS:,} pixels, the limit for one photo."
    try:
        with PIL.Image.open(path, formats=_FORMATS + _rare_formats(os.fspath(path))) as photo:
            width, height = photo.size
            exif = PIL.Image.Exif()  # the photo's own `getexif` would fall back on XMP, which OpenCV ignores
            with suppress(SyntaxError, struct.error):  # damaged EXIF spoils no pixel
                exif.load(photo.info.get("exif", b""))  # a TIFF has none here: both libraries turn it themselves
            orientation = exif.get(_ORIENTATION_TAG, 1)
            if orientation in (5, 6, 7, 8):
                width, height = height, width
            is_annotated = photo.info.get("comment") == ANNOTATED
            header = Header((width, height), photo.format or "", orientation, is_annotated)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise BindweedError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise BindweedError(f"{path}: {error.strerror}.") from None
        raise BindweedError(f"{path} is not a photo that can be read. Use JPEG, PNG, TIFF, BMP or WebP.") from None
    if width * height > limits.PHOTO_PIXELS:
        raise BindweedError(too_large)
    return header


def _rare_formats(path: str) -> tuple[str, ...]:
    """Load a plug-in only for the photos that need it."""
    if path.lower().endswith(".avif"):
        import PIL.features

        if "avif" not in PIL.features.get_supported_modules():
            raise BindweedError(f"{path} is AVIF, which needs a newer Pillow: pip install --upgrade pillow")
        return ("AVIF",)
    if path.lower().endswith(_HEIC_SUFFIXES):
        try:
            import pillow_heif
        except ModuleNotFoundError:
            raise BindweedError(f"{path} is HEIC, which needs one more package: pip install pillow-heif") from None
        pillow_heif.register_heif_opener()
        return ("HEIF",)
    return ()


def stem_of(path: str) -> str:
    """Return a file's name without its folder and its last suffix."""
    name = path[path.rfind(os.sep) + 1 :]
    return name.rpartition(".")[0] or name
