"""The area under a precision-recall curve."""

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints


def average_precision(hit_ranks: Ints | Floats, labels: int, points: int = 0) -> float:
    """Return AP from the ranks, counted from 1, at which the hits came.

    With `points`, it is the mean over that many recall levels; with 0, the whole area.
    """
    if not len(hit_ranks) or not labels:
        return 0.0
    found = np.arange(1, len(hit_ranks) + 1)
    envelope = np.maximum.accumulate((found / hit_ranks)[::-1])[::-1]
    if not points:
        return float(envelope.sum() / labels)
    # linspace multiplies by a step, as Darknet and pycocotools do: level 3 of 11 is a hair above 0.3.
    reached = np.searchsorted(found / labels, np.linspace(0, 1, points))
    return float(np.append(envelope, 0)[reached].mean())
