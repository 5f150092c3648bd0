"""Reading text, listing folders, and writing files whole."""

import codecs
import json
import os
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError

StrPath = str | os.PathLike[str]
Form = TypeVar("Form")


def read_bytes(path: StrPath, limit: int) -> bytes:
    # The raw calls take a third of the time of open(), which counts over 100,000 label files.
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size
        if size > limit:
            raise BindweedError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}.")
        return os.read(descriptor, size)
    except OSError as error:
        raise BindweedError(f"{path}: {error.strerror}.") from None
    finally:
        os.close(descriptor)


def read_text(path: StrPath, limit: int = limits.SETTINGS_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise BindweedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_ends(path: StrPath, length: int) -> bytes:
    """Return a text file's start and end, by which its form can be told without parsing all of it."""
    with open(path, "rb") as file:
        start = file.read(length)
        file.seek(max(len(start), file.seek(0, 2) - length))
        return (start + file.read()).replace(b"\0", b"")


def read_paths(path: StrPath, limit: int = limits.SETTINGS_BYTES) -> str:
    """Read text that names files, whose names need not be UTF-8."""
    return read_bytes(path, limit).decode(errors="surrogateescape").removeprefix("\ufeff")


def read_json(path: StrPath, form: type[Form], description: str) -> Form:
    """Parse JSON straight into `form`, which is several times faster than into dicts, and checks it."""
    import msgspec

    data = read_bytes(path, limits.INDEX_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        try:
            return msgspec.json.decode(data, type=form, strict=False)
        except msgspec.DecodeError as error:
            if "surrogate" not in str(error):  # how Python writes a file's name that is not UTF-8
                raise
            return msgspec.convert(json.loads(data.decode()), form, strict=False)
    except msgspec.ValidationError as error:
        raise BindweedError(f"{path} is not {description}: {error}.") from None
    except (msgspec.DecodeError, ValueError) as error:
        place = re.search(r"byte (\d+)", str(error))
        line = f":{data.count(10, 0, int(place[1])) + 1}" if place else ""
        raise BindweedError(f"{path}{line}: not valid JSON in UTF-8 ({error}).") from None
    except RecursionError:
        raise BindweedError(f"{path}: the JSON is nested too deeply.") from None


def portable(name: str) -> str:
    """Make a file's name fit for a list, XML or JSON: no line ends, and no bytes that are not UTF-8."""
    return re.sub("[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]", "_", name)


def composed(name: str) -> str:
    """Spell accents one way: macOS splits them from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def walk(folder: StrPath, hidden: tuple[str, ...] = ()) -> list[str]:
    """List the files under a folder, sorted, without macOS's litter, or hidden ones but those that start so."""
    found: list[str] = []
    pending, visited = [os.fspath(folder)], set()
    while pending:
        current = pending.pop()
        real = os.path.realpath(current)
        if real in visited:  # a link back up the tree
            continue
        visited.add(real)
        with os.scandir(current) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name != "__MACOSX":
                    (pending if entry.is_dir() else found).append(entry.path)
                elif entry.name.startswith(hidden) and entry.is_file():
                    found.append(entry.path)
    return sorted(found)


def distinct_stems(paths: Sequence[str], stems: Sequence[str], separator: str) -> list[str]:
    """Make the files' stems differ. Those that clash take their folders, then their suffix, then a number."""
    stems = list(stems)

    def clashes() -> list[list[int]]:
        counts = Counter(map(str.lower, stems))  # Windows and macOS ignore case
        groups: dict[str, list[int]] = {}
        for index, stem in enumerate(stems):
            if counts[stem.lower()] > 1:
                groups.setdefault(stem.lower(), []).append(index)
        return list(groups.values())

    for group in clashes():
        folders = {os.path.dirname(os.path.abspath(paths[index])) for index in group}
        if len(folders) > 1:
            root = os.path.commonpath(list(folders))
            for index in group:
                relative = os.path.relpath(paths[index], root)
                stems[index] = os.path.splitext(relative)[0].replace(os.sep, separator)
    for index in (index for group in clashes() for index in group):
        stems[index] += os.path.splitext(paths[index])[1]
    for group in clashes():
        for number, index in enumerate(group[1:], 2):
            stems[index] += f"~{number}"
    return stems


def write_whole(path: StrPath, data: bytes) -> None:
    """Write a file so that it is never seen, or left, half written."""
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, f".bindweed-{os.getpid()}-{threading.get_ident()}.part")
    if folder and not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    try:
        with open(temporary, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException as error:
        Path(temporary).unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise BindweedError(f"Cannot write {path}: {error.strerror}.") from None
        raise
