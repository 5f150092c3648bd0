"""CSV as spreadsheets save and open it."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import composed, read_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(path: Path, needed: Sequence[str]) -> tuple[str, Iterator[tuple[int, dict[str, str]]]]:
    """Return the delimiter, and each row with its line. The header is the first row that has the needed columns."""
    text = read_text(path, limits.LABEL_BYTES)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [composed(" ".join(cell.split())) for cell in row]) for row in reader]
        except csv.Error:
            continue
        for number, (_, row) in enumerate(rows):
            if set(needed) <= set(header := [cell.lower().replace(" ", "_") for cell in row]):
                return delimiter, _records(path, header, rows[number + 1 :])
    raise BindweedError(f"{path} needs a header row with the columns {' and '.join(needed)}. Save it as CSV in UTF-8.")


def _records(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, dict[str, str]]]:
    for line, row in rows:
        if any(row[len(header) :]):
            raise BindweedError(f"{path}:{line}: more values than columns. Put quotes around a value with a comma.")
        if any(row):
            yield line, dict(zip(header, row, strict=False))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    """Write with the mark by which Excel knows UTF-8. Semicolons go with decimal commas."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.4f}".rstrip("0").rstrip(".").replace(".", "," if delimiter == ";" else ".")
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(map(cell, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig", errors="replace")
