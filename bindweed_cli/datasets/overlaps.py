"""Finding photos that show the same ground: copies, mirrored or shifted copies, and neighbouring frames."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.imaging.images import Image, read_small, with_longer_side

_SIDE, _FEATURES = 448, 400
_VOTING_BITS, _MATCHING_BITS = 32, 60  # how many of a descriptor's 256 may differ
_HASHES, _NEIGHBOURS, _PARTNERS = 10, 2, 6
_LEAST_VOTES, _LEAST_AGREEING = 2, 14


class _Features(NamedTuple):
    points: Floats
    descriptors: Image  # (count, 32) bytes


def overlapping_photos(paths: Sequence[str]) -> list[tuple[int, int]]:
    """Return enough pairs of overlapping photos to connect every group of them.

    Hashed ORB descriptors propose pairs, so the work grows with the photos and not with their
    square. A pair stands if many of its features agree on one movement.
    """
    views = [view for both in ordered_map(_features, paths) for view in both]  # each photo, then its mirror image
    neighbours = [(2 * index, 2 * index + 2) for index in range(len(paths) - 1)]
    candidates = sorted({*_proposed(views), *neighbours})
    agreed = ordered_map(lambda pair: _agree(views[pair[0]], views[pair[1]]), candidates)
    return sorted({(first // 2, second // 2) for (first, second), same in zip(candidates, agreed, strict=True) if same})


def _features(path: str) -> list[_Features]:
    grey = cv2.cvtColor(with_longer_side(read_small(path, _SIDE), _SIDE), cv2.COLOR_BGR2GRAY)
    orb = cv2.ORB.create(_FEATURES, nlevels=3, edgeThreshold=19, fastThreshold=7)
    found = []
    for view in (grey, cv2.flip(grey, 1)):
        keypoints, descriptors = orb.detectAndCompute(view, None) if min(view.shape) > 40 else ((), None)
        points = np.reshape(cv2.KeyPoint.convert(keypoints), (-1, 2)) if keypoints else np.zeros((0, 2))
        found.append(_Features(points, np.zeros((0, 32), np.uint8) if descriptors is None else descriptors))
    return found


def _proposed(views: Sequence[_Features]) -> list[tuple[int, int]]:
    descriptors = np.concatenate([view.descriptors for view in views])
    owners = np.repeat(np.arange(len(views)), [len(view.descriptors) for view in views])
    bits = np.array([bin(byte).count("1") for byte in range(256)], np.uint8)
    rng, matches = np.random.default_rng(0), []
    for _ in range(_HASHES):
        # Sorting by a few random bytes puts descriptors that share a long start of them side by side.
        keys = np.ascontiguousarray(descriptors[:, rng.choice(32, 4, replace=False)]).view(np.uint32).ravel()
        order = np.argsort(keys, kind="stable")
        for gap in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero((keys[order[:-gap]] ^ keys[order[gap:]]) < 2**10)
            first, second = np.sort([order[near], order[near + gap]], axis=0)
            alike = bits[descriptors[first] ^ descriptors[second]].sum(axis=1) <= _VOTING_BITS
            matches.append((first * len(owners) + second)[alike])
    first, second = (owners[rows] for rows in np.divmod(np.unique(np.concatenate(matches)), max(1, len(owners))))
    # Two mirror images match just as the photos do, so only the second view stays mirrored.
    first, second = first - first % 2, second ^ (first % 2)
    pairs, votes = np.unique((first * len(views) + second)[first // 2 != second // 2], return_counts=True)
    # Chance gives most pairs a few votes, so each photo keeps only its likeliest partners.
    tried: Counter[int] = Counter()
    chosen = []
    for pair in pairs[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _LEAST_VOTES)]].tolist():
        one, other = divmod(pair, len(views))
        if min(tried[one // 2], tried[other // 2]) < _PARTNERS:
            tried.update((one // 2, other // 2))
            chosen.append((one, other))
    return chosen


def _agree(first: _Features, second: _Features) -> bool:
    if min(len(first.points), len(second.points)) < _LEAST_AGREEING:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    rows = np.array([(one.queryIdx, one.trainIdx) for one in matches if one.distance <= _MATCHING_BITS])
    if len(rows) < _LEAST_AGREEING:
        return False
    movement, agreeing = cv2.estimateAffinePartial2D(
        first.points[rows[:, 0]], second.points[rows[:, 1]], ransacReprojThreshold=5, maxIters=200
    )
    if movement is None or not 0.5 < np.hypot(*movement[0, :2]) < 2:
        return False
    # Agreement in one small spot is a marker or a wheel, and not shared ground.
    cells = np.unique(first.points[rows[agreeing.ravel() > 0, 0]] // 16, axis=0)
    return len(cells) >= _LEAST_AGREEING // 2 and int(agreeing.sum()) >= _LEAST_AGREEING
