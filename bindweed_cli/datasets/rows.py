"""Text files with a row of numbers per box, parsed many files at a time."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Flags, Floats, Ints
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_text
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import Fault

_COMMENT = re.compile(r"#.*")
_CHUNK_CHARACTERS = 2**22
# Control characters other than line ends become spaces, and decimal commas become points.
_PLAIN = bytes.maketrans(bytes([*range(10), *range(11, 32), ord(",")]), b" " * 31 + b".")


@dataclass(frozen=True)
class Rows:
    """Every row that is not blank. Row i is `values[starts[i]:starts[i] + counts[i]]`."""

    paths: Sequence[str]
    files: Ints
    lines: Ints
    starts: Ints
    counts: Ints
    values: Floats  # NaN for a word that is no number
    unreadable: list[Fault]

    def column(self, index: int | Ints) -> Floats:
        """Return one value per row; what short rows get means nothing."""
        return self.values.take(self.starts + index, mode="clip")

    def columns(self, first: int, count: int) -> Floats:
        return self.values.take(self.starts[:, None] + np.arange(first, first + count), mode="clip")

    def not_numbers(self) -> Flags:
        bad = np.zeros(len(self.starts), bool)
        bad[np.searchsorted(self.starts, np.flatnonzero(~np.isfinite(self.values)), "right") - 1] = True
        return bad

    def faults(self, rows: Flags, message: str) -> list[Fault]:
        places = zip(self.files[rows].tolist(), self.lines[rows].tolist(), strict=True)
        return [Fault("bad label", self.paths[file], line, message) for file, line in places]


def read_rows(paths: Sequence[str], names: Names = ()) -> Rows:
    """Parse the files. A row may start with one of `names` in place of its number."""
    unreadable, parts = [], []
    texts: list[str] = []
    pending = 0
    for index, path in enumerate(paths):
        try:
            if "\0" in (text := read_text(path, limits.LABEL_BYTES)):
                raise BindweedError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        except BindweedError as error:
            unreadable.append(Fault.of("bad label", path, error))
            text = ""
        texts.append(text)
        pending += len(text)
        if pending > _CHUNK_CHARACTERS:  # bounds the memory that loose words take
            parts.append(_parse(texts, index + 1 - len(texts), names))
            texts, pending = [], 0
    parts.append(_parse(texts, len(paths) - len(texts), names))
    files, lines, counts, values = map(np.concatenate, zip(*parts, strict=True))
    return Rows(paths, files, lines, np.cumsum(counts) - counts, counts, values, unreadable)


def _parse(texts: list[str], first_file: int, names: Names) -> tuple[Ints, Ints, Ints, Floats]:
    text = "\n\0 ".join(texts) + "\n"  # a NUL marks the start of each later file
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "#" in text:
        text = _COMMENT.sub("", text)
    try:
        encoded = text.encode("ascii")
        plain = encoded.translate(_PLAIN)
        values = np.loadtxt(io.BytesIO(plain), ndmin=1).ravel() if plain.strip() else np.zeros(0)
    except ValueError:  # names, mistakes, or rows of several lengths
        encoded = _numbered(text.replace("\xa0", " "), names).encode()
        values = np.fromiter(map(number_or_nan, encoded.translate(_PLAIN).split()), np.float64)
    data = np.frombuffer(encoded, np.uint8)
    line_ends = np.flatnonzero(data == ord("\n"))
    blank = data <= ord(" ")
    word_ends = np.flatnonzero(~blank[:-1] & blank[1:])
    counts = np.diff(np.searchsorted(word_ends, line_ends), prepend=0)
    first_lines = np.searchsorted(line_ends, np.flatnonzero(data == 0))
    rows = np.flatnonzero(counts)
    files = np.searchsorted(first_lines, rows, "right")
    return files + first_file, rows - np.append(0, first_lines)[files] + 1, counts[rows], values


def number_or_nan(word: bytes | str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan


def _numbered(text: str, names: Names) -> str:
    numbers = {name: str(index) for index, name in enumerate(names) if not name.isdigit()}
    if not numbers:
        return text
    choices = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    return re.sub(rf"(?m)^([\0 \t]*)({choices})(?=[ \t])", lambda match: match[1] + numbers[match[2]], text)
