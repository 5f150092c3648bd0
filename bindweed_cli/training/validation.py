"""Measuring a model through the export and the detector that users run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.detector import Detector
from bindweed_cli.evaluation.evaluating import Rules, evaluate_model
from bindweed_cli.model.record import DEFAULT_THRESHOLD, Accuracy, Record
from bindweed_cli.model.session import Device
from bindweed_cli.scoring.scores import Curve, Scores

LEAST_PHOTOS = 8  # for a range
_RESAMPLES, _DEVIATIONS = 200, 2.0
_BOXES_TO_TRUST = 100


def measure(onnx: bytes, train: Dataset, valid: Dataset | None, device: Device) -> tuple[Record, Scores | None]:
    """Return the model's record with its threshold and its accuracy, and the scores on `valid`.

    Without such photos, a few of `train` choose the threshold, and there is no score.
    """
    with_plants = np.unique(train.labels.photos)
    photos = valid or train.subset(np.isin(range(len(train.photos)), with_plants[:: 1 + len(with_plants) // 16]))
    detector = Detector(onnx, "the model", device, threads_for(len(photos.photos)))
    evaluation = evaluate_model(detector, photos, {}, Rules())
    scores, masks, threshold = evaluation.scores, evaluation.masks, _threshold(evaluation.scores)
    if not valid:
        return replace(detector.record, threshold=threshold), None
    counts = evaluation.count_errors(threshold)
    accuracy = Accuracy(
        len(valid.photos), scores.map, map_range(scores, len(valid.photos)), _row(counts.error), _row(counts.bias)
    )
    if masks and not any(photo.outlined_by for photo in valid.photos):
        cover = masks.cover
        accuracy = replace(accuracy, cover_error=_row(100 * cover.error), cover_bias=_row(100 * cover.bias))
    return replace(detector.record, threshold=threshold, accuracy=accuracy), scores


def map_range(scores: Scores, photos: int) -> tuple[float, float] | None:
    """Return a range that holds the mAP on the whole field nine times in ten, by resampling the photos."""
    if photos < LEAST_PHOTOS:
        return None
    found, labels = scores.detections[~scores.matches.ignored], scores.labels
    labels, resamples = labels[~(labels.difficult | labels.crowd)], []
    for times in np.random.default_rng(0).multinomial(photos, [1 / photos] * photos, _RESAMPLES):
        aps = []
        for number, one in enumerate(scores.classes):
            rows = np.repeat(np.arange(len(one.curve.hits)), times[found.photos[found.classes == number]])
            count = times[labels.photos[labels.classes == number]].sum()
            aps += [Curve(one.curve.scores[rows], one.curve.hits[rows], count).average_precision()] * bool(count)
        resamples += [np.mean(aps)] if aps else []
    margin = _DEVIATIONS * float(np.std(resamples))
    return round(max(0, scores.map - margin), 3), round(min(1, scores.map + margin), 3)


def has_fallen(score: float, earlier: Sequence[float], boxes: int) -> bool:
    """Tell whether a score is below an earlier one by more than its noise, which is at most 0.5 / sqrt(boxes)."""
    return bool(score < max(earlier, default=0) - 0.5 / boxes**0.5)


def _threshold(scores: Scores) -> float:
    """Return 0.25 + n / (n + 100) * (best - 0.25), for n boxes and the threshold with the best F1."""
    best, boxes = scores.overall.best_threshold(), scores.overall.labels
    if scores.overall.at(best).f1 <= 0.1:  # too poor a model for that to mean anything
        return DEFAULT_THRESHOLD
    return round(DEFAULT_THRESHOLD + boxes / (boxes + _BOXES_TO_TRUST) * (max(best, 0.05) - DEFAULT_THRESHOLD), 2)


def _row(values: Floats) -> tuple[float, ...]:
    return tuple(values.round(3).tolist())
