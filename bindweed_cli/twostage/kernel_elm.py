"""The extreme learning machine in its kernel form: a Gaussian unit around each training sample."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack  # type: ignore[import-untyped]

from bindweed_cli.core.boxes import Floats, Ints


class KernelELM(NamedTuple):
    """Features are float32. They are less `origin` and times `scale` before they meet the units."""

    origin: Floats
    scale: float
    centres: Floats  # (units, features)
    weights: Floats  # (units, classes)
    bias: Floats

    @staticmethod
    def fitted(features: Floats, targets: Floats, width: float, ridge: float) -> "KernelELM":
        """Fit by least squares. `width` is a unit's deviation, as a multiple of the samples' own."""
        return _fit(features, targets, width, ridge)[0]

    def hidden(self, features: Floats) -> Floats:
        return _gaussians((features - self.origin) * self.scale, self.centres)

    def outputs(self, features: Floats) -> Floats:
        return self.hidden(features) @ self.weights + self.bias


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
