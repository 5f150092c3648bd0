"""Which spots to ask about: to teach, and to check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn.cluster import KMeans

from bindweed_cli.training.teacher.classifier import Point, Spot, Teacher
from bindweed_cli.training.teacher.features import FeatureStore


def next_questions(teacher: Teacher, count: int = 5, skipped: Sequence[Spot] = (), seed: int = 0) -> list[Spot]:
    """Return up to `count` spots on the photos that are ready: varied at first, and then the most doubtful."""
    asked = {one[:3] for one in (*teacher.points, *skipped)}
    spots, rows = [], []
    for photo in teacher.store.ready:
        leaves, patches, vectors = teacher.store.features(photo)
        for (y, x), vector in zip(((np.argwhere(patches) + 0.5) / patches.shape).tolist(), vectors, strict=True):
            if leaves[int(y * len(leaves)), int(x * leaves.shape[1])] and (photo, x, y) not in asked:
                spots.append(Spot(photo, x, y))
                rows.append(vector)
    if len(spots) <= count:
        return spots
    pool, vectors = np.random.default_rng(seed).permutation(len(spots))[:4000], np.array(rows, np.float32)
    if len(teacher.points) >= 10 and len(teacher.values) > 1:
        margins = np.diff(np.sort(teacher.probabilities(vectors[pool]))[:, -2:])[:, 0]
        pool = pool[margins.argsort()[: max(count, len(pool) // 10)]]
    nearest = KMeans(count, n_init=1, random_state=seed).fit_transform(vectors[pool]).argmin(axis=0)
    return [spots[index] for index in pool[np.unique(nearest)]]


def blind_spots(store: FeatureStore, count: int, seed: int) -> list[Spot]:
    """Draw spots at random from the leaves of the photos that are ready, whatever any teacher calls them."""
    rng, photos = np.random.default_rng(seed), store.ready
    areas = np.array([store.features(photo).leaves.mean() for photo in photos])
    spots = []
    for index in rng.choice(len(photos), count, p=areas / areas.sum()) if areas.any() else []:
        leaves = store.features(photos[index]).leaves
        y, x = (rng.choice(np.argwhere(leaves)) + 0.5) / leaves.shape
        spots.append(Spot(photos[index], float(x), float(y)))
    return spots


class Share(NamedTuple):
    """Of the spots that the user gave one class, those that the teacher names so too."""

    right: int
    asked: int
    low: float  # Clopper and Pearson's 90% interval
    high: float


def blind_check(teacher: Teacher, answers: Sequence[Point]) -> dict[int, Share]:
    """Score the teacher on answers to `blind_spots`, which it must not have learned. The keys are their classes."""
    maps = {photo: teacher.class_map(photo) for photo in {answer.photo for answer in answers}}
    hits: dict[int, list[bool]] = {}
    for photo, x, y, class_id in answers:
        height, width = maps[photo].shape
        hits.setdefault(class_id, []).append(bool(maps[photo][int(y * height), int(x * width)] == class_id + 1))
    return {
        class_id: Share(sum(own), len(own), *map(float, binomtest(sum(own), len(own)).proportion_ci(0.9)))
        for class_id, own in sorted(hits.items())
    }
