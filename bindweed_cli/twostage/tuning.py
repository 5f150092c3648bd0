"""Choosing the ELM's settings on an inner split of its training boxes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Flags, Floats, Ints
from bindweed_cli.twostage.elm import ELMClassifier
from bindweed_cli.twostage.farmland import Bounds, Cost, FarmlandFertility, Trial

Fitness = Literal["error", "balanced"]
Search = Callable[[Cost, Bounds, int, int], Trial]

EVALUATIONS = 64
_BOUNDS = ((3, 3.65), (1, 3.5), (0, 1.5), (0, 1))  # log10 of the units and of the ridge; the spread; the balance
_FARM = FarmlandFertility(per_section=3)  # few candidates leave more rounds to so short a search
_HELD_SHARE = 1 / 3


class Settings(NamedTuple):
    units: int = 2000
    ridge: float = 100.0
    spread: float = 1.0
    balance: float = 0.0  # class weights, from equal at 0 to the inverse of the classes' shares at 1

    @staticmethod
    def at(point: Floats) -> "Settings":
        log_units, log_ridge, spread, balance = point.tolist()
        return Settings(round(10**log_units), 10**log_ridge, spread, balance)

    def fitted(self, features: Floats, classes: Ints, seed: int) -> ELMClassifier:
        present, counts = np.unique(classes, return_counts=True)
        weights = dict(zip(present.tolist(), (counts.max() / counts) ** self.balance, strict=True))
        return ELMClassifier(self.units, self.ridge, self.spread, weights, seed).fit(features, classes)


def tune(
    features: Floats,
    classes: Ints,
    photos: Ints,
    seed: int,
    fitness: Fitness = "error",
    search: Search = _FARM.minimise,
) -> Settings:
    """Return the settings that err least on held-out photos' boxes, or the defaults if no photo can be spared."""
    held = _held_out(classes, photos, np.random.default_rng(seed))
    if len(np.unique(classes[held])) < 2:
        return Settings()
    inner, inner_classes, tested, truth = features[~held], classes[~held], features[held], classes[held]
    weights = 1 / np.bincount(truth)[truth] if fitness == "balanced" else None

    def cost(point: Floats) -> float:
        wrong = Settings.at(point).fitted(inner, inner_classes, seed).predict(tested) != truth
        return float(np.average(wrong, weights=weights))

    return Settings.at(search(cost, _BOUNDS, EVALUATIONS, seed).point)


def _held_out(classes: Ints, photos: Ints, rng: np.random.Generator) -> Flags:
    """Flag the boxes of a share of the photos, drawn apart for each class, from the rarest on."""
    undecided, held = np.unique(photos), []
    for class_id in np.argsort(np.bincount(classes), kind="stable"):
        showing = rng.permutation(np.intersect1d(undecided, photos[classes == class_id]))
        held += showing[: round(_HELD_SHARE * len(showing))].tolist()
        undecided = np.setdiff1d(undecided, showing)
    return np.isin(photos, held)
