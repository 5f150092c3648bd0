import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bindweed_cli.counting.treatments import abbott

pytestmark = pytest.mark.slow


def cube_roots(values):
    """Return the values on the tangent of the cube root at their mean."""
    mean = values.mean()
    return np.cbrt(mean) + (values - mean) / (3 * np.cbrt(mean) ** 2)


@given(st.integers(0, 10**6), st.integers(4, 8), st.booleans())
def test_scipys_t_test_just_rejects_each_bound(seed, plots, paired):
    rng = np.random.default_rng(seed)
    treated, untreated = rng.gamma(9, 1, plots), rng.gamma(9, 4, plots if paired else 5)
    control = abbott(treated, untreated, paired=paired)
    assert control.low < control.percent == pytest.approx(100 * (1 - treated.mean() / untreated.mean()))
    assert control.percent < control.high
    welch = stats.ttest_ind(treated / treated.mean(), untreated / untreated.mean(), equal_var=False)
    weights = treated / treated.sum() + untreated / untreated.sum() if paired else np.ones(plots)
    kish = weights.sum() ** 2 / (weights**2).sum()
    freedom = max(2, (plots - 1) * kish / plots) if paired else welch.df
    for bound in (control.low, control.high):
        sides = cube_roots(treated), cube_roots(untreated * (1 - bound / 100))
        test = stats.ttest_rel(*sides) if paired else stats.ttest_ind(*sides, equal_var=False)
        assert 2 * stats.t.sf(abs(test.statistic), freedom) == pytest.approx(0.05)


TRIALS = {  # blocks' deviation on the log scale, the plots' CV untreated and treated, weeds a plot, the share left
    "even": (0.3, 0.15, 0.15, 100, 0.5),
    "patchy": (0.3, 0.5, 0.5, 50, 0.3),
    "unequal variances": (0.3, 0.25, 0.6, 50, 0.3),
    "very different blocks": (0.7, 0.25, 0.25, 50, 0.3),
    "nearly total control": (0.3, 0.3, 0.3, 100, 0.02),
    "no blocks, and a plot missing": (0, 0.4, 0.6, 50, 0.3),
}


@pytest.mark.parametrize("kind", TRIALS)
def test_the_interval_holds_the_true_control_95_times_in_100(kind):
    spread, *cvs, weeds, left = TRIALS[kind]
    rng, held, runs = np.random.default_rng(0), [], 1200
    for run in range(runs):
        blocks = rng.lognormal(0, spread, 3 + run % 4)
        untreated, treated = (
            rng.poisson(mean * blocks * rng.gamma(cv**-2, cv**2, len(blocks))).astype(float)
            for mean, cv in zip((weeds, weeds * left), cvs, strict=True)
        )
        control = abbott(treated if spread else treated[: max(3, len(treated) - 1)], untreated, paired=bool(spread))
        if control.low is not None:
            held.append(control.low <= 100 * (1 - left) <= control.high)
    assert len(held) > 0.97 * runs
    assert np.mean(held) == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / runs) ** 0.5)


@pytest.mark.parametrize(
    ("treated", "untreated", "percent", "reason"),
    [
        ([1], [4], None, "two blocks"),
        ([1, 2], [0, 0], None, "no weeds"),
        ([0, 0, 0], [4, 5, 6], 100, "No weeds are left"),
        ([1, 1, 1], [0, 0, 6], 50, "differ too much"),
    ],
)
def test_what_cannot_be_known_is_blank_with_a_reason(treated, untreated, percent, reason):
    control = abbott(np.array(treated, float), np.array(untreated, float), paired=True)
    assert control[:3] == (percent, None, None)
    assert reason in control.reason


def test_one_survivor_still_shows_good_control():
    control = abbott(np.array([0.0, 0, 0, 1]), np.array([40.0, 55, 48, 60]), paired=True)
    assert 90 < control.low < control.percent < control.high == 100
