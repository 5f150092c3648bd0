"""Likely mistakes in a set that came labelled: plants with no label, and labels that the model doubts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, area, iou
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import Mask, boxed, clear_vegetation, pixel_boxes
from bindweed_cli.labelling.labels import BoxLabel, Classes, PhotoLabels, box_labels
from bindweed_cli.labelling.pictures import Pictures
from bindweed_cli.labelling.project import Project

_SIDE = 640
_FAINT, _LIKELY = 0.02, 0.25  # the model's scores
_MATCHING_IOU = 0.45
_MOST_COVERED = 0.2  # of a plant's box and of its green, by labels
_MOST_CLUMP_URGENCY, _CLUMP_URGENCY_BY_SIDE = 0.7, 4


class Mistake(NamedTuple):
    urgency: float
    label: BoxLabel  # of class SOIL for a plant that has none
    looks_like: int | None = None  # what the model takes a labelled plant for


class MistakeFinder:
    def __init__(self, project: Project, pictures: Pictures, newest_model: Callable[[], Detector]) -> None:
        self._project, self._pictures, self._newest_model = project, pictures, newest_model
        self._found: dict[int, list[Mistake]] = {}
        self._looked_with: dict[int, tuple[PhotoLabels, Classes, Detector]] = {}

    def waiting(self) -> int | None:
        """Return a photo that has not been looked at with today's labels and model."""
        now = self._project.classes, self._newest_model()
        earlier = (row for row in enumerate(self._project.labels) if row[1].stage == "earlier")
        return next((number for number, labels in earlier if self._looked_with.get(number) != (labels, *now)), None)

    def look_at_next(self) -> bool:
        if (number := self.waiting()) is not None:
            self._look_at(number)
        return number is not None

    def likeliest_first(self) -> list[tuple[int, Mistake]]:
        for number, (then, *_) in self._looked_with.copy().items():
            if then is not self._project.labels[number]:
                self._look_at(number)
        found = [(number, mistake) for number, own in self._found.copy().items() for mistake in own]
        return sorted(found, key=lambda one: -one[1].urgency)

    def _look_at(self, number: int) -> None:
        project, found = self._project, []
        labels, classes, newest = project.labels[number], project.classes, self._newest_model()
        detector = None if project.is_held_out(number) else newest  # no model has a say in the labels that score it
        if labels.stage == "earlier" and (read := self._pictures.read(number, _SIDE, detector)):
            found = find_mistakes(*read, labels, classes, detector)
        self._found[number], self._looked_with[number] = found, (labels, classes, newest)


def find_mistakes(
    picture: Picture, small: Image, labels: PhotoLabels, classes: Classes, detector: Detector | None
) -> list[Mistake]:
    """Look at one photo. Without a detector, only its green is asked about."""
    green = clear_vegetation(small)
    found = detector(picture, _FAINT).clipped() if detector else Boxes.of()
    answered = [one.box for one in labels.boxes if one.class_id in classes.numbers]
    mistakes = _unlabelled(found, green, Boxes.of(answered, [0] * len(answered)))
    if detector and set(detector.names) <= set(classes.names):
        ids = np.array([classes[classes.names.index(name)].id for name in detector.names])
        unchecked = [one for one in labels.boxes if not one.is_checked and one.class_id in ids]
        found = Boxes(found.xyxy, ids[found.classes], found.scores)
        mistakes += filter(None, (_doubted(label, found, green) for label in unchecked))
    return mistakes


def _unlabelled(found: Boxes, green: Mask, answered: Boxes) -> list[Mistake]:
    """Take the model's boxes, and then clumps of green, that lie apart from the labels and from each other."""
    clumps = find_clumps(green).xyxy
    urgency = np.minimum(_CLUMP_URGENCY_BY_SIDE * np.sqrt(area(clumps)), _MOST_CLUMP_URGENCY)
    corners, scores = np.vstack([found.xyxy, clumps]), np.concatenate([found.scores, urgency])
    candidates = Boxes.of(corners, np.full(len(corners), SOIL), scores)[scores > _LIKELY]
    covered, mistakes = boxed(answered, green), []
    for row, (left, top, right, bottom) in enumerate(pixel_boxes(candidates, green)):
        is_covered, is_green = (mask[top:bottom, left:right] > 0 for mask in (covered, green))
        if max(is_covered.mean(), is_covered[is_green].mean() if is_green.any() else 0) < _MOST_COVERED:
            covered[top:bottom, left:right] = 255
            mistakes.append(Mistake(float(candidates.scores[row]), box_labels(candidates[row])[0]))
    return mistakes


def _doubted(label: BoxLabel, found: Boxes, green: Mask) -> Mistake | None:
    """Doubt a label that the model names otherwise, or in which neither it nor the test of green sees a plant."""
    same_place = found[iou(found.xyxy, np.array(label.box)) > _MATCHING_IOU]
    lead = same_place.scores.max(initial=0) - same_place.scores[same_place.classes == label.class_id].max(initial=0)
    if lead > _LIKELY:
        return Mistake(float(lead) + _LIKELY, label, int(same_place.classes[same_place.scores.argmax()]))
    if not len(same_place) and not (green & boxed(Boxes.of(label.box, [0]), green)).any():
        return Mistake(_LIKELY, label, SOIL)
    return None
