"""The range of a score, and the threshold, against simulated detectors whose true figures are known."""

import numpy as np
import pytest

from bindweed_cli import Boxes, score
from bindweed_cli.scoring.scores import Curve
from bindweed_cli.training.validation import _threshold, map_range

PLANTS = np.array([[left, 0.1, left + 0.1, 0.2] for left in np.arange(0, 0.8, 0.2)])


def simulated(photos, rng):
    """The detector finds all of a photo's plants in six photos of ten, and nothing else, so its true AP is 0.6."""
    labels = Boxes.of(PLANTS, [0, 1, 0, 1])
    found = [
        Boxes.of(PLANTS, labels.classes, rng.random(4)) if rng.random() < 0.6 else Boxes.of() for _ in range(photos)
    ]
    return score([labels] * photos, found, ("crop", "weed"))


def test_the_range_holds_the_true_score_nine_times_in_ten():
    rng = np.random.default_rng(0)
    ranges = np.array([map_range(simulated(8, rng), 8) for _ in range(30)])
    assert ((ranges[:, 0] <= 0.6) & (ranges[:, 1] >= 0.6)).mean() >= 0.9


@pytest.mark.parametrize("photos", [50, 400])
def test_the_range_is_two_standard_errors_over_photos_and_a_margin(photos):
    scores = simulated(photos, np.random.default_rng(1))
    error = (scores.map * (1 - scores.map) / photos) ** 0.5
    expected = scores.map - 2 * error - 0.12, scores.map + 2 * error + 0.05
    assert map_range(scores, photos) == pytest.approx(expected, abs=0.3 * error)


def test_a_few_photos_give_no_range():
    assert map_range(simulated(7, np.random.default_rng(0)), 7) is None


@pytest.mark.parametrize(
    ("scores", "hits", "labels", "low", "high"),
    [
        ([0.9, 0.4, 0.3, 0.01], [1, 1, 0, 0], 2, 0.3, 0.4),  # between the plants and the rest
        ([0.2, 0.15, 0.12], [1, 1, 0], 2, 0.12, 0.15),  # a shy model
        ([0.99, 0.98, 0.9], [1, 1, 0], 2, 0.5, 0.5),  # new photos will score lower than learned ones
        ([0.9, 0.8], [0, 0], 2, 0.25, 0.25),
    ],
)
def test_the_threshold(scores, hits, labels, low, high):
    assert low <= _threshold(Curve(np.array(scores), np.array(hits, bool), labels)) <= high
