import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from bindweed_cli.evaluation.box_classifier import Measures


@pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, on a single class
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_they_equal_scikit_learns(answers):
    truth, predicted = np.transpose(answers)
    expected = [
        metrics.recall_score(truth, predicted, zero_division=np.nan),
        metrics.recall_score(~truth, ~predicted, zero_division=np.nan),
        metrics.accuracy_score(truth, predicted),
        metrics.f1_score(truth, predicted, zero_division=np.nan),
        metrics.matthews_corrcoef(truth, predicted),
    ]
    np.testing.assert_allclose(np.array(Measures.of(truth, predicted), float), expected, atol=1e-12)
