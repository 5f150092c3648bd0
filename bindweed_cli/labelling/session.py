"""`label`: a project, and the work that goes on behind its page."""

import shlex
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.detect.detector import load
from bindweed_cli.imaging.images import read_small
from bindweed_cli.labelling.labels import UNSURE, BoxLabel, PointLabel
from bindweed_cli.labelling.mistakes import MistakeFinder
from bindweed_cli.labelling.pictures import Pictures
from bindweed_cli.labelling.project import Project, Step
from bindweed_cli.labelling.training import BackgroundTrainer, HeldOutScore, held_out_score
from bindweed_cli.model.session import Device

if TYPE_CHECKING:
    from bindweed_cli.labelling.leaves import LeafQuestions

_IDLE_SECONDS = 0.2


class Change(Struct):
    """One thing that the user did to a photo."""

    photo: int
    point: PointLabel | None = None
    check: PointLabel | None = None
    box: BoxLabel | None = None
    stage: Literal["new", "done"] = "new"  # if it is none of those


class Session:
    """Use it in a `with` block to have the background jobs run. Each job tells whether it found work."""

    def __init__(
        self, project: Project, model: str | None = None, steps: int | None = None, device: Device = "auto"
    ) -> None:
        self.project, self.pictures = project, Pictures(project)
        first = load(model, device="cpu", threads=1)
        if model and not project.classes:
            project.start_with(first.names, [first.names[number] for number in first.record.crops or ()])
        self.trainer = BackgroundTrainer(project, steps, device, model, len(first.names))
        self.mistakes = MistakeFinder(
            project, self.pictures, lambda: self.trainer.model.detector if self.trainer.model else first
        )
        self.came_labelled = any(photo.earlier.is_finished for photo in project.photos)
        self.leaves: LeafQuestions | None = None
        self.wants_teacher, self.teacher_problem = not self.came_labelled, ""
        self.score, self._scored = HeldOutScore(), object()
        self.problems: dict[str, str] = {}  # by the job that has them
        self.unsaved = [
            number for number, one in enumerate(project.labels) if one.is_finished or one.boxes or one.points
        ]
        self._stopping = threading.Event()
        jobs = {
            "Reading the photos": self.prepare_teacher,
            "Saving": lambda: self.save_next() or self.pictures.notice_mended(),
            "Checking the labels": self.mistakes.look_at_next,
            "Training": self.train_if_asked,
            "Scoring": lambda: self.trainer.rename() or self.update_score(),
        }
        self._threads = [threading.Thread(target=self._keep_doing, args=job, daemon=True) for job in jobs.items()]

    def __enter__(self) -> "Session":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.trainer.rename()
        for thread in self._threads:
            thread.join(10)
        self.project.files.close()

    @property
    def commands(self) -> dict[str, str]:
        """What to run next, ready to paste."""
        project, cfg = self.project, self.trainer.cfg
        options = [word for name in project.classes.crops for word in ("--crop", name)] + (
            ["--model", cfg] if cfg else []
        )
        photos = project.given if project.given.is_dir() else project.out
        words = {
            "count": ["count", photos, "--model", self.trainer.folder, "--out", "counts.csv"],
            "train": ["train", project.out, *options, "--out", "final_model", "--minutes", 10],
        }
        return {name: shlex.join(["bindweed", *map(str, own)]) for name, own in words.items()}

    def change(self, change: Change) -> None:
        project, point, check, box = self.project, change.point, change.check, change.box
        names = {one.id: one.name for one in project.classes} | {SOIL: "not a plant", UNSURE: "can't tell"}
        label = point or check or box
        if not (0 <= change.photo < len(project.photos) and project.classes) or (label and label.class_id not in names):
            raise BindweedError("That photo or class is gone. Reload the page.")
        if box and not (box.box[0] < box.box[2] and box.box[1] < box.box[3]):
            raise BindweedError("A box must have a width and a height.")
        if not project.is_copied(change.photo):
            self.pictures.pixels(change.photo)  # refuses a photo that cannot be labelled
        with project.lock:
            labels = project.labels[change.photo]
            if point:
                title, labels = f"the answer “{names[point.class_id]}”", labels.with_point(point)
            elif check:
                title, labels = f"the answer “{names[check.class_id]}”", replace(labels, checks=(*labels.checks, check))
            elif box:
                title = "removing a box" if box.class_id == SOIL else f"the change to a box of {names[box.class_id]}"
                labels = labels.with_box(replace(box, is_checked=True))
            else:
                title = "finishing the photo" if change.stage == "done" else "reopening the photo"
                labels = replace(labels, stage=change.stage)
            project.take(Step(title, project.classes, {change.photo: labels}, change))

    def prepare_teacher(self) -> bool:
        if not self.wants_teacher or self.leaves or self.teacher_problem:
            return False
        try:
            from bindweed_cli.labelling.leaves import LeafQuestions  # takes seconds, which must not hold up the page

            self.leaves = LeafQuestions(self.project)
            if any(self._stopping.is_set() for _ in self.leaves.prepare()):
                return False
        except Exception as error:
            self.leaves, self.teacher_problem = None, str(error)
            notes.warning(f"{error} You can still draw boxes.")
            return False
        for number in set(self.leaves.numbers.values()) - self.leaves.ready.keys():
            self.pictures.read(number)  # so that the page can say why not
        return True

    def save_next(self) -> bool:
        """Bring one more photo up to date in the output folder, as after a kill, or for a set that came labelled."""
        if not self.unsaved:
            return False
        number = self.unsaved[-1]
        try:
            if not self.project.is_copied(number):
                read_small(self.project.path(number), 1)  # a damaged photo would stop every training
        except BindweedError as error:
            notes.warning(f"Left out a photo: {error}")
            self.pictures.read(number)
        else:
            self.project.save_photo(number)
        if len(self.unsaved) == 1:
            self.project.save_names_and_points()
        self.unsaved.pop()
        return True

    def train_if_asked(self) -> bool:
        """Training is asked for by setting `trainer.progress`. It waits until the output folder is whole."""
        is_preparing = self.wants_teacher and not (self.teacher_problem or (self.leaves and self.leaves.is_prepared))
        if self.trainer.progress is None or self.unsaved or is_preparing:
            return False
        self.problems.pop("Training", None)
        try:
            self.trainer.train(self._stopping)
        finally:
            self.trainer.progress = None
        return True

    def update_score(self) -> bool:
        project, model = self.project, self.trainer.model
        labels = [one for number, one in enumerate(project.labels) if one.is_finished and project.is_held_out(number)]
        if not model or self.unsaved or (model, labels) == self._scored:
            return False
        self.score, self._scored = HeldOutScore(), (model, labels)
        self.score = held_out_score(project, model)
        return True

    def _keep_doing(self, name: str, job: Callable[[], bool]) -> None:
        """Repeat a job. If it fails, the page says so and labelling goes on."""
        while not self._stopping.is_set():
            try:
                if job():
                    self.problems.pop(name, None)
                    continue
            except Exception as error:
                problem = f"{name} failed, but you can go on labelling. {error}"
                if self.problems.get(name) != problem and not self._stopping.is_set():
                    notes.warning(problem)
                self.problems[name] = problem
            self._stopping.wait(_IDLE_SECONDS)
