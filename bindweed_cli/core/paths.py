"""Which file a written path means, when it was written on another system or for another folder."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path, PureWindowsPath

from bindweed_cli.core.files import composed

PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif",
    ".heic", ".heif", ".hif",
)  # fmt: skip
_IGNORED_FOLDERS = {"", ".", "..", "images", "jpegimages", "labels", "annotations"}  # they tell no two photos apart
_PHOTO_FOLDER = re.compile(r"(.*(?:^|[/\\]))(?:images|JPEGImages)(?=[/\\])", re.DOTALL)

Parts = tuple[str, ...]


class PathIndex:
    """Known paths, to be found by their endings. Case, accents, slashes and a photo's suffix may differ."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_ending: dict[Parts, list[str]] = {}
        self._searched: set[Parts] = set()
        for path in dict.fromkeys(paths):
            self._by_ending.setdefault((photo_key(path),), []).append(path)

    def closest(self, written: str) -> list[str]:
        """Return the paths of this name whose folders agree longest, from the end. Several are a tie."""
        found = self._by_ending.get((photo_key(written),), [])
        return self._closest(written)[0] if len(found) > 1 else found

    def _closest(self, written: str) -> tuple[list[str], int]:
        """Return those paths, and how many of their parts agree."""
        parts, length = _parts(written), 1
        while length < len(parts) and self._grown(parts[-length:]) and parts[-length - 1 :] in self._by_ending:
            length += 1
        found = self._by_ending.get(parts[-length:], [])
        if len(found) > 1:  # the very same spelling settles a tie
            exact = composed(os.sep + re.sub(r"[/\\]", re.escape(os.sep), written))
            for ending in (exact, exact[exact.rfind(os.sep) :]):
                found = [path for path in found if _ends_in(composed(os.sep + path), ending)] or found
        return found, length

    def _grown(self, ending: Parts) -> bool:
        """Index an ending's paths by one more folder. Doing so only when asked keeps large sets quick."""
        if ending not in self._searched:
            self._searched.add(ending)
            for path in self._by_ending.get(ending, []):
                parts = _parts(os.path.abspath(path))
                if len(parts) > len(ending):
                    self._by_ending.setdefault(parts[-len(ending) - 1 :], []).append(path)
        return ending in self._by_ending


def match_listed(written: Sequence[str], photos: Mapping[str, str]) -> list[list[str]]:
    """Return the photos that each path of a table could mean. `photos` maps each to its path below the given folder.

    Only the leading folders that the whole table shares may differ from a photo's own, as they do on another
    machine. So `plotB/1.jpg` never stands for `plotC/1.jpg`.
    """
    index, paths = PathIndex(photos), [_parts(path) for path in written]
    levels = zip(*(parts[:-1] for parts in paths if len(parts) > 1), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))

    def meant(path: str, parts: Parts) -> list[str]:
        found, agreeing = index._closest(path)
        if agreeing == len(parts):
            return found
        is_foreign = bool(PureWindowsPath(path).root) and not os.path.exists(os.path.dirname(path))
        if len(parts) - agreeing > shared or (agreeing == 1 and not is_foreign):
            return []
        return [photo for photo in found if len(_parts(photos[photo])) <= agreeing]

    return list(map(meant, written, paths))


def mirrored(path: str, folder: str) -> list[str]:
    """Return the path with `folder` in place of its last `images` folder, or nothing if it is in none."""
    match = _PHOTO_FOLDER.match(path)
    return [match[1] + folder + path[match.end() :]] if match else []


def photo_key(path: str) -> str:
    """Return what a photo's name has in common with every other way to write it."""
    name = _plain(path.rpartition("/")[2].rpartition("\\")[2])
    while name.endswith(PHOTO_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def _parts(path: str) -> Parts:
    folders = _plain(path).replace("\\", "/").split("/")[:-1]
    return (*(folder for folder in folders if folder not in _IGNORED_FOLDERS), photo_key(path))


def _plain(text: str) -> str:
    """A spreadsheet's cell has lost its line ends and doubled spaces."""
    return composed(" ".join(text.split())).casefold()


def _ends_in(path: str, ending: str) -> bool:
    return path.endswith(ending) or path.rpartition(".")[0].endswith(ending)


class PathFinder:
    """Finds a written path on disk: from the working folder, as Darknet does, or from the file that holds it.

    A set that has moved keeps the endings of its paths, so leading folders are dropped until one exists.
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
