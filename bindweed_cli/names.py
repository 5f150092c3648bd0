"""Class names: their files, and numbers that stand in where there are none."""

import os
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli import limits
from bindweed_cli.errors import BindweedError, some_of
from bindweed_cli.files import StrPath, read_text

Names = tuple[str, ...]


def numbered(count: int) -> Names:
    return tuple(f"class_{index}" for index in range(count))


def are_numbered(names: Names) -> bool:
    return names == numbered(len(names))


def checked_names(names: Sequence[str], source: StrPath) -> Names:
    if not 0 < len(names) <= limits.CLASSES:
        raise BindweedError(f"{source} names {len(names):,} classes; it must name 1 to {limits.CLASSES:,}.")
    return tuple(" ".join(name.split()) for name in names)


def read_names(path: StrPath) -> Names:
    names = checked_names(read_text(path).rstrip().splitlines(), path)
    if "" in names:
        raise BindweedError(
            f"{path}:{names.index('') + 1}: a blank line would shift the class numbers. Delete it, or name the class."
        )
    if any("\0" in name for name in names):
        raise BindweedError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return names


def format_names(names: Names) -> str:
    return "".join(f"{name}\n" for name in names)


def names_in(folder: Path) -> Names | None:
    """Return the names that a folder's `.names` file or `classes.txt` gives, if it has one."""
    listed = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else []
    files = sorted(
        folder / name for name in listed if (name.endswith(".names") and name[0] != ".") or name == "classes.txt"
    )
    found = {read_names(path) for path in files}
    if len(found) > 1:
        raise BindweedError(f"{some_of(list(map(str, files)))} name different classes. Choose one with --names.")
    return found.pop() if found else None


def class_numbers(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    if absent := [name for name in wanted if name not in names]:
        raise BindweedError(f"There is no class {some_of(absent)}. The classes are {some_of(names, 8)}.")
    return [names.index(name) for name in wanted]
