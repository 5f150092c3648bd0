"""Choosing the ELM's settings by cross-validation, a run of photos at a time."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.twostage.farmland import Bounds, Cost, FarmlandFertility, Trial
from bindweed_cli.twostage.kernel_elm import KernelELM, held_out_outputs

Fitness = Literal["error", "balanced"]
Search = Callable[[Cost, Bounds, int, int], Trial]

EVALUATIONS = 18  # a first draw and one whole round
_BOUNDS = ((0.7, 1.8), (-2, -0.5))  # the width, and log10 of the ridge
_BALANCES = np.linspace(0, 1, 41)
_FARM = FarmlandFertility(per_section=3)
_LONGEST_RUN, _FEWEST_RUNS = 20, 10


class ElmSettings(NamedTuple):
    width: float = 1.0
    ridge: float = 0.03
    balance: float = 0.0  # each class's output is multiplied by its rarity to this power

    def fitted(self, features: Floats, classes: Ints) -> KernelELM:
        """Return a machine with an output for each class, up to the highest among these."""
        targets = _one_hot(classes) * _rarities(classes) ** self.balance
        return KernelELM.fitted(features, targets, self.width, self.ridge)


def tune(
    features: Floats,
    classes: Ints,
    photos: Ints,
    seed: int,
    fitness: Fitness = "error",
    search: Search = _FARM.minimise,
) -> ElmSettings:
    """Return the settings that err least on held-out boxes, or the defaults where too few photos show two classes.

    Photos with neighbouring numbers are held out together, since they often show the same plants.
    """
    runs, rarities = _runs(photos), _rarities(classes)
    if sum(len(np.unique(runs[classes == one])) > 1 for one in np.unique(classes)) < 2:
        return ElmSettings()
    weights = rarities[classes] if fitness == "balanced" else None
    tried: dict[bytes, ElmSettings] = {}

    def cost(point: Floats) -> float:
        width, ridge = float(point[0]), float(10 ** point[1])
        outputs = held_out_outputs(features, _one_hot(classes), runs, width, ridge)
        # The balance only scales the outputs, so one fit serves them all.
        answers = [(outputs * rarities**balance).argmax(axis=1) for balance in _BALANCES]
        errors = np.average(answers != classes, axis=1, weights=weights)
        tried[point.tobytes()] = ElmSettings(width, ridge, float(_BALANCES[errors.argmin()]))
        return float(errors.min())

    return tried[search(cost, _BOUNDS, EVALUATIONS, seed).point.tobytes()]


def _runs(photos: Ints) -> Ints:
    distinct, ranks = np.unique(photos, return_inverse=True)
    return ranks // np.clip(len(distinct) // _FEWEST_RUNS, 1, _LONGEST_RUN)


def _one_hot(classes: Ints) -> Floats:
    return (classes[:, None] == np.arange(classes.max() + 1)).astype(np.float64)


def _rarities(classes: Ints) -> Floats:
    counts = np.bincount(classes)
    return counts.max() / np.maximum(counts, 1)
