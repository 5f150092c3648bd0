"""`points.csv`: spots of photos, each named as a class or as soil."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import composed, read_text
from bindweed_cli.core.names import checked_names
from bindweed_cli.core.paths import match_listed
from bindweed_cli.datasets.dataset import SOIL, SOIL_NAME, Dataset, Fault, Points
from bindweed_cli.datasets.mask_search import source_files
from bindweed_cli.datasets.rows import number_or_nan
from bindweed_cli.imaging.photo_files import is_photo

POINTS_FILE = "points.csv"
_COLUMNS = ("photo", "x", "y", "class")
_FORMULA_STARTS = ("=", "+", "-", "@")


class Point(NamedTuple):
    """A row of points.csv."""

    photo: str
    x: float  # fractions of the upright photo
    y: float
    name: str  # of a class, or SOIL_NAME


PointAt = tuple[Point, str, int]
"""A point, with the file and line that it came from."""


def format_points(points: Iterable[Point]) -> str:
    """Write points.csv. Give each photo's path from the file's folder."""

    def as_text(cell: str) -> str:  # a spreadsheet would run it as a formula
        return "'" * cell.startswith(_FORMULA_STARTS) + cell

    text = io.StringIO()
    rows = [(as_text(photo), f"{x:.6f}", f"{y:.6f}", as_text(name)) for photo, x, y, name in points]
    csv.writer(text, lineterminator="\n").writerows([_COLUMNS, *rows])
    return text.getvalue()


def points_of(dataset: Dataset, file_names: Sequence[str]) -> list[Point]:
    """Return a set's points as rows, given a name for each of its photos."""
    points, names = dataset.points, dict(enumerate(dataset.names)) | {SOIL: SOIL_NAME}
    rows = zip(points.photos.tolist(), points.xy.tolist(), points.classes.tolist(), strict=True)
    return [Point(file_names[photo], x, y, names[class_id]) for photo, (x, y), class_id in rows]


def _read_points(path: str) -> Iterator[tuple[int, Point]]:
    """Yield each row with its line."""
    for line, (photo, *place, name) in _rows(path):
        x, y = (number_or_nan(cell.replace(",", ".")) for cell in place)
        if not (photo and name and 0 <= x <= 1 and 0 <= y <= 1):
            raise BindweedError(
                f"{path}:{line}: a row needs a photo, a class, and x and y as fractions from 0 to 1, not pixels. "
                f"This one has {', '.join(repr(cell[:60]) for cell in (photo, *place, name))}."
            )
        yield line, Point(photo, x, y, " ".join(name.split()))


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the four cells of each row below the header, which shows the delimiter."""
    text = read_text(path, limits.LABEL_BYTES)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        try:
            for row in filter(any, ([_unquoted(cell) for cell in row] for row in reader)):
                titles = [cell.casefold() for cell in row]
                if all(titles.count(column) == 1 for column in _COLUMNS):
                    header = titles
                elif header and any(row[len(header) :]):
                    raise BindweedError(f"{path}:{reader.line_num}: this row has more cells than the header.")
                elif header:
                    cells = dict(zip(header, row, strict=False))
                    yield reader.line_num, [cells.get(column, "") for column in _COLUMNS]
        except csv.Error as error:
            raise BindweedError(f"{path}:{reader.line_num}: not valid CSV ({error}).") from None
        if header:
            return
    raise BindweedError(f"{path} needs a header with each of these columns once: {', '.join(_COLUMNS)}.")


def _unquoted(cell: str) -> str:
    cell = composed(cell.strip())
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def with_points_files(dataset: Dataset, paths: Sequence[str]) -> Dataset:
    """Add these points.csv files, each folder's once."""
    for path in {os.path.dirname(os.path.abspath(path)): path for path in paths}.values():
        try:
            dataset = with_points(dataset, list(_located(path, dataset)))
        except BindweedError as error:
            dataset = dataset.with_faults([Fault.of("bad point", path, error)])
    return dataset


def _located(path: str, dataset: Dataset) -> Iterator[PointAt]:
    """Yield the points of a file that are on the set's photos, and not on those of another split."""
    folder, rows = os.path.dirname(os.path.abspath(path)), list(_read_points(path))
    own = {os.path.abspath(photo.path) for photo in dataset.photos + dataset.unlabelled}
    found = {one.photo: [os.path.normpath(os.path.join(folder, one.photo))] for _, one in rows}
    if not all(is_photo(photo) and os.path.isfile(photo) for (photo,) in found.values()):
        known = own.union(filter(is_photo, source_files(folder)))
        matches = match_listed(list(found), {photo: os.path.relpath(photo, folder) for photo in sorted(known)})
        found = {key: found[key] if found[key][0] in known else one for key, one in zip(found, matches, strict=True)}
    for line, point in rows:
        meant = found[point.photo]
        if len(meant) != 1:
            cause = f"could be any of {some_of(meant)}. Add its folder." if meant else "is not among the set's photos."
            raise BindweedError(f"{path}:{line}: {point.photo} {cause}")
        if meant[0] in own:
            yield point._replace(photo=meant[0]), path, line
        elif Path(folder).is_relative_to(os.path.abspath(dataset.source)):  # else the file serves other splits too
            raise BindweedError(f"{path}:{line}: {point.photo} is outside the set. Move it into {dataset.source}.")


def with_points(dataset: Dataset, points: Sequence[PointAt]) -> Dataset:
    """Add points, and take in the unlabelled photos. A set with no names and no boxes takes its names from them."""
    names = dataset.names
    if not names and not len(dataset.labels):
        used = {point.name.casefold(): point.name for point, _, _ in reversed(points)}
        plants = sorted(name for key, name in used.items() if key != SOIL_NAME)
        names = checked_names(plants, points[0][1]) if plants else ()
    classes = {name.casefold(): index for index, name in enumerate(names)} | {SOIL_NAME: SOIL}
    photos = dataset.photos + [photo._replace(is_boxed=False) for photo in dataset.unlabelled]
    numbers = {os.path.abspath(photo.path): index for index, photo in enumerate(photos)}
    faults, rows = list(dataset.faults), []
    for point, path, line in points:
        if point.name.casefold() not in classes:
            message = f"{point.name} is none of {some_of([*names, SOIL_NAME], 8)}. Correct it, or add it to the names."
            faults.append(Fault("bad point", path, line, message))
        elif not (0 <= point.x <= 1 and 0 <= point.y <= 1):
            faults.append(Fault("bad point", path, line, f"a point of {point.name} is outside the photo."))
        else:
            rows.append((point.x, point.y, classes[point.name.casefold()], numbers[os.path.abspath(point.photo)]))
    table = np.reshape(rows, (-1, 4))
    merged = Points.merge([dataset.points, Points(table[:, :2], table[:, 2].astype(int), table[:, 3].astype(int))])
    return replace(dataset, names=names, photos=photos, unlabelled=[], faults=faults, points=merged)
