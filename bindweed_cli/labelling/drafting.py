"""Keeping drafts ready a little ahead of the user, from the newest model."""

from collections.abc import Iterator

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import StrPath
from bindweed_cli.detect.detector import AnyDetector, load
from bindweed_cli.detect.tiles import tiled
from bindweed_cli.labelling.decisions import Sheet
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.questions import Drafts, Guesser, Question, draft, questions

_AHEAD = 40  # new photos with drafts
_PLANTS_A_BATCH = 72
_EXAMPLE_PHOTOS = 24

Asked = tuple[int, Question]
"""A photo's number, and a question about it."""


def load_on_one_core(model: StrPath | None) -> AnyDetector:
    """Leave the other cores, and any GPU, to the page and to training."""
    return tiled(load(model, device="cpu", threads=1), None)


class Drafter:
    """Drafts live only in memory, so nobody can take them for labels."""

    def __init__(self, project: Project, detector: AnyDetector, round_number: int = 0) -> None:
        self._project = project
        self.model = detector, round_number
        self.drafts: dict[int, Drafts] = {}
        self.failures: dict[int, str] = {}
        self._questions: dict[int, tuple[Drafts, Sheet, list[Question]]] = {}

    def draft_next(self) -> bool:
        """Draft the photo that is needed soonest, and tell whether there was one."""
        number = next(self.waiting(), None)
        if number is not None:
            self.draft(number)
            self.questions(number)  # now, so that no page waits for thousands of photos' worth
        return number is not None

    def draft(self, number: int) -> None:
        """Bring one photo's drafts up to date."""
        detector, round_number = self.model
        if self._is_waiting(number, self._own_classes()):
            try:
                path = self._project.sources[number].path
                self.drafts[number] = draft(path, detector, self._own_classes(), round_number)
            except (BindweedError, OSError) as error:
                notes.warning(f"Left out photo {number + 1}: {error}")
                self.failures[number] = str(error)

    def waiting(self) -> Iterator[int]:
        ahead, own_classes = 0, self._own_classes()
        for number, (source, sheet) in enumerate(zip(self._project.sources, self._project.sheets, strict=True)):
            is_far_off = sheet.stage == "new" and not sheet.plants and ahead >= _AHEAD
            if is_far_off or (sheet.stage == "done" and not source.is_held_out):
                continue
            if self._is_waiting(number, own_classes):
                ahead += sheet.stage == "new"
                yield number
            elif sheet.stage == "new" and not source.is_held_out and self.questions(number):
                ahead += 1

    def questions(self, number: int) -> list[Question]:
        drafts, sheet = self.drafts.get(number), self._project.sheets[number]
        if drafts is None:
            return []
        known = self._questions.get(number)
        if known is None or known[:2] != (drafts, sheet):
            known = self._questions[number] = drafts, sheet, questions(drafts, sheet)
        return known[2]

    def guesser(self) -> Guesser:
        sheets = self._project.sheets
        answered = [(drafts, sheets[number]) for number, drafts in self.drafts.copy().items() if sheets[number].plants]
        return Guesser(answered[:_EXAMPLE_PHOTOS], len(self._project.names))

    def to_check(self) -> list[Asked]:
        """List the likely mistakes among the earlier labels, the likeliest first."""
        return self._most_urgent_first(self._at_stage("earlier"))

    def to_name(self) -> list[Asked]:
        """List the open drafts, the doubtful first, but a batch of photos at a time: only whole photos can teach."""
        new = sorted(self._at_stage("new"), key=lambda number: self._project.sources[number].is_held_out)
        asked: list[Asked] = []
        batch, plants = self._at_stage("named"), 0
        for number in new:
            batch.append(number)
            plants += len(self.drafts[number].boxes)
            if plants >= _PLANTS_A_BATCH:
                asked += self._most_urgent_first(batch)
                batch, plants = [], 0
        return asked + self._most_urgent_first(batch)

    def _at_stage(self, stage: str) -> list[int]:
        return [number for number in sorted(self.drafts.copy()) if self._project.sheets[number].stage == stage]

    def _most_urgent_first(self, numbers: list[int]) -> list[Asked]:
        asked = [(number, question) for number in numbers for question in self.questions(number)]
        return sorted(asked, key=lambda one: -one[1].urgency)

    def _is_waiting(self, number: int, own_classes: tuple[int, ...]) -> bool:
        drafts = self.drafts.get(number)
        is_current = drafts is not None and (drafts.round_number, drafts.own_classes) == (self.model[1], own_classes)
        return not is_current and number not in self.failures

    def _own_classes(self) -> tuple[int, ...]:
        (detector, round_number), names = self.model, self._project.names
        if round_number:  # by number, since the user may have renamed them since
            return tuple(range(len(detector.names)))
        return tuple(map(names.index, detector.names)) if set(detector.names) <= set(names) else ()
