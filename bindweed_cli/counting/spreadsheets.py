"""Tables as spreadsheets save and open them."""

import csv
import datetime
import io
import math
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import composed, read_bytes, read_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Sheet(NamedTuple):
    rows: Iterator[tuple[int, list[str]]]  # those that are not empty, each with its line
    delimiter: str = ","


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Yield each sheet of a workbook, or each way to split a text table."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise BindweedError(f"{path} is a kind of workbook that is not read. Save it as .xlsx, or as CSV in UTF-8.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _workbook(path)
        return
    text = read_text(path, limits.LABEL_BYTES)
    for delimiter in ",;\t|":
        yield Sheet(_text_rows(text, delimiter, path), delimiter)


def _text_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text.rstrip(delimiter + "\r\n"), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from _filled((reader.line_num, row) for row in filter(any, reader))
    except csv.Error:
        raise BindweedError(f"{path}:{reader.line_num}: a value is too long. Is a closing quote missing?") from None


def _filled(rows: Iterable[tuple[int, Sequence[object]]]) -> Iterator[tuple[int, list[str]]]:
    texts = ((line, list(map(as_text, row))) for line, row in rows)
    return ((line, row) for line, row in texts if any(row))


def _workbook(path: Path) -> list[Sheet]:
    import openpyxl

    data = io.BytesIO(read_bytes(path, limits.LABEL_BYTES))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > limits.WORKBOOK_BYTES:
            raise BindweedError(f"{path} unpacks to more than {limits.WORKBOOK_BYTES:,} bytes, the limit for a table.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and other parts that are not needed
            sheets = []
            for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets.append(list(_filled((line, row) for line, row in enumerate(sheet.values, 1) if any(row))))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError):
        raise BindweedError(f"{path} is damaged, or has a password. Save it again as .xlsx or CSV.") from None
    return [Sheet(iter(rows)) for rows in sheets]


def as_text(value: object) -> str:
    if isinstance(value, datetime.datetime):
        value = str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        value = None if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else composed(" ".join(str(value).split()))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    """Write UTF-8 with the byte order mark that Excel needs. Semicolons go with decimal commas."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:f}".rstrip("0").rstrip(".").replace(".", "," if delimiter == ";" else ".")
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(cell, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")
