"""Files that point at photos: lists of paths, Darknet's `.data` and YOLO's `data.yaml`."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_paths, read_text
from bindweed_cli.core.names import Names, checked_names, read_names
from bindweed_cli.core.paths import PathFinder
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.imaging.photo_files import is_photo

SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


class Declared(NamedTuple):
    """What is said about labels outside their own files."""

    names: Names = ()
    source: str = ""  # of the names
    keypoints: int | None = None  # how many values follow each box, if a YAML file was there to say


@dataclass(frozen=True)
class Index:
    """The folders or files of a set's splits. A split that is lost is an error only for those who read it."""

    path: Path
    splits: dict[str, list[Path] | BindweedError]
    declared: Declared = field(default_factory=Declared)
    difficult: Callable[[], Path | None] = lambda: None

    def places(self, split: str) -> list[Path]:
        places = self.splits[split]
        if isinstance(places, BindweedError):
            raise places
        return places


def read_list(path: Path) -> list[str]:
    """Return the photos of a list. One that cannot be found keeps a path beside the list."""
    finder, photos = PathFinder(path.parent), []
    for number, line in enumerate(read_paths(path, limits.INDEX_BYTES).splitlines(), 1):
        written = line.strip().strip("\"'")
        if not written or written.startswith("#"):
            continue
        if not is_photo(written):
            raise BindweedError(
                f"{path}:{number}: {written[:60]!r} is not a photo's path. List one photo a line, in UTF-8."
            )
        photos.append(finder.find(written) or str(path.parent / PureWindowsPath(written).as_posix()))
    return photos


def read_data_file(path: Path) -> Index:
    data = DataFile(path)
    splits: dict[str, list[Path] | BindweedError] = {}
    for split in ("train", "valid"):
        try:
            listing = data.file(split)
        except BindweedError as error:
            splits[split] = error
        else:
            splits |= {split: [listing]} if listing else {}
    names = data.file("names")
    declared = Declared(read_names(names), str(names)) if names else Declared()
    return Index(path, splits, declared, partial(data.file, "difficult"))


def read_yaml(path: Path) -> Index:
    settings = _yaml_settings(path)
    root = str(settings.get("path") or "")

    def find(written: object) -> str | None:
        if not isinstance(written, str):
            return None
        exact = (os.path.join(folder, written) for folder in (path.parent / root, root or path.parent, path.parent))
        found = next(filter(os.path.exists, exact), None)
        return found or PathFinder(path.parent).find(os.path.join(path.parent, root, written))

    splits: dict[str, list[Path] | BindweedError] = {}
    for key, value in settings.items():
        if key not in SPLIT_NAMES or value in ("", "null", "~"):
            continue
        split, found = SPLIT_NAMES[key], list(map(find, value if isinstance(value, list) else [value]))
        if all(found):
            splits[split] = [Path(str(one)) for one in found]
        elif split != "test":  # exports often name a test split that they do not have
            splits[split] = BindweedError(f"{path}: the {split} photos are not where it says. Correct that path.")
    return Index(path, splits, _declared(settings, path))


def declared_in_yaml(path: Path) -> Declared:
    return _declared(_yaml_settings(path), path)


def _declared(settings: dict[str, object], path: Path) -> Declared:
    shape = settings.get("kpt_shape", ["0"])
    if not isinstance(shape, list) or not all(re.fullmatch("[0-9]{1,4}", str(side)) for side in shape):
        raise BindweedError(f"{path}: `kpt_shape` must be the number of keypoints and their values, such as [1, 3].")
    keypoints = math.prod(map(int, shape[:2]))
    names = settings.get("names")
    if names is None:
        return Declared(keypoints=keypoints)
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise BindweedError(f"{path}: `names` must be a list, or names numbered from 0 without gaps.")
    return Declared(checked_names(names, path), str(path), keypoints)


def _yaml_settings(path: Path) -> dict[str, object]:
    import yaml

    try:
        # BaseLoader builds only text, lists and dicts, so a class called `no` stays a name.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise BindweedError(
            f"{path}{line}: not valid YAML in UTF-8 ({getattr(error, 'problem', 'unreadable')})."
        ) from None
    if not isinstance(settings, dict) or not isinstance(settings.get("path") or "", str):
        raise BindweedError(f"{path} is not a YOLO data.yaml: it needs `train` or `val`, and `names`.")
    return settings
