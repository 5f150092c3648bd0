"""Percentage control by Abbott's formula, 100 (1 - treated / untreated), with its 95% interval.

The interval is Fieller's, for the ratio of the cube roots of the two means. Weeds are patchy, and on that scale
their means are nearly normal. Fieller's interval for the means themselves is often unbounded with three blocks,
and one on the log scale is absurdly wide when nearly all weeds died.
"""

from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats


class Control(NamedTuple):
    percent: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str = ""  # for what is missing


def t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import, and only treatments need it

    return float(stdtrit(degrees_of_freedom, 0.975))


def abbott(treated: Floats, untreated: Floats, *, paired: bool) -> Control:
    """Take a value for each plot or, if `paired`, for each block."""
    sizes = np.array([len(treated), len(untreated)])
    if sizes.min() < 2:
        return Control(reason=f"Control needs two {'blocks' if paired else 'plots'} of this treatment and the control.")
    if not untreated.any():
        return Control(reason="The control has no weeds.")
    if not treated.any():
        return Control(100.0, reason="No weeds are left, so there is no spread to give an interval.")
    ratio = float(treated.mean() / untreated.mean())
    # The relative error of a cube root is a third of its argument's.
    errors = [(values / values.mean() - 1) / 3 for values in (treated, untreated)]
    variances = np.array([one.var(ddof=1) for one in errors]) / sizes
    covariance, freedom = 0.0, len(treated) - 1.0
    if paired:
        covariance = np.cov(np.array(errors))[0, 1] / len(treated)
        # Weedy blocks weigh more, so uneven blocks are worth fewer (Kish). Below 2, too many bounds would be infinite.
        weights = (treated / treated.mean() + untreated / untreated.mean()) / 2
        freedom = max(freedom / np.mean(weights**2), min(freedom, 2))
    elif variances.any():
        freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()  # Welch's
    # Each bound is ratio * u ** 3, where (1 - u)² = t² (treated variance - 2 u covariance + u² untreated variance).
    a, b, c = 1 - t_quantile(freedom) ** 2 * np.array([variances[1], covariance, variances[0]])
    if a <= 0:
        return Control(100 * (1 - ratio), reason="The control's plots are too few or differ too much for an interval.")
    roots = (b + np.array([1, -1]) * np.sqrt(max(0, b * b - a * c))) / a
    low, high = (100 * (1 - ratio * roots.clip(0) ** 3)).tolist()
    return Control(100 * (1 - ratio), low, high)
