"""Where a set keeps its splits: in folders, in COCO files, or as a list, `.data` file or `data.yaml` says."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.files import read_paths, walk
from bindweed_cli.core.names import read_names
from bindweed_cli.core.paths import PathFinder, photo_key
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.datasets.dataset import WHOLE
from bindweed_cli.datasets.declarations import Declared, declared_in_yaml, read_yaml
from bindweed_cli.datasets.formats.coco import is_coco
from bindweed_cli.datasets.formats.points import POINTS_FILE
from bindweed_cli.datasets.formats.table import format_of
from bindweed_cli.datasets.formats.yolo import paired
from bindweed_cli.datasets.mask_search import source_files
from bindweed_cli.imaging.photo_files import is_photo

SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


class Index(NamedTuple):
    """The folders or files of a set's splits. A split that is lost is an error only for those who read it."""

    path: Path
    splits: dict[str, list[Path] | BindweedError]
    declared: Declared = Declared()
    difficult: Callable[[], Path | None] = lambda: None

    def places(self, split: str) -> list[Path]:
        places = self.splits[split]
        if isinstance(places, BindweedError):
            raise places
        return places


def index_of(path: Path) -> Index:
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    if path.suffix.lower() == ".zip" and path.is_file():
        from bindweed_cli.datasets.archives import unpacked

        path = unpacked(path)
    if path.name.lower() == POINTS_FILE:
        path = path.parent
    if path.is_dir():
        return Index(path, {**(_split_documents(path) or _split_folders(path) or {WHOLE: [path]})})
    reader = {".data": _data_file_index, ".yaml": _yaml_index, ".yml": _yaml_index}.get(path.suffix.lower())
    index = reader(path) if reader else Index(path, {WHOLE: [path]})
    if not index.splits:
        raise BindweedError(f"{path} names no training or validation photos.")
    return index


def _split_folders(folder: Path) -> dict[str, list[Path]]:
    """Find `train` and `valid` sub-folders, so that the two are never mixed by accident."""
    for parent in filter(Path.is_dir, (folder, folder / "images", folder / "labels")):
        names = sorted(os.listdir(parent))
        places = [parent / name for name in names if name.lower() in SPLIT_NAMES and (parent / name).is_dir()]
        if len(places) > 1 or (places and not any(map(is_photo, names))):
            if any(is_photo(name) or (parent / name).is_dir() for name in names if parent / name not in places):
                _refuse_labels_outside(folder, places)
            splits = {name: [one for one in places if _split_in(one.name) == name] for name in SPLIT_NAMES.values()}
            return {name: found for name, found in splits.items() if found}
    return {}


def _refuse_labels_outside(folder: Path, splits: Sequence[Path]) -> None:
    """Labelled photos beside the split folders would be lost, unless they are copies of those inside."""
    files, starts = source_files(folder), tuple(os.path.join(folder, one.relative_to(folder), "") for one in splits)
    outside = [path for path in files if not path.startswith(starts)]
    photos = {photo_key(path): path for path in outside if is_photo(path)}
    for path in files if photos else ():
        if path.startswith(starts) and is_photo(path):
            photos.pop(photo_key(path), None)
    homes = set(map(os.path.dirname, photos.values()))
    beside = (path for path in outside if os.path.dirname(path) in homes - {str(folder)} and path.endswith(".json"))
    if lost := list(filter(format_of, {*beside, *(path for path in outside if photo_of(path) in photos)})):
        raise BindweedError(
            f"{folder} has labels outside its split folders: {some_of(sorted(lost))}. "
            "Move them into a split, or name the folders to use."
        )
    if photos:
        notes.warning(f"Left out the photos outside the split folders: {some_of(list(photos.values()))}.")


def photo_of(label_file: str) -> str:
    return photo_key(os.path.splitext(label_file)[0])


def _split_documents(folder: Path) -> dict[str, list[Path]]:
    """Find a COCO file for each split, such as `annotations/instances_val.json`, unless the set has text labels."""
    homes = filter(Path.is_dir, (folder, folder / "annotations"))
    files = sorted(home / name for home in homes for name in os.listdir(home) if name.lower().endswith(".json"))
    documents = [path for path in files if path.name[0] != "." and path.is_file() and is_coco(str(path))]
    documents = [path for path in documents if path.name.startswith("instances")] or documents
    found = {_split_in(path.stem): [path] for path in documents}
    if not any(found):
        return {}
    every_file = walk(folder)
    if any(photo.exists for photo in paired(every_file, list(filter(is_photo, every_file)))):
        return {}
    if None in found or len(found) < len(documents):
        raise BindweedError(
            f"{folder} has several COCO files, but not one each for train, valid and test: "
            f"{some_of(list(map(str, documents)), 8)}. Name those to use."
        )
    return {split: found[split] for split in SPLIT_NAMES.values() if split in found}


def _split_in(name: str) -> str | None:
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES), None)


def read_list(path: Path) -> list[str]:
    """Return the photos of a list. One that cannot be found keeps a path beside the list."""
    finder, photos = PathFinder(path.parent), []
    for number, line in enumerate(read_paths(path, limits.INDEX_BYTES).splitlines(), 1):
        written = line.strip().strip("\"'")
        if not written or written.startswith("#"):
            continue
        if not is_photo(written):
            raise BindweedError(f"{path}:{number}: {written[:60]!r} is not a photo's path. List one a line, in UTF-8.")
        photos.append(finder.find(written) or str(path.parent / PureWindowsPath(written).as_posix()))
    return photos


def _data_file_index(path: Path) -> Index:
    data = DataFile(path)
    splits: dict[str, list[Path] | BindweedError] = {}
    keys = {key.lower(): key for key in data.section.options}  # CVAT writes `Train` and `Validation`
    for word, split in SPLIT_NAMES.items():
        try:
            if listing := data.file(keys.get(word, word)):
                splits[split] = [listing]
        except BindweedError as error:
            splits[split] = error
    if isinstance(splits.get("test"), BindweedError) or splits.get("test") == splits.get("valid"):
        splits.pop("test", None)  # exports often name a test split that they do not have
    names = data.file("names")
    declared = Declared(read_names(names), str(names)) if names else Declared()
    return Index(path, splits, declared, partial(data.file, "difficult"))


def _yaml_index(path: Path) -> Index:
    settings = read_yaml(path)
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
    return Index(path, splits, declared_in_yaml(settings, path))
