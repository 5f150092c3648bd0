"""Which spots to ask about: to teach, and to check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn.cluster import KMeans

from bindweed_cli.training.teacher.classifier import Point, Spot, Teacher, value_at
from bindweed_cli.training.teacher.features import FeatureStore

_VARIED_QUESTIONS, _POOL, _DOUBTFUL_SHARE = 10, 3000, 0.05
_CLEAR_FILL = 0.4  # of the photo's leafiest patch; with less, a spot is on an edge or a speck


def next_questions(teacher: Teacher, count: int = 5, skipped: Sequence[Spot] = (), seed: int = 0) -> list[Spot]:
    """Return up to `count` unlike spots on the photos that are ready: varied at first, and then the most doubtful."""
    answered = [Spot(*point[:3]) for point in teacher.points]
    asked = {(photo, round(x, 4), round(y, 4)) for photo, x, y in (*answered, *skipped)}
    spots, rows = [], []
    for photo in teacher.store.ready:
        _, fill, vectors, places, _ = teacher.store.features(photo)
        is_clear = fill[fill > 0] > _CLEAR_FILL * fill.max()
        for (x, y), vector in zip(places[is_clear].tolist(), vectors[is_clear], strict=True):
            if (photo, round(x, 4), round(y, 4)) not in asked:
                spots.append(Spot(photo, x, y))
                rows.append(vector)
    if len(spots) <= count + _VARIED_QUESTIONS:
        return spots[:count]
    pool = np.random.default_rng([seed, len(asked)]).permutation(len(spots))[:_POOL]
    vectors, clusters = np.array([rows[index] for index in pool], np.float32), max(count, _VARIED_QUESTIONS)
    if len(teacher.points) >= _VARIED_QUESTIONS and len(teacher.classes) > 1:
        second, best = np.sort(teacher.scores(vectors))[:, -2:].T
        doubtful = np.argsort(best - second)[: max(count, int(_DOUBTFUL_SHARE * len(pool)))]
        pool, vectors, clusters = pool[doubtful], vectors[doubtful], count
    centres = np.unique(KMeans(clusters, n_init=1, random_state=seed).fit_transform(vectors).argmin(axis=0))
    familiarity = (vectors[centres] @ teacher.examples.T).max(axis=1)
    return [spots[index] for index in pool[centres[familiarity.argsort()[:count]]]]


def blind_spots(store: FeatureStore, count: int, seed: int) -> list[Spot]:
    """Draw spots at random from the leaves of the photos that are ready, whatever any teacher calls them."""
    rng, photos, spots = np.random.default_rng(seed), store.ready, []
    areas = np.array([store.features(photo).fill.mean() for photo in photos])
    for index in rng.choice(len(photos), count, p=areas / areas.sum()) if areas.any() else []:
        leaves = store.features(photos[index]).leaves
        y, x = (rng.choice(np.argwhere(leaves)) + 0.5) / np.array(leaves.shape)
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
    shares = {}
    for class_id in sorted({answer.class_id for answer in answers}):
        hits = [value_at(maps[one.photo], one) == class_id + 1 for one in answers if one.class_id == class_id]
        low, high = binomtest(sum(hits), len(hits)).proportion_ci(0.9)
        shares[class_id] = Share(sum(hits), len(hits), float(low), float(high))
    return shares
