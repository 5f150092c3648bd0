from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen

from bindweed_cli.twostage.farmland import FarmlandFertility


def sphere(x):
    return (x**2).sum()


def rastrigin(x):
    return (x**2 - 10 * np.cos(2 * np.pi * x) + 10).sum()


def ackley(x):
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean())) - np.exp(np.cos(2 * np.pi * x).mean())


@pytest.mark.parametrize(("function", "reach"), [(sphere, 5.12), (rosen, 2.048), (rastrigin, 5.12), (ackley, 32.8)])
def test_it_beats_random_search_at_equal_cost(function, reach):
    bounds, evaluations = [(-1.2 * reach, 0.8 * reach)] * 10, 1500  # no optimum at the centre
    ours = [FarmlandFertility().minimise(function, bounds, evaluations, seed).cost for seed in range(5)]
    points = np.random.default_rng(0).uniform(*bounds[0], (5, evaluations, 10))
    assert np.median(ours) < 0.7 * np.median([min(map(function, one)) for one in points])


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 60), st.integers(0, 99))
def test_it_keeps_to_its_bounds_and_budget_and_returns_the_best_that_it_saw(sections, per_section, budget, seed):
    seen, bounds, farm = [], [(-1, 2), (3, 3), (5, 9)], FarmlandFertility(sections, per_section)
    best = farm.minimise(lambda point: seen.append(point) or sphere(point), bounds, budget, seed)
    assert len(seen) == budget
    assert (np.clip(seen, *np.transpose(bounds)) == seen).all()
    assert best.cost == sphere(best.point) == min(map(sphere, seen))
    assert (farm.minimise(sphere, bounds, budget, seed).point == best.point).all()


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_alpha_moves_the_worst_section_and_beta_the_others(alpha):
    farm = FarmlandFertility(3, 4, alpha=alpha, beta=0.6 - alpha)
    trials = list(islice(farm.trials(sphere, [(-9, 9)] * 4), 24))
    start, moved = np.reshape([one.point for one in trials], (2, 3, 4, 4))
    is_worst = np.arange(3) == (start**2).sum(axis=(1, 2)).argmax()
    assert ((is_worst if alpha else ~is_worst) == (start != moved).any(axis=2).T).all()
