import numpy as np
import pytest
from sklearn.datasets import make_classification, make_moons
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import check_estimator

from bindweed_cli.twostage.elm import ELMClassifier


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
