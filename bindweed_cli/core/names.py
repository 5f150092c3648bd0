"""Class names: their files, and numbers that stand in where there are none."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import StrPath, composed, read_ends, read_text

Names = tuple[str, ...]
PREDICTED_NAMES = "predictions.names"
_NAMES_ENDINGS = (".names", ".labels", os.sep + "classes.txt")
_VAGUE_ENDINGS = (os.sep + "labels.txt", os.sep + "class_names.txt")  # as makesense and LabelMe call it
_NO_NAMES = re.compile(rb"\A\s*\Z|\d[\s,]+[\d.]+[\s,]+[\d.]|\.(?:jpe?g|png)", re.IGNORECASE)  # but boxes or paths


def numbered(count: int) -> Names:
    return tuple(f"class_{index}" for index in range(count))


def are_numbered(names: Names) -> bool:
    return names == numbered(len(names))


def checked_names(names: Sequence[str], source: StrPath) -> Names:
    if not 0 < len(names) <= limits.CLASSES:
        raise BindweedError(f"{source} names {len(names):,} classes; it must name 1 to {limits.CLASSES:,}.")
    tidy = tuple(composed(" ".join(name.split())) for name in names)
    for number, name in enumerate(tidy, 1):
        if not name or any(unicodedata.category(letter) == "Cc" for letter in name):
            raise BindweedError(
                f"{source}: name {number} is blank, which would shift the class numbers, or is not plain UTF-8 text."
            )
    return tidy


def read_names(path: StrPath) -> Names:
    return checked_names(read_text(path).rstrip().splitlines(), path)


def format_names(names: Names) -> str:
    return "".join(f"{name}\n" for name in names)


def names_files_among(paths: Sequence[str]) -> list[Path]:
    """Pick out the names files. One with a vague name counts only alone, and if it lists no boxes or photos."""
    named = [path for path in paths if path.lower().endswith(_NAMES_ENDINGS + _VAGUE_ENDINGS)]
    sure = [path for path in named if path.lower().endswith(_NAMES_ENDINGS)]
    return list(map(Path, sure or [path for path in named if not _NO_NAMES.search(read_ends(path, 1024))]))


def names_files_in(folder: Path) -> list[Path]:
    start = os.path.join(folder, "")
    listed = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else []
    return sorted(names_files_among([start + name for name in listed if name[0] != "."]))


def names_in(folder: Path) -> Names | None:
    """Return the names that a folder's names file gives, if it has one."""
    return agreed_names(names_files_in(folder))


def agreed_names(files: Sequence[Path]) -> Names | None:
    found = {read_names(path): str(path) for path in files}
    if len(found) > 1:
        raise BindweedError(
            f"{some_of(list(found.values()))} name different classes. "
            "Choose one with --names, or give each folder as a set of its own."
        )
    return next(iter(found), None)


def class_numbers(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    absent = [name for name in wanted if name not in names]
    if absent:
        raise BindweedError(f"There is no class {some_of(absent)}. The classes are {some_of(names, 8)}.")
    return [names.index(name) for name in wanted]
