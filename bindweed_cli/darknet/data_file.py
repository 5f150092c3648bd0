"""Darknet's `.data` file."""

import re
from pathlib import Path

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath, read_paths
from bindweed_cli.core.names import Names, read_names
from bindweed_cli.core.paths import PathFinder
from bindweed_cli.darknet.cfg import Section, parse_sections


class DataFile:
    """`key = value` lines, whose paths are looked up only when asked for."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        text = read_paths(path)
        self.section: Section = parse_sections(text, str(path), within="data")[0]
        self._lines = text.splitlines()

    def written(self, key: str) -> str | None:
        """Return a value with the spaces inside it, which Darknet would delete."""
        if not self.section.word(key, ""):
            return None
        value = self._lines[self.section.options[key].line - 1].partition("=")[2]
        return re.split(r"\s#", value)[0].strip()

    def file(self, key: str) -> Path | None:
        written = self.written(key)
        if written is None:
            return None
        found = PathFinder(self.path.parent).find(written)
        if found is None:
            raise self.section.error(key, f"{written} is neither in the working folder nor beside this file.")
        return Path(found)


def read_given_names(path: StrPath) -> Names:
    """Read a names file, or the one that a `.data` file points at."""
    if Path(path).suffix.lower() != ".data":
        return read_names(path)
    names = DataFile(path).file("names")
    if names is None:
        raise BindweedError(f"{path} has no `names` line. Give the names file itself.")
    return read_names(names)
