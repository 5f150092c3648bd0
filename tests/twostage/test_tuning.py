import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import recall_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from bindweed_cli.twostage.farmland import Trial
from bindweed_cli.twostage.kernel_elm import ElmSettings, held_out_outputs, tune


@pytest.mark.parametrize(("width", "ridge"), [(0.7, 0.01), (1.8, 0.01), (1, 0.3)])
def test_the_kernel_elm_and_its_held_out_outputs_are_scikit_learns(width, ridge):
    features, classes = make_classification(120, n_informative=6, n_classes=3, random_state=0)
    features, targets = (features + 5).astype(np.float32), np.eye(3)[classes]
    groups, means = np.random.default_rng(0).integers(7, size=120), targets.mean(axis=0)
    reference = KernelRidge(alpha=ridge, kernel="rbf", gamma=1 / (2 * width**2 * features.var(axis=0).sum()))
    expected = reference.fit(features, targets - means).predict(features + 0.1) + means
    found = ElmSettings(width, ridge).fitted(features, classes).outputs(features + 0.1)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    expected = cross_val_predict(reference, features, targets - means, groups=groups, cv=LeaveOneGroupOut()) + means
    np.testing.assert_allclose(held_out_outputs(features, targets, groups, width, ridge), expected, atol=2e-3)


def test_neighbouring_photos_are_held_out_together():
    # Four photos in a row show one plant, whose class is arbitrary: only a leak could beat chance.
    rng, photos, costs = np.random.default_rng(0), np.arange(240), []
    features, classes = rng.normal(size=(60, 30)).astype(np.float32)[photos // 4], rng.integers(2, size=60)[photos // 4]

    def one_try(cost, bounds, evaluations, seed):
        point = np.array([1.5, -1])
        costs.append(cost(point))
        return Trial(point, costs[-1])

    assert tune(features, classes, photos, 0, search=one_try)[:2] == (1.5, 0.1)
    tune(features, classes, rng.permutation(photos), 0, search=one_try)
    assert costs[0] > 0.3
    assert costs[1] < 0.05


def test_the_balanced_fitness_finds_more_of_a_rare_class():
    features, classes = make_classification(1600, 6, weights=[0.93], class_sep=0.6, flip_y=0, random_state=0)
    features, found = features.astype(np.float32), {}
    for fitness in ("error", "balanced"):
        given = features[:500], classes[:500]
        elm = tune(*given, np.arange(500), 0, fitness).fitted(*given)
        found[fitness] = recall_score(classes[500:], elm.outputs(features[500:]).argmax(axis=1))
    assert found["balanced"] > found["error"] + 0.15


def test_copies_of_one_box_can_be_fitted():
    elm = ElmSettings(ridge=0.01).fitted(np.ones((600, 8), np.float32), np.arange(600) // 500)
    np.testing.assert_allclose(elm.outputs(np.ones((1, 8), np.float32)), [[5 / 6, 1 / 6]], atol=0.01)


@pytest.mark.parametrize("classes", [[0, 0, 0, 0], [0, 1, 1, 1]])
def test_too_few_photos_to_tune_on_leave_the_defaults(classes):
    assert tune(np.eye(4, dtype=np.float32), np.array(classes), np.arange(4), 0) == ElmSettings()
