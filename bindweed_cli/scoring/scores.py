"""AP, mAP, precision and recall for a set of detections."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.scoring.matching import SIZES, Matches, average_precision, coco_table, counted, match_best, ranked

Protocol = Literal["voc", "darknet", "coco"]
SCORE_FLOOR = 0.005  # detect down to this score for mAP, as Darknet does


class Tally(NamedTuple):
    """True positives, false positives and false negatives, at one threshold."""

    hits: int
    false_positives: int
    misses: int

    @property
    def precision(self) -> float:
        return self.hits / max(1, self.hits + self.false_positives)

    @property
    def recall(self) -> float:
        return self.hits / max(1, self.hits + self.misses)

    @property
    def f1(self) -> float:
        return 2 * self.hits / max(1, 2 * self.hits + self.false_positives + self.misses)


@dataclass(frozen=True)
class Curve:
    """Detections by falling score, and which of them are hits."""

    scores: Floats
    hits: Flags
    labels: int

    @property
    def precision(self) -> Floats:
        return np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> Floats:
        return np.cumsum(self.hits) / max(1, self.labels)

    def average_precision(self, points: int = 0) -> float:
        return average_precision(np.flatnonzero(self.hits) + 1, self.labels, points)

    def at(self, threshold: float) -> Tally:
        kept = self.hits[self.scores > threshold]
        hits = int(kept.sum())
        return Tally(hits, len(kept) - hits, self.labels - hits)

    def best_threshold(self, cut: float = 0) -> float:
        """Return the threshold with the best F1: halfway to the first score that it leaves out, or to the `cut`."""
        if not self.hits.any():
            return cut
        below = np.append(self.scores[1:], np.clip(self.scores[-1] - 1e-6, 0, cut))
        f1 = np.cumsum(self.hits) / (np.arange(1, len(self.hits) + 1) + self.labels)
        last = np.argmax(f1 * (self.scores > below))  # no threshold can separate equal scores
        return float((self.scores[last] + below[last]) / 2)


class ClassScore(NamedTuple):
    name: str
    ap: float | None  # None for a class with no labels, except under Darknet's protocol
    curve: Curve


@dataclass(frozen=True)
class Scores:
    map: float
    protocol: Protocol
    iou: float
    points: int
    classes: list[ClassScore]
    overall: Curve  # all classes together
    detections: Annotations = field(repr=False)  # ranked
    labels: Annotations = field(repr=False)
    matches: Matches = field(repr=False)
    coco: dict[str, float | None] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return "mAP50-95" if self.protocol == "coco" else f"mAP{self.iou * 100:g}"

    @property
    def method(self) -> str:
        return f"Protocol {self.protocol}, {self.points or 'all'} points"


def score(
    labels: Sequence[Boxes],
    detections: Sequence[Boxes],
    names: Sequence[str],
    protocol: Protocol = "voc",
    iou: float = 0.5,
) -> Scores:
    """Score each photo's detections against its labels. Detect down to 0.005 for a fair AP."""
    if len(labels) != len(detections):
        raise BindweedError(f"There are labels for {len(labels)} photos, but detections for {len(detections)}.")
    return score_annotations(Annotations.gather(labels), Annotations.gather(detections), names, protocol, iou)


def score_annotations(
    labels: Annotations,
    detections: Annotations,
    names: Sequence[str],
    protocol: Protocol = "voc",
    iou: float = 0.5,
    points: int | None = None,
    photo_areas: Floats | None = None,
) -> Scores:
    if protocol not in get_args(Protocol):
        raise BindweedError(f"Unknown protocol {protocol!r}. Choose from {', '.join(get_args(Protocol))}.")
    if max(labels.classes.max(initial=0), detections.classes.max(initial=0)) >= len(names):
        raise BindweedError(f"A box has a class beyond the {len(names)} names.")
    counts = np.bincount(labels.classes[counted(labels)], minlength=len(names))
    if not counts.any():
        raise BindweedError("There are no labelled objects to score against.")
    detections, extras = ranked(detections), {}
    points = (101 if protocol == "coco" else 0) if points is None else points
    if protocol == "coco":
        if photo_areas is None:
            photo_areas = np.full(max(labels.photos.max(), detections.photos.max(initial=0)) + 1, np.nan)
        iou, (table, matches) = 0.5, coco_table(detections, labels, len(names), photo_areas, points)
        extras = {"ap50": _mean(table[0, 0]), "ap75": _mean(table[0, 5])}
        extras |= {f"ap_{size}": _mean(table[index]) for index, size in enumerate(SIZES) if index}
    else:
        matches = match_best(detections, labels, iou, difficult_last=protocol == "darknet")

    kept = ~matches.ignored
    overall = Curve(detections.scores[kept], matches.hits[kept], int(counts.sum()))
    classes, classes_of = [], detections.classes[kept]
    for index, name in enumerate(names):
        own = np.flatnonzero(classes_of == index)
        curve = Curve(overall.scores[own], overall.hits[own], int(counts[index]))
        ap = _mean(table[0, :, index]) if protocol == "coco" else curve.average_precision(points)
        classes.append(ClassScore(name, ap if curve.labels or protocol == "darknet" else None, curve))
    mean = float(np.mean([one.ap for one in classes if one.ap is not None]))
    return Scores(mean, protocol, iou, points, classes, overall, detections, labels, matches, extras)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
