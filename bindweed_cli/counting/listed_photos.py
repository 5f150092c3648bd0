"""Which photo a table's path means."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PureWindowsPath

from bindweed_cli.core.files import composed


def photos_meant(written: Sequence[str], photos: Mapping[str, str]) -> list[list[str]]:
    """Return the photos that each path could mean. `photos` gives each one's name below the folder that was named.

    A path must be the end of the photo's own. Only the leading folders that the whole table shares may differ,
    as they do on another machine: `plotB/1.jpg` never stands for `plotC/1.jpg`.
    """
    endings: dict[tuple[str, ...], list[str]] = {}
    for photo in photos:
        parts = _parts(os.path.abspath(photo))
        for name in {parts[-1], parts[-1].rpartition(".")[0]}:
            for start in range(len(parts)):
                endings.setdefault((*parts[start:-1], name), []).append(photo)
    paths = [_parts(path) for path in written]
    levels = zip(*(parts[:-1] for parts in paths if len(parts) > 1), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))

    def meant(path: str, parts: tuple[str, ...]) -> list[str]:
        if parts in endings:
            return endings[parts]
        is_foreign = bool(PureWindowsPath(path).root) and not os.path.exists(os.path.dirname(path))
        for start in range(1, min(shared, len(parts) - 1 if is_foreign else len(parts) - 2) + 1):
            tail = parts[start:]
            found = [photo for photo in endings.get(tail, []) if photos[photo].count(os.sep) < len(tail)]
            if found:
                return found
        return []

    return list(map(meant, written, paths))


def _parts(path: str) -> tuple[str, ...]:
    """A spreadsheet's cell has lost its line ends and doubled spaces."""
    parts = re.split(r"[/\\]", composed(" ".join(path.split())).casefold())
    return tuple(part for part in parts if part not in ("", "."))
