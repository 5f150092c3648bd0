"""Which of a GeoTIFF's bands are red, green and blue."""

import re
from typing import Any

import cv2
from rasterio.enums import ColorInterp

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import clear_vegetation

Bands = tuple[int, ...]
"""The numbers of the red, green and blue bands, from 1."""

_COLOURS = ("red", "green", "blue")
_WORDS = {
    "other": r"edge|rededge|re|nir|ir|infra\w*|thermal|lwir|pan\w*|coastal|ndvi|ndre|dsm",
    "alpha": r"alpha|mask",
    "red": r"red|r|rot|rouge|rojo",
    "green": r"green|g|grün|vert|verde",
    "blue": r"blue|b|blau|bleu|azul",
}
_NANOMETRES = {"blue": range(440, 510), "green": range(510, 590), "red": range(600, 690)}


def named_bands(file: Any) -> Bands | None:
    """Choose by descriptions and tags. Return None for a file of three bands that it says nothing about."""
    # Descriptions come first, since GDAL tags any three bands of bytes as RGB.
    kinds = [_described(text or "") or tag.name for text, tag in zip(file.descriptions, file.colorinterp, strict=True)]
    if all(kinds.count(colour) == 1 for colour in _COLOURS):
        return tuple(kinds.index(colour) + 1 for colour in _COLOURS)
    unnamed = {ColorInterp.gray.name, ColorInterp.undefined.name}
    if set(kinds[:3]) <= unnamed and set(kinds[3:]) <= {"alpha"}:
        return None
    raise unknown_bands(file)


def unknown_bands(file: Any) -> BindweedError:
    listed = ", ".join(text or tag.name for text, tag in zip(file.descriptions, file.colorinterp, strict=True))
    return BindweedError(
        f"{file.name} does not name one red, one green and one blue band: it has {listed}. "
        "If it holds all three, give their numbers in that order with --bands."
    )


def looks_like_a_field(bgr: Image) -> bool:
    """Tell whether bands bear out their order: soil and leaves are both poor in blue, and only leaves are green."""
    blue, green, red, _ = cv2.mean(bgr)
    return blue < 0.95 * min(green, red) and bool(clear_vegetation(bgr).any())


def _described(text: str) -> str | None:
    words = re.findall(r"[^\W_]+", text.lower())
    for kind, pattern in _WORDS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    wavelength = re.search(r"(\d{3})(\.\d+)?\s*nm", text.lower())
    if wavelength is None:
        return None
    return next((colour for colour, span in _NANOMETRES.items() if int(wavelength[1]) in span), "other")
