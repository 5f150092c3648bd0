"""Files that point at photos: lists of paths, Darknet's `.data` and YOLO's `data.yaml`."""

import os
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_paths, read_text
from bindweed_cli.core.moved_paths import PathFinder
from bindweed_cli.core.names import Names, checked_names, read_names
from bindweed_cli.darknet.data_file import DataFile as DataFile
from bindweed_cli.imaging.photo_files import is_photo

SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


class Index(NamedTuple):
    """What a `.data` or YAML file says: the folders or lists of each split, and the names."""

    splits: dict[str, list[Path]]
    names: Names
    difficult: Path | None = None


def read_list(path: Path) -> list[str]:
    """Return the photos of a list. One that cannot be found keeps a path beside the list."""
    finder, photos = PathFinder(path.parent), []
    for number, line in enumerate(read_paths(path, limits.INDEX_BYTES).splitlines(), 1):
        if (written := line.strip().strip("\"'")) and not written.startswith("#"):
            if not is_photo(written):
                raise BindweedError(
                    f"{path}:{number}: {written[:60]!r} is not a photo's path. List one photo a line, in UTF-8."
                )
            photos.append(finder.find(written) or str(path.parent / PureWindowsPath(written).as_posix()))
    return photos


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
        return next(filter(os.path.exists, exact), None) or PathFinder(path.parent).find(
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
