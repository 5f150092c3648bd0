"""Measuring a model through the export and the detector that users run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import detect_dataset
from bindweed_cli.evaluation.evaluating import Rules, evaluate_model
from bindweed_cli.model.record import DEFAULT_THRESHOLD, Accuracy, Record
from bindweed_cli.model.session import Device
from bindweed_cli.scoring.scores import SCORE_FLOOR, Curve, Scores, score_annotations

LEAST_PHOTOS = 8  # for a range
_RESAMPLES, _SAMPLE = 200, 32  # a sample of up to this many photos chooses the threshold
# Resampling cannot show how other days and plots differ. With these margins, nine ranges in ten held on real sets.
_MARGIN_BELOW, _MARGIN_ABOVE = 0.12, 0.05
_THRESHOLDS = (0.1, 0.5)  # the lowest and the highest


def measure(onnx: bytes, train: Dataset, valid: Dataset | None, device: Device) -> tuple[Record, Scores | None]:
    """Return the model's record with its threshold and its accuracy, and the scores on `valid`.

    Without such photos, those of `train` choose the threshold, and there is no score.
    """
    photos = valid or train
    detector = Detector(onnx, "the model", device, threads_for(len(photos.photos)))
    with_plants = np.unique(photos.labels.photos[~photos.labels.crowd])
    sample = photos.subset(np.isin(range(len(photos.photos)), with_plants[:: 1 + len(with_plants) // _SAMPLE]))
    labels = replace(sample.labels, difficult=np.zeros_like(sample.labels.difficult))
    found = score_annotations(labels, detect_dataset(detector, sample, SCORE_FLOOR), sample.names).overall
    # The threshold comes first, since it changes which leaves count as held by a box.
    detector.record = record = replace(detector.record, threshold=_threshold(found))
    if not valid:
        return record, None
    evaluation = evaluate_model(detector, valid, {}, Rules())
    scores, masks, counts = evaluation.scores, evaluation.masks, evaluation.count_errors(record.threshold)
    accuracy = Accuracy(
        len(valid.photos), scores.map, map_range(scores, len(valid.photos)), _row(counts.error), _row(counts.bias)
    )
    if masks and not any(photo.outlined_by for photo in valid.photos):
        cover = masks.cover
        accuracy = replace(accuracy, cover_error=_row(100 * cover.error), cover_bias=_row(100 * cover.bias))
    return replace(record, accuracy=accuracy), scores


def map_range(scores: Scores, photos: int) -> tuple[float, float] | None:
    """Return a range that holds the mAP on other such photos nine times in ten, by resampling the photos."""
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
    noise = 2 * float(np.std(resamples))
    return round(max(0, scores.map - noise - _MARGIN_BELOW), 3), round(min(1, scores.map + noise + _MARGIN_ABOVE), 3)


def has_fallen(score: float, earlier: Sequence[float], boxes: int) -> bool:
    """Tell whether a score is below an earlier one by more than its noise, which is at most 0.5 / sqrt(boxes)."""
    return bool(score < max(earlier, default=0) - 0.5 / boxes**0.5)


def _threshold(found: Curve) -> float:
    """Return the mean of the threshold with the best F1, and the one that finds as many plants as are labelled."""
    best = found.best_threshold()
    if found.at(best).f1 <= 0.1:  # too poor a model for those to mean anything
        return DEFAULT_THRESHOLD
    even = found.scores[found.labels :].max(initial=0)
    return round(float(np.clip((best + even) / 2, *_THRESHOLDS)), 2)


def _row(values: Floats) -> tuple[float, ...]:
    return tuple(values.round(3).tolist())
