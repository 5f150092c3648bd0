"""The extreme learning machine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from typing_extensions import Self

from bindweed_cli.core.boxes import Floats

_PRECISIONS = (np.float64, np.float32)


class ELMClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One layer of `units` random ReLUs, then least squares onto one-hot classes.

    With `ridge=0` the output weights are the Moore-Penrose solution. `spread` is the deviation of the units'
    biases, in that of their weighted inputs, so features need no scaling. `class_weight` is scikit-learn's.
    """

    def __init__(
        self,
        units: int = 2000,
        ridge: float = 100.0,
        spread: float = 1.0,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
    ) -> None:
        self.units = units
        self.ridge = ridge
        self.spread = spread
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if not (self.units >= 1 and self.ridge >= 0 and self.spread >= 0):
            raise ValueError(f"{self} needs units of 1 or more, and no negative ridge or spread.")
        features, labels = validate_data(self, X, y, dtype=_PRECISIONS)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        # A unit is a row, so a larger machine of one seed only adds units to a smaller one.
        drawn = check_random_state(self.random_state).standard_normal((self.units, 1 + features.shape[1]))
        weights = drawn[:, 1:].T / (np.sqrt(features.var(axis=0).sum()) or 1)
        self.hidden_weights_ = weights.astype(features.dtype)
        self.hidden_bias_ = (self.spread * drawn[:, 0] - features.mean(axis=0) @ weights).astype(features.dtype)
        # Ridge's intercept takes the units' large common part out of the system, so that float32 can solve it.
        solver = Ridge(self.ridge, copy_X=False) if self.ridge else LinearRegression(fit_intercept=False)
        targets = np.eye(len(self.classes_))[numbers]
        solver.fit(self._hidden(features), targets, compute_sample_weight(self.class_weight, labels))
        self.output_weights_, self.output_bias_ = solver.coef_.reshape(-1, self.units).T, solver.intercept_
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's output or, for two classes, the second's lead."""
        outputs = self._outputs(X)
        return outputs[:, 1] - outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]

    def _outputs(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        hidden = self._hidden(validate_data(self, X, dtype=_PRECISIONS, reset=False))
        return hidden @ self.output_weights_ + self.output_bias_

    def _hidden(self, features: Floats) -> Floats:
        hidden = features @ self.hidden_weights_
        hidden += self.hidden_bias_
        return np.maximum(hidden, 0, out=hidden)
