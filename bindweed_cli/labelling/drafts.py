"""Draft boxes for unlabelled photos, and the choice of the photos most worth correcting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image, resize, shrunk
from bindweed_cli.imaging.photo_files import Header, Size, check_not_annotated
from bindweed_cli.imaging.vegetation import Mask, boxed, clear_vegetation
from bindweed_cli.labelling.proposals import clumps, find_rows
from bindweed_cli.model.suppression import best_class_only

_SIDE = 640
_LEAST_BOXED = 0.5  # of all vegetation, for a model to count as fitting


@dataclass(frozen=True)
class Look:
    """What one pass over a photo finds."""

    path: str
    header: Header
    from_model: Boxes
    from_vegetation: Boxes
    has_rows: bool
    green: float  # the share of the photo
    green_boxed: float  # the same, inside the model's boxes
    doubt: float  # the model's boxes, weighed by how near each scored to the threshold
    traits: Floats


class Sighting(NamedTuple):
    header: Header
    small: Image
    vegetation: Mask  # at the small picture's size
    boxes: Boxes  # the model's, best first


def sight(path: str, detector: AnyDetector | None, threshold: float) -> Sighting:
    def needed(size: Size) -> Size:
        return max(shrunk(size, _SIDE), detector.needed_size(size) if detector else (0, 0))

    picture = Picture.read(path, needed)
    check_not_annotated(path, picture.header)
    small = resize(picture.pixels, shrunk(picture.size, _SIDE))
    boxes = best_class_only(detector(picture, threshold)).clipped() if detector else Boxes.of()
    return Sighting(picture.header, small, clear_vegetation(small), boxes)


def look_at(path: str, detector: AnyDetector | None, threshold: float, *, rows: bool) -> Look:
    header, small, vegetation, faint = sight(path, detector, threshold / 2)
    from_model, from_vegetation = faint[faint.scores > threshold], clumps(vegetation)
    crop_rows = find_rows(vegetation) if rows else None
    if crop_rows:
        from_model, from_vegetation = crop_rows.classed(from_model), crop_rows.classed(from_vegetation)
    green = cv2.countNonZero(vegetation) / vegetation.size
    green_boxed = cv2.countNonZero(cv2.bitwise_and(vegetation, boxed(from_model, small))) / vegetation.size
    colours = np.ravel(cv2.meanStdDev(cv2.cvtColor(small, cv2.COLOR_BGR2Lab)))
    traits = np.array([*colours, np.sqrt(green), np.log1p(len(from_vegetation))])
    doubt = float((1 - np.abs(faint.scores / max(threshold, 0.01) - 1)).clip(0).sum())
    return Look(path, header, from_model, from_vegetation, crop_rows is not None, green, green_boxed, doubt, traits)


def model_fits(looks: Sequence[Look]) -> bool:
    return sum(look.green_boxed for look in looks) >= _LEAST_BOXED * sum(look.green for look in looks)


def pick(looks: Sequence[Look], count: int, seed: int) -> list[Look]:
    """Group the photos by how they look, and take from each group the most doubtful that overlaps no other pick."""
    from sklearn.cluster import KMeans  # takes a second to import

    traits = np.array([look.traits for look in looks])
    traits = (traits - traits.mean(axis=0)) / traits.std(axis=0).clip(1e-6)
    groups = KMeans(min(count, len(np.unique(traits, axis=0))), n_init=4, random_state=seed).fit_predict(traits)
    # Without a model, a photo with more plants teaches more.
    worth = np.array([look.doubt + len(look.from_vegetation) / 100 for look in looks])
    order = np.lexsort((-worth, groups))
    rank = np.empty(len(looks), np.int64)
    rank[order] = np.arange(len(looks)) - np.searchsorted(groups[order], groups[order])
    overlapping: list[set[int]] = [set() for _ in looks]
    for first, second in overlapping_photos([look.path for look in looks]):
        overlapping[first].add(second)
        overlapping[second].add(first)
    picked: list[int] = []
    for index in np.lexsort((-worth, rank)).tolist():
        is_copy = any((traits[index] == traits[other]).all() for other in picked)
        if len(picked) < count and overlapping[index].isdisjoint(picked) and not is_copy:
            picked.append(index)
    return [looks[index] for index in sorted(picked)]
