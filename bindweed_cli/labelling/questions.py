"""What is worth asking about a photo: its unanswered drafts, and the earlier labels that look wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, area, intersection, iou
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import excess_green, pixel_boxes
from bindweed_cli.labelling.decisions import NOT_A_PLANT, Box, Sheet, boxes_in, id_of
from bindweed_cli.labelling.drafts import sight
from bindweed_cli.labelling.proposals import clumps

CLUMP = -2
"""The class of a draft that is only a clump of vegetation."""

SAME_PLANT = 0.45  # IoU
_FAINT, _WORTH_ASKING, _LIKELY, _WORTH_ASKING_AGAIN = 0.02, 0.15, 0.25, 0.35  # the model's scores
_PART_OF_A_PLANT, _CLUMP_EXPLAINED = 0.8, 0.35  # shares of a draft's box inside others
_MOST_DRAFTS = 300
_SOMEWHAT_GREEN = 0.05  # a box's mean excess green
_NEIGHBOURS, _NEAR = 5, 2.0


@dataclass(frozen=True, eq=False)
class Drafts:
    """What one model sees in one photo."""

    size: Size
    boxes: Boxes  # worth asking about: the model's, then clumps that it missed, with a column `green`
    faint: Boxes  # all that the model sees, best first
    clumps: Boxes
    own_classes: tuple[int, ...]  # the user's number for each of the model's classes; none if some are strange
    round_number: int  # 0 for the model that the work began with


class Question(NamedTuple):
    id: str
    box: Box
    guess: int | None  # None where the user's earlier answers must tell
    urgency: float
    traits: tuple[float, ...] = ()
    is_label: bool = False
    looks_like: int | None = None  # for a label: what the model takes it for


def draft(path: str, detector: AnyDetector, own_classes: tuple[int, ...], round_number: int) -> Drafts:
    header, small, vegetation, faint = sight(path, detector, _FAINT)
    faint, green = Boxes(faint.xyxy, faint.classes, faint.scores), clumps(vegetation).xyxy
    green = green[np.argsort(-area(green))[:_MOST_DRAFTS]]
    green_boxes = Boxes.of(green, np.full(len(green), CLUMP), np.zeros(len(green)))
    asked = _distinct(faint[faint.scores > min(_WORTH_ASKING, detector.record.threshold)][:_MOST_DRAFTS])
    boxes = Boxes.merge([asked, green_boxes[_share_inside(green_boxes, asked).sum(axis=1) < _CLUMP_EXPLAINED]])
    greenness = excess_green(small)
    greens = [greenness[top:bottom, left:right].mean() for left, top, right, bottom in pixel_boxes(boxes, small)]
    boxes = boxes.with_columns(green=np.array(greens))
    return Drafts(header.size, boxes, faint, green_boxes, own_classes, round_number)


def _distinct(boxes: Boxes) -> Boxes:
    """Of boxes that come best first, keep one a plant, and none for a leaf of a surer plant."""
    is_part = (_share_inside(boxes, boxes) > _PART_OF_A_PLANT) & (boxes.classes[:, None] == boxes.classes)
    repeats = np.tril(is_part | (_overlaps(boxes, boxes) > SAME_PLANT), -1)
    return boxes[repeats.sum(axis=1) == 0]


def questions(drafts: Drafts, sheet: Sheet) -> list[Question]:
    if sheet.stage == "done":
        return []
    boxes = drafts.boxes[_are_open(drafts, sheet)]
    if sheet.stage == "earlier":  # the surest first: these are likely mistakes
        urgency = np.where(boxes.classes == CLUMP, np.minimum(4 * np.sqrt(area(boxes.xyxy)), 0.7), boxes.scores)
        boxes, urgency = boxes[urgency > _LIKELY], urgency[urgency > _LIKELY]
    else:
        if sheet.stage == "named":  # each new model has faint drafts of its own, which would never end
            boxes = boxes[boxes.scores > _WORTH_ASKING_AGAIN]
        urgency = np.where(boxes.classes == CLUMP, 0.7, 1 - np.abs(boxes.scores - _LIKELY))
    columns = boxes_in(boxes), boxes.classes.tolist(), boxes.scores.tolist(), urgency.tolist(), _traits(boxes).tolist()
    asked = [
        Question(id_of(box), box, _guess(drafts, class_id, score), need, tuple(traits))
        for box, class_id, score, need, traits in zip(*columns, strict=True)
    ]
    return asked + _doubted_labels(drafts, sheet)


def unexplained(drafts: Drafts, sheet: Sheet) -> Boxes:
    """Box the green that has no label. It may be a plant that was missed, or one whose draft was only a poor box."""
    green = drafts.boxes[drafts.boxes.columns["green"] > _SOMEWHAT_GREEN]
    corners = np.vstack([green.xyxy, drafts.clumps.xyxy])
    boxes = Boxes.of(corners, np.zeros(len(corners)))
    return boxes[_share_inside(boxes, sheet.labels).sum(axis=1) < _CLUMP_EXPLAINED]


def _guess(drafts: Drafts, class_id: int, score: float) -> int | None:
    if class_id == CLUMP or not drafts.own_classes:
        return None
    return drafts.own_classes[class_id] if score > _LIKELY else NOT_A_PLANT


def _are_open(drafts: Drafts, sheet: Sheet) -> Flags:
    """Tell which drafts no decision covers."""
    boxes, labels = drafts.boxes, sheet.labels
    inside = _share_inside(boxes, labels)
    # A small plant under a large one of another class is a plant of its own.
    classes = np.array([_guess(drafts, one, 1) for one in boxes.classes.tolist()], float)[:, None]
    is_part = ((inside > _PART_OF_A_PLANT) & (np.isnan(classes) | (classes == labels.classes))).any(axis=1)
    is_explained = (boxes.classes == CLUMP) & (inside.sum(axis=1) >= _CLUMP_EXPLAINED)
    return ~(is_part | is_explained | (_overlaps(boxes, sheet.answered) > SAME_PLANT).any(axis=1))


def _doubted_labels(drafts: Drafts, sheet: Sheet) -> list[Question]:
    """Ask about earlier labels that the model names otherwise, or in which nothing is seen."""
    if not (sheet.unchecked and drafts.own_classes):
        return []
    scores = (_overlaps(sheet.labels, drafts.faint) > SAME_PLANT) * drafts.faint.scores
    green = _share_inside(sheet.labels, drafts.clumps)
    classes = np.array(drafts.own_classes)[drafts.faint.classes]
    doubted = []
    for plant, seen, in_clumps in zip(sheet.named, scores, green, strict=True):
        if plant.id not in sheet.unchecked:
            continue
        question = Question(plant.id, plant.box, plant.class_id, _LIKELY, is_label=True, looks_like=NOT_A_PLANT)
        lead = seen.max(initial=0) - seen[classes == plant.class_id].max(initial=0)
        if lead > _LIKELY:
            doubted.append(question._replace(urgency=float(lead) + _LIKELY, looks_like=int(classes[seen.argmax()])))
        elif drafts.round_number and not (seen.any() or in_clumps.any()):
            doubted.append(question)
    return doubted


class Guesser:
    """Guesses from the user's answers to similar drafts, where no model knows the classes yet."""

    def __init__(self, answered: Sequence[tuple[Drafts, Sheet]], classes: int) -> None:
        traits: list[Floats] = [np.zeros((0, 4))]
        answers = [np.zeros(0, np.int64)]
        for drafts, sheet in answered:
            overlaps = _overlaps(drafts.boxes, sheet.answered)
            has_answer = overlaps.max(axis=1, initial=0) > SAME_PLANT
            if has_answer.any():
                traits.append(_traits(drafts.boxes[has_answer]))
                answers.append(sheet.answered.classes[overlaps[has_answer].argmax(axis=1)])
        self._traits, self._answers, self._classes = np.vstack(traits), np.concatenate(answers), classes

    def __call__(self, question: Question) -> int:
        if question.guess is not None:
            return min(question.guess, self._classes - 1)
        distances = np.abs(self._traits - question.traits).sum(axis=1)
        nearest = np.argsort(distances)[:_NEIGHBOURS]
        votes = self._answers[nearest[distances[nearest] < _NEAR]].tolist()
        if len(votes) > _NEIGHBOURS // 2:
            return int(max(votes, key=votes.count))
        drafted_as = round(question.traits[0] / _NEAR)
        return min(1 if drafted_as == CLUMP else drafted_as, self._classes - 1)  # the second class is usually the weed


def _traits(boxes: Boxes) -> Floats:
    """Describe drafts so that those of different classes are never near each other."""
    size, green = np.log(area(boxes.xyxy)) / 2, boxes.columns["green"]
    return np.column_stack([_NEAR * boxes.classes, size, 2 * boxes.scores, 10 * green])


def _overlaps(boxes: Boxes, others: Boxes) -> Floats:
    return iou(boxes.xyxy[:, None], others.xyxy)


def _share_inside(boxes: Boxes, others: Boxes) -> Floats:
    return intersection(boxes.xyxy[:, None], others.xyxy) / area(boxes.xyxy)[:, None]
