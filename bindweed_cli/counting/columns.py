"""What the columns of a user's table of plots mean."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError

_NUMBER = r"( ?(id|no|nr|num|number|name|code|label))?"
_PHOTO = (r"photo", r"((photo|image|picture) ?)?(file|path)( ?(name|path))?", rf"(photo|image|picture|img)s?{_NUMBER}")
PLOT = (r"plot", rf"plots?{_NUMBER}")
_AREA = re.compile(r"(?:(?:photo|image|picture|frame|quadrat|ground) ?)?area ?(?:in )?(?:(\w+?) ?2|sq ?(\w+))")
_SQUARE_METRES = {"m": 1.0, "dm": 1e-2, "cm": 1e-4, "mm": 1e-6, "ft": 0.3048**2, "in": 0.0254**2}
# The trial's design. Each role's titles are in order of preference.
TREATMENT = (
    r"treatment",
    r"(treatment|trt) ?name",
    rf"(treatment|trt){_NUMBER}",
    r"((application|spray|herbicide|product) )?(dose|dosage|rate|timing)( .+)?|(application|spray) date",
)
BLOCK = (rf"(blocks?|bloc|blk){_NUMBER}", rf"(rep|replicate|replication){_NUMBER}")
SITE_OR_DATE = (
    rf"(site|location|field|farm|trial|experiment){_NUMBER}",
    rf"(year|season|(?!application|spray)(\w+ )?date|day|dat|das|week|visit|assessment){_NUMBER}",
    r"(days|weeks) after .+",
)


class Columns(NamedTuple):
    """Positions in the header."""

    photo: int
    plot: int
    area: int | None
    square_metres: float  # in one unit of the area
    others: dict[str, int]


def columns_of(header: Sequence[str], where: str) -> Columns | None:
    """Return None for a row that does not name both a photo and a plot, as a header does."""
    titles = [_words(cell) for cell in header]
    photo, plot = _matching(titles, _PHOTO), _matching(titles, PLOT)
    if not photo or not plot:
        return None
    units = {place: _SQUARE_METRES[unit] for place, unit in enumerate(map(_unit, titles)) if unit in _SQUARE_METRES}
    for places in (photo, plot, list(units)):
        if len(places) > 1:
            raise BindweedError(f"{where}: {header[places[0]]} and {header[places[1]]} mean the same. Rename one.")
    others: dict[str, int] = {}
    for place, title in enumerate(header):
        if place not in (*photo, *plot, *units) and title:
            others[f"{title}_{place + 1}" if title in others else title] = place
    area = next(iter(units), None)
    return Columns(photo[0], plot[0], area, next(iter(units.values()), 1.0), others)


def with_role(titles: Iterable[str], role: Sequence[str]) -> list[str]:
    """Return the titles that have a role, such as BLOCK, the preferred one first."""
    names = {title: _words(title.partition("(")[0]) for title in titles}  # brackets hold a unit or a hint
    return list(dict.fromkeys(title for pattern in role for title in names if re.fullmatch(pattern, names[title])))


def design_columns(titles: Iterable[str]) -> list[str]:
    """Return the titles that tell plots apart: plot 1 of another block, site or date is another plot."""
    return with_role(titles, SITE_OR_DATE + BLOCK + TREATMENT)


def _matching(titles: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Return the titles that fit the first pattern which any fits."""
    fits = ([place for place, title in enumerate(titles) if re.fullmatch(pattern, title)] for pattern in patterns)
    return next(filter(None, fits), [])


def _unit(title: str) -> str:
    match = _AREA.fullmatch(title)
    return match[1] or match[2] if match else ""


@cache
def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).casefold()))
