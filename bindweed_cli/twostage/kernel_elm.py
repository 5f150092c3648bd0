"""The extreme learning machine with a Gaussian unit around each training sample, tuned by cross-validation."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.twostage.farmland import Bounds, Cost, FarmlandFertility, Trial

Fitness = Literal["error", "balanced"]
Search = Callable[[Cost, Bounds, int, int], Trial]

EVALUATIONS = 18  # a first draw and one whole round
_BOUNDS = ((0.7, 1.8), (-2, -0.5))  # the width, and log10 of the ridge
_BALANCES = np.linspace(0, 1, 41)
_FARM = FarmlandFertility(per_section=3)
_LONGEST_RUN, _FEWEST_RUNS = 20, 10


class KernelELM(NamedTuple):
    """The units see (features - origin) * scale, in float32."""

    origin: Floats
    scale: float
    centres: Floats  # (units, features)
    weights: Floats  # (units, classes)
    bias: Floats

    def outputs(self, features: Floats) -> Floats:
        return _gaussians((features - self.origin) * self.scale, self.centres) @ self.weights + self.bias


def held_out_outputs(features: Floats, targets: Floats, groups: Ints, width: float, ridge: float) -> Floats:
    """Return each sample's outputs from a machine that never saw its group, for the cost of two fits.

    The residuals of a group that is left out are its weights, divided by its block of the system's inverse.
    """
    machine, lower = _fit(features, targets, width, ridge)
    inverse_root = lapack.strtri(lower, lower=True, overwrite_c=True)[0]
    outputs = targets.copy()
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        columns = inverse_root[rows[0] :, rows]  # all above is zero
        outputs[rows] -= np.linalg.solve(columns.T @ columns, machine.weights[rows])
    return outputs


def _fit(features: Floats, targets: Floats, width: float, ridge: float) -> tuple[KernelELM, Floats]:
    """Return the machine, and the Cholesky factor of its system."""
    origin, bias = features.mean(axis=0), targets.mean(axis=0)
    scale = 1 / (width * float(np.sqrt(features.var(axis=0).sum())) or 1)
    centres = (features - origin) * scale
    system = _gaussians(centres, centres)
    system.flat[:: len(system) + 1] += ridge
    lower = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)  # LAPACK's order, with no copy
    weights = cho_solve((lower, True), (targets - bias).astype(np.float32), check_finite=False)
    return KernelELM(origin, scale, centres, weights, bias), lower


def _gaussians(points: Floats, centres: Floats) -> Floats:
    exponents = points @ centres.T
    exponents -= np.square(centres).sum(axis=1) / 2
    exponents -= np.square(points).sum(axis=1, keepdims=True) / 2
    return np.exp(exponents, out=exponents)


class ElmSettings(NamedTuple):
    width: float = 1.0  # a unit's deviation, as a multiple of the samples' own
    ridge: float = 0.03
    balance: float = 0.0  # each class's output is multiplied by its rarity to this power

    def fitted(self, features: Floats, classes: Ints) -> KernelELM:
        """Return a machine with an output for each class, up to the highest among these."""
        targets = _one_hot(classes) * _rarities(classes) ** self.balance
        return _fit(features, targets, self.width, self.ridge)[0]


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
