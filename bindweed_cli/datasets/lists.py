"""Files that point at photos: lists of paths, Darknet's `.data` and YOLO's `data.yaml`."""

import os
import re
import unicodedata
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath, read_text
from bindweed_cli.core.names import Names, checked_names, read_names
from bindweed_cli.darknet.cfg import Section, parse_sections
from bindweed_cli.imaging.photo_files import is_photo

SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


class Index(NamedTuple):
    """What a `.data` or YAML file says: the folders or lists of each split, and the names."""

    splits: dict[str, list[Path]]
    names: Names
    difficult: Path | None = None


class _Finder:
    """Finds paths written on another system or for another folder.

    Darknet starts from the working folder, other tools from the file that holds the path. A set
    that has moved keeps the tail of its paths, so leading folders are dropped until one exists.
    """

    def __init__(self, folder: Path) -> None:
        self._roots = (str(folder), str(folder / ".."))
        self._worked: list[tuple[str, int]] = []  # the last root and number of dropped folders that did

    def find(self, written: str) -> str | None:
        spellings = dict.fromkeys([written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))])
        return next(filter(None, map(self._find, spellings)), None)

    def _find(self, written: str) -> str | None:
        written = written.strip("\"'")
        if os.path.exists(written):
            return written
        parts = [part for part in re.split(r"[/\\]+", written) if part]
        tries = ((root, dropped) for dropped in range(len(parts)) for root in self._roots)
        for root, dropped in chain(self._worked, [("", 0)], tries):
            if parts[dropped:] and os.path.exists(path := os.path.join(root, *parts[dropped:])):
                self._worked = [(root, dropped)]
                return os.path.normpath(path)
        return None


def read_list(path: Path) -> list[str]:
    """Return the photos of a list. One that cannot be found keeps a path beside the list."""
    finder, photos = _Finder(path.parent), []
    for number, line in enumerate(read_text(path, limits.INDEX_BYTES).splitlines(), 1):
        if (written := line.strip().strip("\"'")) and not written.startswith("#"):
            if not is_photo(written):
                raise BindweedError(
                    f"{path}:{number}: {written[:60]!r} is not a photo's path. List one photo a line, in UTF-8."
                )
            photos.append(finder.find(written) or str(path.parent / PureWindowsPath(written).as_posix()))
    return photos


class DataFile:
    """Darknet's `.data`: `key = value` lines, whose paths are looked up only when asked for."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        text = read_text(path)
        self.section: Section = parse_sections(text, str(path), within="data")[0]
        self._lines = text.splitlines()

    def written(self, key: str) -> str | None:
        """Return a value with the spaces inside it, which Darknet would delete."""
        if not self.section.word(key, ""):
            return None
        return re.split(r"\s#", self._lines[self.section.options[key].line - 1].partition("=")[2])[0].strip()

    def file(self, key: str) -> Path | None:
        if (written := self.written(key)) is None:
            return None
        if (found := _Finder(self.path.parent).find(written)) is None:
            raise self.section.error(key, f"{written} is neither in the working folder nor beside this file.")
        return Path(found)


def read_data_file(path: Path, wanted: str | None) -> Index:
    data = DataFile(path)
    listed = [split for split in ("train", "valid") if data.written(split)]
    splits = {split: [file] for split in ([wanted] if wanted in listed else listed) if (file := data.file(split))}
    names = data.file("names")
    return Index(splits, read_names(names) if names else (), data.file("difficult") if "valid" in splits else None)


def read_yaml(path: Path, wanted: str | None) -> Index:
    settings = _yaml_settings(path)
    root = str(settings.get("path") or "")

    def find(written: object) -> str | None:
        if not isinstance(written, str):
            return None
        exact = (os.path.join(folder, written) for folder in (path.parent / root, root or path.parent, path.parent))
        return next(filter(os.path.exists, exact), None) or _Finder(path.parent).find(
            os.path.join(path.parent, root, written)
        )

    listed = {
        SPLIT_NAMES[key]: value for key, value in settings.items() if key in SPLIT_NAMES and value not in _NOTHING
    }
    splits = {}
    for split in [wanted] if wanted in listed else listed:
        value = listed[split]
        written = value if isinstance(value, list) else [value]
        found = list(map(find, written))
        if all(found):
            splits[split] = [Path(str(one)) for one in found]
        elif split != "test":  # exports often name a test split that they do not have
            raise BindweedError(f"{path}: the {split} photos are not where it says. Correct that path.")
    return Index(splits, yaml_names(path))


_NOTHING = ("", "null", "~")


def yaml_names(path: Path) -> Names:
    names = _yaml_settings(path).get("names")
    if names is None:
        return ()
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise BindweedError(f"{path}: `names` must be a list, or names numbered from 0 without gaps.")
    return checked_names(names, path)


def _yaml_settings(path: Path) -> dict[str, object]:
    import yaml

    try:
        # BaseLoader builds only text, lists and dicts, so a class called `no` stays a name.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise BindweedError(
            f"{path}{line}: not valid YAML in UTF-8 ({getattr(error, 'problem', 'unreadable')})."
        ) from None
    if not isinstance(settings, dict) or not isinstance(settings.get("path") or "", str):
        raise BindweedError(f"{path} is not a YOLO data.yaml: it needs `train` or `val`, and `names`.")
    return settings
