"""The second paper's five measures of a yes-or-no answer."""

import math
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Flags


class Measures(NamedTuple):
    """Fractions, or None where there is nothing to divide by."""

    sensitivity: float | None
    specificity: float | None
    accuracy: float | None
    f_score: float | None
    mcc: float  # Matthews' correlation: 0 for any constant answer

    @staticmethod
    def of(truth: Flags, predicted: Flags) -> "Measures":
        spared, false_alarms, missed, found = np.bincount(2 * truth + predicted, minlength=4).tolist()
        margins = (found + missed) * (found + false_alarms) * (spared + missed) * (spared + false_alarms)
        return Measures(
            _share(found, missed),
            _share(spared, false_alarms),
            _share(found + spared, missed + false_alarms),
            _share(2 * found, missed + false_alarms),
            (found * spared - missed * false_alarms) / (math.sqrt(margins) or 1),
        )


def _share(right: int, wrong: int) -> float | None:
    return right / (right + wrong) if right + wrong else None
