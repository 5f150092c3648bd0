"""Finding photos that show the same ground: copies, mirrored or shifted copies, and neighbouring frames."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import cv2
import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.imaging.images import Image, read_small, with_longer_side
from bindweed_cli.imaging.matching import LEAST_INLIERS, Features, find_features, register

_SIDE, _FEATURES = 448, 400
_VOTING_BITS = 32  # how many of a descriptor's 256 may differ
_HASHES, _NEIGHBOURS, _PARTNERS = 10, 2, 6
_SAME_HASH = 2**10  # keys that differ by less share their first 22 bits
_LEAST_VOTES = 2

_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class _Views:
    """The features of each photo, then of its mirror image, in arrays with the same room for every view."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.counts = np.zeros(2 * len(paths), np.int64)
        self.points = np.zeros((2 * len(paths), _FEATURES, 2), np.float16)
        self.descriptors = np.zeros((2 * len(paths), _FEATURES, 32), np.uint8)
        for view, found in enumerate(chain.from_iterable(ordered_map(_features, paths))):
            count = self.counts[view] = len(found.points)
            self.points[view, :count], self.descriptors[view, :count] = found

    def __getitem__(self, view: int) -> Features:
        count = self.counts[view]
        return Features(self.points[view, :count].astype(np.float32), self.descriptors[view, :count])


def overlapping_photos(paths: Sequence[str]) -> list[tuple[int, int]]:
    """Return enough pairs of overlapping photos to connect every group of them.

    Hashed ORB descriptors propose pairs, so the work grows with the photos and not with their
    square. A pair stands if many of its features agree on one movement.
    """
    views = _Views(paths)
    neighbours = [(2 * index, 2 * index + 2) for index in range(len(paths) - 1)]
    candidates = sorted({*_proposed(views), *neighbours})
    agreed = ordered_map(lambda pair: _agree(views[pair[0]], views[pair[1]]), candidates)
    return sorted({(first // 2, second // 2) for (first, second), same in zip(candidates, agreed, strict=True) if same})


def _features(path: str) -> list[Features]:
    image = with_longer_side(read_small(path, _SIDE), _SIDE)
    return [find_features(view, _FEATURES) for view in (image, cv2.flip(image, 1))]


def _proposed(views: _Views) -> list[tuple[int, int]]:
    count = len(views.counts)
    pairs: Ints = np.zeros(0, np.int64)
    votes = np.zeros(0)
    rng = np.random.default_rng(0)
    hashes = [rng.choice(32, 4, replace=False) for _ in range(_HASHES)]
    for turn in range(_HASHES):
        # Votes are summed as they come, since near copies match in nearly every descriptor.
        cast = [np.unique(part, return_counts=True) for part in _matches(views, hashes[turn], hashes[:turn])]
        pairs, places = np.unique(np.concatenate([pairs, *(part for part, _ in cast)]), return_inverse=True)
        votes = np.bincount(places, np.concatenate([votes, *(part for _, part in cast)]))
    # Chance gives most pairs a few votes, so each photo keeps only its likeliest partners.
    tried: Counter[int] = Counter()
    chosen = []
    for pair in pairs[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _LEAST_VOTES)]]:
        one, other = divmod(int(pair), count)
        if min(tried[one // 2], tried[other // 2]) < _PARTNERS:
            tried.update((one // 2, other // 2))
            chosen.append((one, other))
    return chosen


def _matches(views: _Views, chosen: Ints, earlier: Sequence[Ints]) -> Iterator[Ints]:
    """Yield, in parts, a pair of views for every two descriptors that are alike, and new to this hash.

    Sorting by a few chosen bytes puts descriptors that share a long start of them side by side.
    """
    descriptors = views.descriptors.reshape(-1, 32)
    is_used = (np.arange(_FEATURES) < views.counts[:, None]).ravel()
    leading = descriptors[:, chosen[-1]] >> 4
    for part in range(16):
        rows = np.flatnonzero(is_used & (leading == part))
        keys = _keys(descriptors.take(rows, axis=0), chosen)
        order = np.argsort(keys, kind="stable")
        rows, keys = rows[order], keys[order]
        for gap in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero((keys[:-gap] ^ keys[gap:]) < _SAME_HASH)
            first, second = np.sort([rows[near], rows[near + gap]], axis=0)
            difference = descriptors.take(first, axis=0) ^ descriptors.take(second, axis=0)
            is_vote = _BITS_SET[difference].sum(axis=1) <= _VOTING_BITS
            for other in earlier:
                is_vote &= _keys(difference, other) >= _SAME_HASH
            first, second = first[is_vote] // _FEATURES, second[is_vote] // _FEATURES
            # Two mirror images match just as the photos do, so only the second view stays mirrored.
            first, second = first - first % 2, second ^ (first % 2)
            yield (first * len(views.counts) + second)[first // 2 != second // 2]


def _keys(descriptors: Image, chosen: Ints) -> Ints:
    return np.ascontiguousarray(descriptors[:, chosen]).view("<u4").ravel()


def _agree(first: Features, second: Features) -> bool:
    found = register(first, second, tolerance=5)
    if found is None or not 0.5 < np.hypot(*found.matrix[0, :2]) < 2:
        return False
    # Agreement in one small spot is a marker or a wheel, and not shared ground.
    return len(np.unique(found.inliers // 16, axis=0)) >= LEAST_INLIERS // 2
