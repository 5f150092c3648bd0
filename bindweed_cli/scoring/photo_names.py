"""Which labelled photo each prediction is for."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.photo_files import is_photo, stem_of

UNKNOWN = -1


def photos_named(written: Sequence[str], truth: Dataset, source: Path) -> Ints:
    """Find the photo that each path stands for: by its name, then by as many of its folders as agree."""
    by_name: dict[str, list[int]] = {}
    for index, photo in enumerate(truth.photos):
        by_name.setdefault(stem_of(photo.path), []).append(index)
        by_name.setdefault(os.path.basename(photo.path), []).append(index)
    claims: dict[int, list[int]] = {}
    for number, path in enumerate(written):
        name = path[max(path.rfind("/"), path.rfind("\\")) + 1 :]
        candidates = by_name.get(name) or by_name.get(stem_of(name) if is_photo(name) else name)
        if candidates:
            best = _closest(path, [truth.photos[one].path for one in candidates]) if len(candidates) > 1 else 0
            claims.setdefault(candidates[best], []).append(number)
    photos = np.full(len(written), UNKNOWN)
    for index, numbers in claims.items():
        photos[
            numbers[_closest(truth.photos[index].path, [written[one] for one in numbers]) if len(numbers) > 1 else 0]
        ] = index
    report_strays(
        [written[number] for number in np.flatnonzero(photos == UNKNOWN).tolist()], len(written), truth, source
    )
    if len(claims) < len(truth.photos):
        notes.warning(
            f"{plural(len(truth.photos) - len(claims), 'labelled photo')} had no predictions; their "
            "objects count as misses."
        )
    return photos


def _closest(path: str, others: Sequence[str]) -> int:
    def folders(one: str) -> list[str]:
        return [part for part in re.split(r"[/\\]", one)[-2::-1] if part not in ("images", "labels", "JPEGImages")]

    agreeing = [len(list(takewhile(bool, map(eq, folders(path), folders(other))))) for other in others]
    if agreeing.count(max(agreeing)) > 1:
        raise BindweedError(
            f"{path} could go with any of {some_of(others)}. Keep predictions in the same sub-folders as their photos."
        )
    return agreeing.index(max(agreeing))


def report_strays(strays: list[str], total: int, truth: Dataset, source: Path) -> None:
    if strays and len(strays) == total:
        raise BindweedError(f"Nothing in {source} ({some_of(strays)}) is named after a photo of {truth.source}.")
    if strays:
        notes.warning(
            f"Ignored the predictions for {plural(len(strays), 'photo')} that {truth.source} does not label: "
            f"{some_of(strays)}."
        )
