"""Splitting a set so that no ground is seen on both sides."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.groups import Groups
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.overlaps import overlapping_photos

_TRIES = 300
_RUNS_PER_SPLIT = 4  # at least, so that even the smallest split has variety


def split(dataset: Dataset, shares: Mapping[str, float], seed: int = 0) -> dict[str, Dataset]:
    """Split by shares that sum to 1, keeping each class's share as near to them as whole groups allow."""
    groups = _photo_groups([photo.path for photo in dataset.photos], min(shares.values()))
    if groups.max() + 1 < len(shares):
        raise BindweedError(
            f"{dataset.source} cannot be split in {len(shares)}: without overlaps, its photos are only "
            f"{plural(int(groups.max()) + 1, 'group')}. Add photos of other ground."
        )
    # A row per group: its boxes and points of each class, then its photos.
    contents = np.zeros((groups.max() + 1, len(dataset.names) + 1))
    np.add.at(contents, (groups[dataset.labels.photos], dataset.labels.classes), 1)
    np.add.at(contents, (groups[dataset.points.photos], dataset.points.classes), 1)  # soil falls in the last column
    contents[:, -1] = np.bincount(groups)
    contents = (contents / np.maximum(contents.sum(axis=0), 1))[:, contents.any(axis=0)]
    targets, rng = np.array(list(shares.values()))[:, None], np.random.default_rng(seed)

    def deal() -> tuple[float, Ints]:
        held, sides = np.zeros((len(targets), contents.shape[1])), np.zeros(len(contents), np.int64)
        for turn, group in enumerate(rng.permutation(len(contents))):
            wanting = ((1 - held / targets) * contents[group]).sum(axis=1)
            sides[group] = turn if turn < len(targets) else wanting.argmax()
            held[sides[group]] += contents[group]
        misfit = (held / targets - 1) ** 2
        return float(misfit.mean() + misfit[:, -1].mean()), sides

    sides = min((deal() for _ in range(_TRIES)), key=lambda dealt: dealt[0])[1]
    return {name: dataset.subset(sides[groups] == side) for side, name in enumerate(shares)}


def _photo_groups(paths: Sequence[str], least_share: float) -> Ints:
    """Number the photos that must stay together: those that overlap, and short runs of frames."""
    order = sorted(range(len(paths)), key=lambda index: _frame_key(paths[index]))
    keys = [_frame_key(paths[index]) for index in order]
    groups = Groups(len(paths))
    for first, second in overlapping_photos([paths[index] for index in order]):
        groups.join(first, second)
    # Overlap can go unseen, so runs are cut only at their widest gaps in frame number.
    for index in sorted(range(1, len(paths)), key=lambda index: _gap(keys[index - 1], keys[index])):
        groups.join(index - 1, index, len(paths) * least_share / _RUNS_PER_SPLIT)
    return groups.numbers()[np.argsort(order)]


FrameKey = tuple[str, list[int]]


def _frame_key(path: str) -> FrameKey:
    """Return a path's pattern without its numbers, and those numbers."""
    return re.sub(r"\d+", "#", path), [int(number) for number in re.findall(r"\d+", path)]


def _gap(first: FrameKey, second: FrameKey) -> tuple[float, int]:
    """Rank how far apart two names are: a change in a later number is the smaller one."""
    if first[0] != second[0]:
        return math.inf, 0
    steps = [after - before for before, after in zip(first[1], second[1], strict=True)]
    return next(((-place, step) for place, step in enumerate(steps) if step), (-math.inf, 0))
