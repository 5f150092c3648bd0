"""`points.csv`: spots of photos, each named as a class or as soil."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import composed, read_text
from bindweed_cli.core.names import checked_names
from bindweed_cli.core.paths import match_listed
from bindweed_cli.datasets.dataset import SOIL, SOIL_NAME, Dataset, Fault, Points

POINTS_FILE = "points.csv"
_COLUMNS = ("photo", "x", "y", "class")
_FORMULA_STARTS = ("=", "+", "-", "@")


class Point(NamedTuple):
    """A row of points.csv."""

    photo: str
    x: float  # fractions of the upright photo
    y: float
    name: str  # of a class, or SOIL_NAME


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


def read_points(path: str) -> Iterator[tuple[int, Point]]:
    """Yield each row with its line."""
    for line, (photo, *place, name) in _rows(path):
        x, y = map(_number, place)
        if not (photo and name and 0 <= x <= 1 and 0 <= y <= 1):
            raise BindweedError(
                f"{path}:{line}: a row needs a photo, a class, and x and y as fractions from 0 to 1, not pixels. "
                f"This one has {', '.join(repr(cell[:60]) for cell in (photo, *place, name))}."
            )
        yield line, Point(photo, x, y, checked_names([name], f"{path}:{line}")[0])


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


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def with_points_file(dataset: Dataset, path: str) -> Dataset:
    """Add a points.csv. Its folder's photos are part of the set, also those that have no point."""
    folder = os.path.dirname(os.path.abspath(path))
    photos = dataset.photos + [photo._replace(label_path=path, is_boxed=False) for photo in dataset.unlabelled]
    numbers = {os.path.abspath(photo.path): index for index, photo in enumerate(photos)}
    try:
        rows = list(read_points(path))
    except BindweedError as error:
        return replace(dataset, faults=[*dataset.faults, Fault.of("bad point", path, error)])
    written = list(dict.fromkeys(point.photo for _, point in rows))
    matches = match_listed(written, {photo: os.path.relpath(photo, folder) for photo in numbers})
    found = dict(zip(written, matches, strict=True))
    points, faults = [], []
    for line, point in rows:
        exact = os.path.normpath(os.path.join(folder, point.photo.replace("\\", "/")))
        meant = [exact] if os.path.isfile(exact) else found[point.photo]
        if len(meant) != 1:
            cause = f"could be any of {some_of(meant)}. Add its folder." if meant else "is not among the set's photos."
            faults.append(Fault("bad point", path, line, f"{point.photo} {cause}"))
        elif meant[0] in numbers:  # else it is in another split
            points.append((numbers[meant[0]], point, path, line))
    return with_points(replace(dataset, photos=photos, unlabelled=[], faults=dataset.faults + faults), points)


def with_points(dataset: Dataset, points: Sequence[tuple[int, Point, str, int]]) -> Dataset:
    """Add points, each with its photo's number, its file and its line. Without class names, they give them."""
    used = {point.name.casefold(): point.name for _, point, _, _ in reversed(points)}
    names = dataset.names
    if not names and not len(dataset.labels):
        names = tuple(sorted(name for key, name in used.items() if key != SOIL_NAME))
    numbers = {name.casefold(): index for index, name in enumerate(names)} | {SOIL_NAME: SOIL}
    numbers |= {name: index for index, name in enumerate(names) if name.casefold() != SOIL_NAME}
    rows, faults = [], []
    for photo, point, path, line in points:
        class_id = numbers.get(point.name, numbers.get(point.name.casefold()))
        if class_id is None:
            message = f"{point.name} is none of {some_of([*names, SOIL_NAME], 8)}. Correct it, or add it to the names."
            faults.append(Fault("bad point", path, line, message))
        else:
            rows.append((point.x, point.y, class_id, photo))
    table = np.reshape(rows, (-1, 4))
    added = Points(table[:, :2], table[:, 2].astype(np.int64), table[:, 3].astype(np.int64))
    return replace(dataset, names=names, points=Points.merge([dataset.points, added]), faults=dataset.faults + faults)
