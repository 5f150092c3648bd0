"""The user's table of which photo shows which plot, and what its columns mean."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.paths import match_listed
from bindweed_cli.counting.spreadsheets import Sheet, read_sheets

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


@dataclass(frozen=True)
class Place:
    """A photo, or a polygon of a mosaic, and where it is in the trial."""

    photo: str
    plot: str = ""
    area_m2: float | None = None
    facts: Mapping[str, str] = field(default_factory=dict)  # the table's other columns
    outline: Any = None  # a polygon's, in the mosaic's pixels

    @property
    def plot_key(self) -> tuple[str, ...]:
        """What the photos of one plot have in common."""
        return self.plot.casefold(), *self.key(design_columns(self.facts))

    def key(self, titles: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.facts[title].casefold() for title in titles)


def with_role(titles: Iterable[str], role: Sequence[str]) -> list[str]:
    """Return the titles that have a role, such as BLOCK, the preferred one first."""
    names = {title: _words(title.partition("(")[0]) for title in titles}  # brackets hold a unit or a hint
    return list(dict.fromkeys(title for pattern in role for title in names if re.fullmatch(pattern, names[title])))


def design_columns(titles: Iterable[str]) -> list[str]:
    """Return the titles that tell plots apart: plot 1 of another block, site or date is another plot."""
    return with_role(titles, SITE_OR_DATE + BLOCK + TREATMENT)


def read_plots(path: Path, photos: Mapping[str, str], area_m2: float | None) -> tuple[list[Place], str]:
    """Return every photo's place, then those of listed photos that are missing, and the table's delimiter."""
    sheet, header, columns = _table(path)
    rows = [(f"{path}:{line}", row) for line, row in sheet.rows if "".join(row) != "".join(header)]
    listed = [_place(row, len(header), columns, where) for where, row in rows]
    places: dict[str, Place] = {}
    for (where, _), place, found in zip(rows, listed, match_listed([one.photo for one in listed], photos), strict=True):
        if len(found) > 1:
            raise BindweedError(f"{where}: {place.photo} could be any of {some_of(found)}. Add its folder and suffix.")
        place = replace(place, photo=found[0] if found else place.photo, area_m2=place.area_m2 or area_m2)
        if places.setdefault(place.photo, place) != place:
            raise BindweedError(f"{where}: {place.photo} is listed twice, with different values.")
    unlisted = [photo for photo in photos if photo not in places]
    if len(unlisted) == len(photos):
        raise BindweedError(
            f"{path} lists none of these photos ({some_of(unlisted)}). Any folders that it names must be theirs."
        )
    if unlisted:
        notes.warning(f"{path} gives no plot for {plural(len(unlisted), 'photo')}: {some_of(unlisted)}.")
    areas = [title for title in columns.others if "area" in title.casefold()]
    if areas and columns.area is None:
        notes.warning(f"{path}: {areas[0]} is not taken as the ground in each photo. If it is, name it area_m2.")
    check_plots(path, listed)
    blanks = dict.fromkeys(columns.others, "")
    found_places = [places.pop(photo, Place(photo, "", area_m2, blanks)) for photo in photos]
    return found_places + list(places.values()), sheet.delimiter


def _table(path: Path) -> tuple[Sheet, list[str], Columns]:
    """Return the sheet that has a header, read as far as that header."""
    tables = []
    for sheet in read_sheets(path):
        for line, row in islice(sheet.rows, 100):
            columns = _columns(row, f"{path}:{line}") if len(row) > 1 else None
            if columns:
                tables.append((sheet, row, columns))
                break
    if not tables:
        raise BindweedError(f"{path} needs a header row with the columns photo and plot, as .xlsx or CSV in UTF-8.")
    if len(tables) > 1:
        raise BindweedError(f"{path} has {len(tables)} sheets of photos and plots. Save the one to use by itself.")
    return tables[0]


def _columns(header: Sequence[str], where: str) -> Columns | None:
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


def _place(row: list[str], width: int, columns: Columns, where: str) -> Place:
    if any(row[width:]):
        raise BindweedError(f"{where}: more values than columns. Put quotes around a value with a comma.")
    row = row + [""] * width
    if not row[columns.photo] or not row[columns.plot]:
        raise BindweedError(f"{where}: each row needs a photo and a plot.")
    area = None
    if columns.area is not None and row[columns.area].upper() not in ("", "NA", "N/A"):
        area = _area(row[columns.area], columns.square_metres, where)
    return Place(row[columns.photo], row[columns.plot], area, {title: row[at] for title, at in columns.others.items()})


def _area(text: str, square_metres: float, where: str) -> float:
    try:
        area = float(text.replace(",", "."))
    except ValueError:
        area = math.nan
    if not 0 < area < math.inf:
        raise BindweedError(f"{where}: area_m2 must be a number above zero, not {text[:20]!r}.")
    if square_metres < 1e-2 and text[-4:-3] in (",", "."):  # photos of 2.5 cm² and of 2,500 cm² both exist
        raise BindweedError(f"{where}: the area {text} may have thousands or decimals. Write it without a separator.")
    return area * square_metres


def check_plots(path: Path, places: Sequence[Place]) -> None:
    """Refuse, or warn, where it is unclear which photos make one plot."""
    named: dict[str, list[Place]] = {}
    for place in places:
        named.setdefault(place.plot.casefold(), []).append(place)
    for own in named.values():
        for title in design_columns(own[0].facts):
            if len({bool(place.facts[title]) for place in own}) > 1:
                raise BindweedError(f"{path}: only some rows of plot {own[0].plot} give its {title}. Fill in the rest.")
    firsts: dict[tuple[str, ...], Place] = {}
    varying: dict[str, str] = {}
    for place in places:
        first = firsts.setdefault(place.plot_key, place)
        varying |= {title: first.plot for title in place.facts if place.key([title]) != first.key([title])}
    for title, plot in varying.items():
        notes.info(f"{path}: {title} differs within plot {plot}. If it tells plots apart, name it block, site or date.")
