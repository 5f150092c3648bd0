"""`label`: a project with its drafts, its training and its score, and the work that keeps them fresh."""

import shlex
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from bindweed_cli.core.boxes import iou
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.labelling.decisions import NOT_A_PLANT, Box, Plant, Sheet, Stage, Step
from bindweed_cli.labelling.drafting import Drafter, load_on_one_core
from bindweed_cli.labelling.labelled_set import MODEL_FOLDER
from bindweed_cli.labelling.progress import Examiner
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.questions import SAME_PLANT, questions, unexplained
from bindweed_cli.labelling.rounds import STEPS, Lesson, Teacher
from bindweed_cli.model.locating import locate_model
from bindweed_cli.model.session import Device

_IDLE_SECONDS, _STOPPING_SECONDS = 0.2, 0.5
_PAUSE_SECONDS, _GROWTH = 4, 1.2  # a round starts when the user pauses, or the lesson has grown by this much


class Answer(Struct):
    """What the user says of one box."""

    photo: Annotated[int, Meta(ge=0)]
    id: Annotated[str, Meta(min_length=1, max_length=100)]
    box: Box
    class_id: Annotated[int, Meta(ge=NOT_A_PLANT)]
    is_draft: bool = False  # so the page knew of no decision here
    is_default: bool = False  # it was only accepted with the rest of a page
    first_box: Box | None = None  # where a draft was, if it has been moved


class Session:
    """Use it in a `with` block to have drafts, training and scores made in the background."""

    def __init__(self, project: Project, model: str | None = None, steps: int = STEPS, device: Device = "auto") -> None:
        self.project = project
        first = load_on_one_core(model)
        self.first_names = first.names if model else ()
        self.teacher = Teacher(project, steps, device, _trainable_cfg(model), len(first.names))
        self.drafter = Drafter(project, first)
        self.examiner = Examiner(project, self.teacher, self.drafter)
        self.problems: dict[str, str] = {}  # by the background job that has them
        self.uncopied = list(reversed(range(len(project.sources))))
        self._take_newest_model()
        self._revision, self._revised_at, self._considered = project.revision, 0.0, (-1, -1, False)
        self._stopping = threading.Event()
        jobs = {
            "Drafting": self.drafter.draft_next,
            "Saving": self.copy_next,
            "Training": self._teach_if_due,
            "Scoring": self.examiner.examine,
        }
        self._threads = [threading.Thread(target=self._keep_doing, args=job, daemon=True) for job in jobs.items()]

    def __enter__(self) -> "Session":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.teacher.stop()
        for thread in self._threads:
            thread.join(5)
        self.project.close()

    @property
    def commands(self) -> dict[str, str]:
        """What to run next, ready to paste."""
        out, model = str(self.project.out), str(self.project.out / MODEL_FOLDER)
        photos = str(self.project.photos) if self.project.photos.is_dir() else out
        return {
            "count": shlex.join(["bindweed", "count", photos, "--model", model, "--out", "counts.csv"]),
            "train": shlex.join(["bindweed", "train", out, "--init", model, "--out", "final_model", "--minutes", "10"]),
        }

    def answer(self, answers: Sequence[Answer], finish: int | None = None) -> None:
        """Save answers, and mark the photo `finish` as done, in one step."""
        project = self.project
        with project.lock:
            plants: dict[int, list[Plant]] = {}
            for answer in answers:
                self._check(answer)
                plant = _decision(answer, project.sheets[answer.photo])
                if plant:
                    plants.setdefault(answer.photo, []).append(plant)
            stages: dict[int, Stage] = {number: "named" for number in plants if self._is_named(number, plants[number])}
            title = f"the change to {plural(sum(map(len, plants.values())), 'box')}"
            if finish is not None:
                self._check_photo(finish)
                stages[finish], title = "done", "finishing the photo"
            if plants or stages:
                keys = {number: project.sources[number].key for number in {*plants, *stages}}
                by_key = {keys[number]: some for number, some in plants.items()}
                project.take(Step(title, by_key, {keys[number]: stage for number, stage in stages.items()}))

    def reopen(self, number: int) -> None:
        self._check_photo(number)
        source = self.project.sources[number]
        stage: Stage = "earlier" if source.earlier.is_finished else "named"
        self.project.take(Step("reopening the photo", stages={source.key: stage}))

    def teach(self) -> None:
        """Train one round on the decisions so far, and draft with its model from then on."""
        lesson = Lesson(self.project, self.drafter.failures)
        for number, sheet in lesson.sheets.items():
            if not sheet.is_finished and number not in self.drafter.drafts:
                self.drafter.draft(number)
            if not sheet.is_finished and number in self.drafter.drafts:
                lesson.unsure[number] = unexplained(self.drafter.drafts[number], sheet)
        self.teacher.teach(lesson)
        self._take_newest_model()

    def copy_next(self) -> bool:
        """Bring one more photo up to date in the output folder, as after a kill, or for a set that came labelled."""
        if not self.uncopied:
            return False
        self.project.show_in_set(self.uncopied[-1])
        self.uncopied.pop()
        return True

    def _take_newest_model(self) -> None:
        for one in self.teacher.milestones[-1:]:
            self.drafter.model = load_on_one_core(self.teacher.model_of(one)), one.number
        self.teacher.show_model()

    def _check_photo(self, number: int) -> None:
        if not 0 <= number < len(self.project.sources) or not self.project.names:
            raise BindweedError("That photo or its classes are gone. Reload the page.")
        if number in self.drafter.failures:
            raise BindweedError(self.drafter.failures[number])

    def _check(self, answer: Answer) -> None:
        self._check_photo(answer.photo)
        left, top, right, bottom = answer.box
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise BindweedError("A box must have an area, and lie inside its photo.")
        if answer.class_id >= len(self.project.names):
            raise BindweedError("That class is gone. Reload the page.")

    def _is_named(self, number: int, plants: list[Plant]) -> bool:
        sheet, drafts = self.project.sheets[number], self.drafter.drafts.get(number)
        return sheet.stage == "new" and drafts is not None and not questions(drafts, sheet.changed(plants))

    def _teach_if_due(self) -> bool:
        if self._revision != self.project.revision:
            self._revision, self._revised_at = self.project.revision, time.monotonic()
        has_paused = time.monotonic() - self._revised_at > _PAUSE_SECONDS
        situation = self._revision, len(self.teacher.rounds), has_paused
        if situation == self._considered:  # so a round that failed is not tried again until something changes
            return False
        self._considered = situation
        lesson = Lesson(self.project, self.drafter.failures)
        learnt = self.teacher.rounds[-1].plants if self.teacher.rounds else 0
        has_grown = lesson.plants >= _GROWTH * learnt and "Training" not in self.problems
        if not (self.teacher.has_more_to_learn(lesson) and (has_paused or has_grown)):
            return False
        self.teach()
        return True

    def _keep_doing(self, name: str, job: Callable[[], bool]) -> None:
        """Repeat a job that tells whether it found work. If it fails, the page says so and labelling goes on."""
        while not self._stopping.is_set():
            has_worked = False
            try:
                has_worked = job()
            except Exception as error:
                if self._stopping.wait(_STOPPING_SECONDS):  # Ctrl-C reaches the training first, and is no failure
                    return
                problem = f"{name} failed, but you can go on labelling. {error}"
                if self.problems.get(name) != problem:
                    notes.warning(problem)
                self.problems[name] = problem
            if has_worked:
                self.problems.pop(name, None)
            else:
                self._stopping.wait(_IDLE_SECONDS)


def _decision(answer: Answer, sheet: Sheet) -> Plant | None:
    """Turn an answer into a decision. Another tab may have decided on the plant first, and a default yields to that."""
    earlier, first_box = sheet.plants.get(answer.id), answer.first_box or answer.box
    if earlier is None and answer.is_draft and sheet.plants:
        overlaps = iou(np.array(first_box), sheet.answered.xyxy)
        if overlaps.max() > SAME_PLANT:
            earlier = list(sheet.plants.values())[int(overlaps.argmax()) % len(sheet.plants)]
    if answer.is_default and (sheet.stage == "done" or (earlier and earlier.id not in sheet.unchecked)):
        return None
    if earlier is None:
        return Plant(answer.id, answer.box, answer.class_id, first_box)
    return Plant(earlier.id, answer.box, answer.class_id, earlier.first_box)


def _trainable_cfg(model: str | None) -> Path | None:
    cfg = locate_model(model).with_suffix(".cfg") if model else None
    return cfg if cfg and cfg.is_file() and cfg.with_suffix(".weights").is_file() else None
