"""How good the model is on finished photos that it never saw, and whether more labels still help."""

from functools import lru_cache
from typing import Literal, NamedTuple

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.labelling.decisions import Sheet
from bindweed_cli.labelling.drafting import Drafter, load_on_one_core
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.rounds import Round, Teacher
from bindweed_cli.scoring.scores import SCORE_FLOOR, score

Trend = Literal["unknown", "rising", "level"]
_LEAST_PHOTOS, _LEAST_GAIN, _FEWER_PLANTS = 5, 0.02, 0.75
_SHOWN_ROUNDS = 6


class Progress(NamedTuple):
    photos: int = 0
    plants: int = 0
    overlapping: int = 0  # finished held-out photos that show ground which the model trained on
    curve: tuple[tuple[int, float], ...] = ()  # plants learnt from, and mAP50, all on the same photos
    class_aps: tuple[float | None, ...] = ()

    @property
    def trend(self) -> Trend:
        earlier = [score for plants, score in self.curve if plants <= _FEWER_PLANTS * self.curve[-1][0]]
        if self.photos < _LEAST_PHOTOS or not earlier:
            return "unknown"
        return "rising" if self.curve[-1][1] - earlier[-1] >= _LEAST_GAIN else "level"


class Examiner:
    def __init__(self, project: Project, teacher: Teacher, drafter: Drafter) -> None:
        self._project, self._teacher, self._drafter = project, teacher, drafter
        self.progress = Progress()
        self._examined: object = None
        self._detections: dict[Round, dict[int, Boxes]] = {}
        self._overlapping = lru_cache(1)(self._find_overlapping)

    def examine(self) -> bool:
        """Score the models again if they or the labels have changed, and tell whether they had."""
        rounds, project = self._teacher.milestones[-_SHOWN_ROUNDS:], self._project
        if not rounds:
            return False
        with project.lock:
            names = project.names
            unseen = {number: project.sheets[number] for number in self._unseen(rounds[-1].seen)}
        sheets = {number: sheet for number, sheet in unseen.items() if sheet.is_finished}
        if (rounds, names, sheets) == self._examined:
            return False
        self._examined = rounds, names, sheets
        self.progress = self._scored(rounds, names, {one: sheets[one] for one in filter(self._is_readable, sheets)})
        return True

    def _scored(self, rounds: list[Round], names: Names, sheets: dict[int, Sheet]) -> Progress:
        overlapping = self._overlapping(rounds[-1].seen) if sheets else set()
        labels = {number: sheet.labels for number, sheet in sheets.items() if number not in overlapping}
        progress = Progress(len(labels), sum(map(len, labels.values())), len(sheets) - len(labels))
        self._detections = {one: self._detections.get(one, {}) for one in rounds}
        if not progress.plants:
            return progress
        scores = [score(list(labels.values()), self._detect(one, list(labels), len(names)), names) for one in rounds]
        curve = tuple((one.plants, result.map) for one, result in zip(rounds, scores, strict=True))
        return progress._replace(curve=curve, class_aps=tuple(one.ap for one in scores[-1].classes))

    def _unseen(self, seen: frozenset[str]) -> list[int]:
        """List the held-out photos that no round learnt from. Adding photos changes which are held out."""
        sources = enumerate(self._project.sources)
        return [number for number, source in sources if source.is_held_out and source.key not in seen]

    def _is_readable(self, number: int) -> bool:
        self._drafter.draft(number)
        return number not in self._drafter.failures

    def _find_overlapping(self, seen: frozenset[str]) -> set[int]:
        trained = {self._project.numbers[key] for key in seen if key in self._project.numbers}
        unseen = filter(self._is_readable, self._unseen(seen))
        numbers = sorted({*trained, *unseen}, key=lambda number: self._project.sources[number].name)
        pairs = overlapping_photos([self._project.sources[number].path for number in numbers])
        touching = [{numbers[first], numbers[second]} for first, second in pairs]
        return {number for pair in touching if pair & trained for number in pair}

    def _detect(self, one: Round, numbers: list[int], classes: int) -> list[Boxes]:
        found = self._detections[one]
        if not found.keys() >= set(numbers):
            detector = load_on_one_core(self._teacher.model_of(one))
            for number in set(numbers) - found.keys():
                picture = Picture.read(self._project.sources[number].path, detector.needed_size)
                found[number] = detector(picture, SCORE_FLOOR)
        return [found[number][found[number].classes < classes] for number in numbers]
