"""Finding paths that were written on another system, or for another folder."""

import os
import re
import unicodedata
from itertools import chain
from pathlib import Path


class PathFinder:
    """Darknet starts from the working folder, and other tools from the file that holds the path.

    A set that has moved keeps the tail of its paths, so leading folders are dropped until one exists.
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
            path = os.path.join(root, *parts[dropped:])
            if parts[dropped:] and os.path.exists(path):
                self._worked = [(root, dropped)]
                return os.path.normpath(path)
        return None
