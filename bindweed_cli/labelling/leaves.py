"""The page's use of the teacher: questions about leaves, the tint, and the blind check."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.imaging.images import Image
from bindweed_cli.labelling.labels import PhotoLabels, PointLabel
from bindweed_cli.labelling.project import Project
from bindweed_cli.training.teacher.classifier import Point, Spot, Teacher
from bindweed_cli.training.teacher.features import SAMPLE_SIZE, FeatureStore
from bindweed_cli.training.teacher.questions import Share, blind_check, blind_spots, next_questions

Question = tuple[int, float, float]
"""A photo's number, and a spot in it."""

Verdict = Literal["unknown", "good", "teach more", "draw boxes", "too rare"]
_PHOTOS_TO_BEGIN = 3
_LEAST_CHECKS, _MOST_CHECKS, _LEAST_CHECKS_A_CLASS = 20, 100, 5
_GOOD_SHARE, _GOOD_LOW, _POOR_HIGH = 0.8, 0.6, 0.9  # of right names, and the ends of its interval
_MOST_USEFUL_ANSWERS = 80


class LeafQuestions:
    """Making this loads the teacher, and fails if it cannot be had."""

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, threading.RLock()
        # The photos of earlier starts come first, so that the teacher keeps to them when others are added.
        numbers = [number for number in range(len(project.photos)) if not project.is_held_out(number)]
        answered = [number for number in numbers if project.labels[number].points or project.labels[number].checks]
        numbers = list(dict.fromkeys([*answered, *filter(project.is_copied, numbers), *numbers]))
        self.numbers = {project.path(number): number for number in numbers[: max(SAMPLE_SIZE, len(answered))]}
        self.ready: dict[int, str] = {}  # the path by which the teacher knows each photo
        self.is_prepared = False
        self._store = FeatureStore([], needed=list(self.numbers))
        self._fitted = Teacher(self._store, [])
        self._queue: list[Spot] = []

    def prepare(self) -> Iterator[int]:
        """Compute the photos' features, and yield each photo once it is ready and in the output folder."""
        for path in self._store.prepare():
            self._project.save_photo(self.numbers[path])
            self.ready = self.ready | {self.numbers[path]: path}
            yield self.numbers[path]
        self.is_prepared = True

    def next_question(self) -> Question | None:
        if len(self.ready) < _PHOTOS_TO_BEGIN and not self.is_prepared:
            return None
        with self._lock:
            labels = self._project.labels
            answered = [
                Spot(path, one.x, one.y) for number, path in self.ready.items() for one in labels[number].points
            ]
            self._queue = [spot for spot in self._queue if spot not in answered]
            self._queue = self._queue or next_questions(self._teacher(), skipped=answered)
            return self._first(self._queue)

    def next_check(self) -> Question | None:
        """Draw from all the photos, so only once they are ready. After an undo, the same spot comes again."""
        answered = sum(len(labels.checks) for labels in self._project.labels)
        return self._first(blind_spots(self._store, 1, seed=answered)) if self.is_prepared and self.ready else None

    def class_map(self, number: int) -> Image:
        """Return 0 for soil, and otherwise the class's number plus 1, for a reduced copy of a photo that is ready."""
        return self._teacher().class_map(self.ready[number])

    def check(self) -> tuple[dict[int, Share], Verdict]:
        """Return the blind check's result by class id, and its advice."""
        teacher, classes = self._teacher(), self._project.classes
        by_number = blind_check(teacher, self._points(lambda labels: labels.checks)) if self.is_prepared else {}
        shares = {class_id: by_number[number] for class_id, number in classes.numbers.items() if number in by_number}
        return shares, verdict(shares, len(classes), len(teacher.points))

    def _first(self, spots: list[Spot]) -> Question | None:
        return next(((self.numbers[path], x, y) for path, x, y in spots), None)

    def _teacher(self) -> Teacher:
        with self._lock:
            points = self._points(lambda labels: labels.points)
            if points != list(self._fitted.points):
                self._fitted = Teacher(self._store, points)
            return self._fitted

    def _points(self, kind: Callable[[PhotoLabels], Sequence[PointLabel]]) -> list[Point]:
        numbers = self._project.classes.numbers
        return [
            Point(path, one.x, one.y, numbers[one.class_id])
            for number, path in self.ready.items()
            for one in kind(self._project.labels[number])
            if one.class_id in numbers
        ]


def verdict(shares: dict[int, Share], classes: int, answers: int) -> Verdict:
    """Say what the blind check advises, after this many `answers` that taught."""
    checks = sum(share.asked for share in shares.values())
    judged = [one for class_id, one in shares.items() if class_id != SOIL and one.asked >= _LEAST_CHECKS_A_CLASS]
    weak = [one for one in judged if one.right < _GOOD_SHARE * one.asked]
    if checks < _LEAST_CHECKS:
        return "unknown"
    if any(one.high < _POOR_HIGH or checks >= _MOST_CHECKS for one in weak):
        return "teach more" if answers < _MOST_USEFUL_ANSWERS else "draw boxes"
    if len(judged) == classes and not weak and all(one.low >= _GOOD_LOW for one in judged):
        return "good"
    return "too rare" if checks >= _MOST_CHECKS else "unknown"
