"""The user's table of which photo shows which plot."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.files import composed
from bindweed_cli.counting.spreadsheets import read_table


class Place(NamedTuple):
    photo: str
    plot: str
    area_m2: float | None


def read_plots(path: Path, photos: Sequence[str], area_m2: float | None) -> tuple[list[Place], str]:
    """Return every photo's place, then those of listed photos that are missing, and the table's delimiter."""
    endings: dict[str, list[str]] = {}
    for photo in photos:
        parts = PurePath(composed(photo).casefold()).parts
        for start in range(len(parts)):
            for ending in {"/".join(parts[start:]), "/".join(parts[start:]).rpartition(".")[0]}:
                endings.setdefault(ending, []).append(photo)
    delimiter, records = read_table(path, ("photo", "plot"))
    places: dict[str, Place] = {}
    for line, record in records:
        written, plot = record.get("photo", ""), record.get("plot", "")
        if not written or not plot:
            raise BindweedError(f"{path}:{line}: each row needs a photo and a plot.")
        parts = tuple(re.split(r"[/\\]", written.casefold()))
        # A path from another machine may have more leading folders.
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        matches = next((endings[tail] for tail in tails if tail in endings), [written])
        if len(matches) > 1:
            raise BindweedError(
                f"{path}:{line}: {written} could be any of {some_of(matches)}. Add its folder and suffix."
            )
        place = Place(matches[0], plot, _area(record.get("area_m2", ""), f"{path}:{line}") or area_m2)
        if places.setdefault(place.photo, place) != place:
            raise BindweedError(f"{path}:{line}: {place.photo} is listed twice, with different values.")
    if len(unlisted := [photo for photo in photos if photo not in places]) == len(photos):
        raise BindweedError(f"{path} lists none of these photos ({some_of(unlisted)}).")
    if unlisted:
        notes.warning(f"{path} gives no plot for {plural(len(unlisted), 'photo')}: {some_of(unlisted)}.")
    return [places.pop(photo, Place(photo, "", area_m2)) for photo in photos] + list(places.values()), delimiter


def _area(text: str, where: str) -> float | None:
    try:
        if not text or 0 < (area := float(text.replace(",", "."))) < math.inf:
            return area if text else None
    except ValueError:
        pass
    raise BindweedError(f"{where}: area_m2 must be a number above zero, not {text[:20]!r}.")
