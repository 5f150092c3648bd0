"""Where a set keeps its splits."""

import os
import re
from pathlib import Path

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import walk
from bindweed_cli.datasets.formats.coco import is_coco
from bindweed_cli.datasets.formats.yolo import pair_files
from bindweed_cli.datasets.lists import SPLIT_NAMES, Index, read_data_file, read_yaml
from bindweed_cli.imaging.photo_files import is_photo

WHOLE = "all"
"""The one split of a set that has none."""


def index_of(path: Path) -> Index:
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    if path.suffix.lower() == ".zip" and path.is_file():
        from bindweed_cli.datasets.archives import unpacked

        path = unpacked(path)
    if path.is_dir():
        return Index(path, {**(_split_documents(path) or _split_folders(path) or {WHOLE: [path]})})
    reader = {".data": read_data_file, ".yaml": read_yaml, ".yml": read_yaml}.get(path.suffix.lower())
    index = reader(path) if reader else Index(path, {WHOLE: [path]})
    if not index.splits:
        raise BindweedError(f"{path} names no training or validation photos.")
    return index


def _split_folders(folder: Path) -> dict[str, list[Path]]:
    """Find `train` and `valid` sub-folders, so that the two are never mixed by accident."""
    for parent in (folder, folder / "images", folder / "labels"):
        names = os.listdir(parent) if parent.is_dir() else []
        found = {
            name.lower(): parent / name for name in names if name.lower() in SPLIT_NAMES and (parent / name).is_dir()
        }
        if found and not any(map(is_photo, names)):
            return {split: [found[name]] for name, split in SPLIT_NAMES.items() if name in found}
    return {}


def _split_documents(folder: Path) -> dict[str, list[Path]]:
    """Find a COCO file for each split, such as `annotations/instances_val.json`, unless the set has text labels."""
    homes = filter(Path.is_dir, (folder, folder / "annotations"))
    files = sorted(home / name for home in homes for name in os.listdir(home) if name.lower().endswith(".json"))
    documents = [path for path in files if path.name[0] != "." and path.is_file() and is_coco(str(path))]
    documents = [path for path in documents if path.name.startswith("instances")] or documents
    found = {_split_in(path.stem): [path] for path in documents}
    if not found or None in found or len(found) < len(documents):
        return {}
    if any(photo.exists for photo in pair_files(walk(folder))[0]):
        return {}
    return {split: found[split] for split in SPLIT_NAMES.values() if split in found}


def _split_in(name: str) -> str | None:
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES), None)
