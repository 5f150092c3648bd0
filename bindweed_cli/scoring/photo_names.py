"""Which labelled photo each prediction is for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.paths import PathIndex
from bindweed_cli.datasets.dataset import Dataset

UNKNOWN = -1


def photos_named(written: Sequence[str], truth: Dataset, source: Path) -> Ints:
    """Return the number of the photo that each path stands for, or UNKNOWN. A photo takes only its closest path."""
    numbers = {photo.path: number for number, photo in enumerate(truth.photos)}
    index = PathIndex(numbers)
    paths_of: dict[str, list[str]] = {}
    for path in written:
        if found := index.closest(path):
            paths_of.setdefault(_only(found, path), []).append(path)
    owners = {}
    for photo, paths in paths_of.items():
        closest = PathIndex(paths).closest(photo) if len(paths) > 1 else paths
        owners[_only([path for path in paths if path in closest], photo)] = numbers[photo]
    report_strays([path for path in written if path not in owners], len(written), truth, source)
    if missing := len(truth.photos) - len(owners):
        notes.warning(f"{plural(missing, 'labelled photo')} had no predictions; their objects count as misses.")
    return np.array([owners.get(path, UNKNOWN) for path in written], np.int64)


def _only(found: list[str], path: str) -> str:
    if len(found) > 1:
        raise BindweedError(f"{path} could go with any of {some_of(found)}. Give predictions their photos' folders.")
    return found[0]


def report_strays(strays: list[str], total: int, truth: Dataset, source: Path) -> None:
    if strays and len(strays) == total:
        raise BindweedError(f"Nothing in {source} ({some_of(strays)}) is named after a photo of {truth.source}.")
    if strays:
        photos = plural(len(strays), "photo")
        notes.warning(f"Ignored the predictions for {photos} that {truth.source} does not label: {some_of(strays)}.")
