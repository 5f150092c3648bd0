"""Where AP is lost, how sure it is, and on which photos."""

import numpy as np

from bindweed_cli.core.boxes import Flags, Ints
from bindweed_cli.datasets.pairs import NO_LABEL, overlapping_pairs
from bindweed_cli.scoring.matching import average_precision, counted, first_to_reach
from bindweed_cli.scoring.scores import Scores

ERRORS = {
    "class": "in the right place, with the wrong class",
    "position": "the right class, but overlapping too little",
    "duplicate": "a second box on an object already found",
    "background": "on no object of its class",
    "miss": "objects that no box came near",
}
_NEAR = 0.1
_RESAMPLINGS = 1000


def lost_ap(scores: Scores) -> dict[str, tuple[int, float]]:
    """Return, for each kind of error, how many there are and the mAP that fixing only them would gain.

    This follows TIDE (Bolya et al. 2020). The gains do not add up to 1 - mAP, since errors interact.
    """
    found, labels, hits = scores.detections, scores.labels, scores.matches.hits
    wrong, wanted = ~hits & ~scores.matches.ignored, counted(labels)
    pairs = overlapping_pairs(found, labels, _NEAR, any_class=True)
    pairs = pairs.where(wanted[pairs.labels])
    same = found.classes[pairs.detections] == labels.classes[pairs.labels]
    (own, own_overlap), (other, other_overlap) = (pairs.where(rows).best(len(found)) for rows in (same, ~same))
    kinds = {"duplicate": wrong & (own_overlap > scores.iou)}
    kinds["class"] = wrong & ~kinds["duplicate"] & (other_overlap > scores.iou)
    kinds["position"] = wrong & ~kinds["duplicate"] & ~kinds["class"] & (own != NO_LABEL)
    kinds["background"] = wrong & ~np.any(list(kinds.values()), axis=0)
    targets = np.where(kinds["class"], other, np.where(kinds["position"], own, NO_LABEL))
    unfound = wanted.copy()
    unfound[scores.matches.labels[hits]] = False
    missed = unfound & ~np.isin(np.arange(len(labels)), targets)

    def mean_ap(classes: Ints, right: Flags, kept: Flags, truth: Flags) -> float:
        counts, aps = np.bincount(labels.classes[truth], minlength=len(scores.classes)), []
        for one in np.unique(labels.classes[wanted]):
            ranks = np.flatnonzero(right[kept & (classes == one)]) + 1
            aps.append(average_precision(ranks, counts[one], scores.points) if counts[one] else 1)
        return float(np.mean(aps))

    base = mean_ap(found.classes, hits, hits | wrong, wanted)
    gains = {"miss": (int(missed.sum()), mean_ap(found.classes, hits, hits | wrong, wanted & ~missed) - base)}
    for kind, rows in kinds.items():
        # The best such box on each unfound object becomes its hit; the others go.
        fixable = np.flatnonzero(rows & np.append(unfound, False)[targets])
        fixed = fixable[np.unique(targets[fixable], return_index=True)[1]]
        classes, right = found.classes.copy(), hits.copy()
        classes[fixed], right[fixed] = labels.classes[targets[fixed]], True
        gains[kind] = int(rows.sum()), mean_ap(classes, right, right | (wrong & ~rows), wanted) - base
    return {kind: gains[kind] for kind in ERRORS}


def confusion(scores: Scores, threshold: float) -> Ints:
    """Count (labelled class, detected class) above a threshold. The last row and column are "none"."""
    labels = scores.labels[counted(scores.labels)]
    found = scores.detections[(scores.detections.scores > threshold) & ~scores.matches.ignored]
    matched = overlapping_pairs(found, labels, scores.iou + 1e-10, any_class=True).best(len(found))[0]
    none = len(scores.classes)
    matrix = np.zeros((none + 1, none + 1), np.int64)
    true_classes = np.append(labels.classes, none)[np.where(first_to_reach(matched), matched, NO_LABEL)]
    np.add.at(matrix, (true_classes, found.classes), 1)
    matrix[:none, none] = np.bincount(labels.classes, minlength=none) - matrix[:none].sum(axis=1)
    return matrix


def bootstrap_interval(scores: Scores, photos: int, seed: int = 0) -> tuple[float, float]:
    """Return the middle 95% of mAP, at one IoU, over sets of photos drawn with replacement."""
    labels, found = scores.labels[counted(scores.labels)], scores.detections
    classes = []
    for one in np.unique(labels.classes):
        rows = ~scores.matches.ignored & (found.classes == one)
        hits = np.flatnonzero(scores.matches.hits[rows])
        classes.append((labels.photos[labels.classes == one], found.photos[rows], hits))
    rng, means = np.random.default_rng(seed), []
    for _ in range(_RESAMPLINGS):
        times = np.bincount(rng.integers(photos, size=photos), minlength=photos)
        aps = []
        for label_photos, found_photos, hits in classes:
            count = int(times[label_photos].sum())
            if count:
                # A hit in a photo drawn n times is n hits in a row.
                repeats = times[found_photos[hits]]
                starts = np.cumsum(times[found_photos])[hits] - np.cumsum(repeats)
                ranks = np.repeat(starts, repeats) + np.arange(1, repeats.sum() + 1)
                aps.append(average_precision(ranks, count, scores.points))
        if aps:
            means.append(sum(aps) / (len(scores.classes) if scores.protocol == "darknet" else len(aps)))
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def errors_by_photo(scores: Scores, photos: int, threshold: float) -> tuple[Ints, Ints]:
    """Return each photo's false positives and misses above a threshold."""
    found, labels, hits = scores.detections, scores.labels, scores.matches.hits
    kept = (found.scores > threshold) & ~scores.matches.ignored
    sides = labels.photos[counted(labels)], found.photos[kept & hits], found.photos[kept & ~hits]
    wanted, right, wrong = (np.bincount(side, minlength=photos) for side in sides)
    return wrong, wanted - right
