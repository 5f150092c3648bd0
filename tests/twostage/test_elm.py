import numpy as np
import pytest
from sklearn.datasets import make_classification, make_moons
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import check_estimator

from bindweed_cli.twostage.elm import ELMClassifier
from bindweed_cli.twostage.farmland import Trial
from bindweed_cli.twostage.tuning import EVALUATIONS, Settings, tune


@pytest.mark.parametrize("elm", [ELMClassifier(), ELMClassifier(units=10, ridge=0)])
def test_it_is_a_scikit_learn_estimator(elm):
    results = check_estimator(elm, on_skip=None)
    assert sum(one["status"] == "passed" for one in results) > 45


@pytest.mark.parametrize("units", [20, 300])  # fewer than the samples, and more
@pytest.mark.parametrize("ridge", [0, 3.0])
def test_the_output_weights_are_the_papers(units, ridge):
    features, classes = make_classification(100, n_informative=6, n_classes=3, random_state=0)
    elm = ELMClassifier(units, ridge, random_state=0).fit(features, classes)
    hidden = np.maximum(features @ elm.hidden_weights_ + elm.hidden_bias_, 0)
    if ridge:
        hidden -= hidden.mean(axis=0)
    inverse = np.linalg.inv(hidden.T @ hidden + ridge * np.eye(units)) @ hidden.T if ridge else np.linalg.pinv(hidden)
    np.testing.assert_allclose(elm.output_weights_, inverse @ np.eye(3)[classes], atol=1e-8)


def test_it_learns_a_curved_boundary_at_any_scale_of_the_features():
    (features, classes), (unseen, truth) = (make_moons(300, noise=0.1, random_state=seed) for seed in (0, 1))
    for scale, offset in ((1, 0), (1e-3, 0), (1e4, 1e5)):
        elm = ELMClassifier(200, 0.1, random_state=0).fit(features * scale + offset, classes)
        assert elm.score(unseen * scale + offset, truth) > 0.98


def test_class_weights_find_more_of_a_rare_class():
    features, classes = make_classification(4000, 6, weights=[0.95], class_sep=0.6, flip_y=0, random_state=0)
    plain, weighted = (
        recall_score(classes[2000:], elm.fit(features[:2000], classes[:2000]).predict(features[2000:]))
        for elm in (ELMClassifier(100, class_weight=weights, random_state=0) for weights in (None, "balanced"))
    )
    assert weighted > plain + 0.3


def test_tuning_tests_on_other_photos_than_it_fits_on(monkeypatch):
    # A box's only feature is its photo, and a photo's class is arbitrary: only a leak could beat chance.
    rng, photos, costs = np.random.default_rng(0), np.arange(60).repeat(4), []
    features, classes = rng.normal(size=(60, 30)).astype(np.float32)[photos], rng.integers(2, size=60)[photos]
    fitted, sizes = Settings.fitted, []
    monkeypatch.setattr(Settings, "fitted", lambda self, *given: sizes.append(len(given[0])) or fitted(self, *given))
    tune(features, classes, photos, 0)
    assert sizes == [160] * EVALUATIONS

    def one_try(cost, bounds, evaluations, seed):
        costs.append(cost(point := np.array([3, 1, 1, 0])))
        return Trial(point, costs[0])

    assert tune(features, classes, photos, 0, search=one_try) == Settings(1000, 10, 1, 0)
    assert costs[0] > 0.25


@pytest.mark.parametrize("classes", [[0, 0, 0, 0], [0, 1, 1, 1]])
def test_too_few_photos_to_tune_on_leave_the_defaults(classes):
    assert tune(np.eye(4), np.array(classes), np.arange(4), 0) == Settings()
