"""The fast model: training it on the output folder, keeping its names up to date, and scoring it."""

import os
import shutil
import sys
import threading
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.detect.detector import Detector, load
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.labelling.labels import Classes, PlantClass
from bindweed_cli.labelling.project import Project
from bindweed_cli.model.locating import locate_model, read_darknet_model
from bindweed_cli.model.provenance import already_learned
from bindweed_cli.model.session import Device
from bindweed_cli.scoring.scores import SCORE_FLOOR, score
from bindweed_cli.training.settings import Settings

if TYPE_CHECKING:
    from bindweed_cli.training.run import Report

MODEL_FOLDER = "model"
_NICENESS, _LABELLING_SHARE = 10, 0.1


class FastModel(NamedTuple):
    detector: Detector
    classes: Classes  # in the model's order


class HeldOutScore(NamedTuple):
    photos: int = 0
    plants: int = 0
    left_out: int = 0  # finished held-out photos that show ground which the model has learned
    map50: float | None = None
    class_aps: tuple[float | None, ...] = ()


class BackgroundTrainer:
    """Trains as `bindweed train` does. `start` is a model of the user's own, with this many `classes`."""

    def __init__(self, project: Project, steps: int | None, device: Device, start: str | None, classes: int) -> None:
        self._project, self._steps, self._device = project, steps, device
        self._start, self._start_classes = locate_model(start).with_suffix(".cfg") if start else None, classes
        self.folder = project.out / MODEL_FOLDER
        has_model = (self.folder / "best.onnx").exists()
        self.model = _load(self.folder, project.state.model_classes) if has_model else None
        self.progress: float | None = None  # while it trains

    @property
    def cfg(self) -> str | None:
        """The user's own model, if training can carry on from it."""
        has_files = self._start and self._start.is_file() and self._start.with_suffix(".weights").is_file()
        return str(self._start) if has_files and self._start_classes == len(self._project.classes) else None

    @property
    def checksum(self) -> int:
        """Changes with the labels that a model learns from."""
        learned = (one for number, one in enumerate(self._project.labels) if not self._project.is_held_out(number))
        labels = [(one.boxes, one.points, one.stage) for one in learned if one.is_finished or one.points]
        return zlib.crc32(msgspec.json.encode([self._project.classes.numbers, labels]))

    def train(self, stopping: threading.Event) -> None:
        """Call it in a thread of its own."""

        def follow(report: "Report") -> None:
            if stopping.is_set():
                raise BindweedError("It was stopped.")
            share = _LABELLING_SHARE
            self.progress = share * report.done if report.stage == "labelling" else share + (1 - share) * report.done

        if sys.platform == "linux":  # only there is a priority one thread's own
            os.setpriority(os.PRIO_PROCESS, 0, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
        try:
            from bindweed_cli.training.train import train
        except ModuleNotFoundError as error:
            raise BindweedError(f"It needs {error.name}: pip install '.[train]' in bindweed's folder.") from None
        project, checksum, classes = self._project, self.checksum, self._project.classes
        dataset, run = os.path.abspath(project.out), project.work_folder / "run"
        settings = Settings((dataset,), steps=self._steps, model=self.cfg, crops=classes.crops, holds_out=False)
        shutil.rmtree(run, ignore_errors=True)
        outcome = train(settings, run, follow, device=self._device)
        ids = {one.name: one.id for one in (*project.classes, *classes)}
        with project.lock:
            project.state.model_classes = tuple(ids[name] for name in outcome.record.names) if outcome else ()
            project.state.model_labels = checksum
            self._publish(run, _load(run, project.state.model_classes).classes)
            project.save_state()
        shutil.rmtree(run)

    def rename(self) -> bool:
        """Give the model the classes' present names and crops, and tell whether that was due."""
        with self._project.lock:
            if not self.model or self._renamed(self.model.classes) == self.model.classes:
                return False
            self._publish(self.folder, self.model.classes)
            return True

    def _renamed(self, classes: Classes) -> Classes:
        present = {one.id: one for one in self._project.classes}
        return Classes(present.get(one.id, one) for one in classes)

    def _publish(self, source: Path, classes: Classes) -> None:
        self._project.files.claim(f"{MODEL_FOLDER}/{path.name}" for path in source.glob("best.*"))
        model, classes = read_darknet_model(source / "best.cfg"), self._renamed(classes)
        is_known = all(one.is_crop is not None for one in classes)
        crops = tuple(map(classes.names.index, classes.crops)) if is_known else None
        model = replace(model, record=replace(model.record, names=classes.names, crops=crops))
        for suffix, data in model.files(model.record.threshold).items():
            self._project.files.write(f"{MODEL_FOLDER}/best{suffix}", data)
        self.model = FastModel(load(self.folder, device="cpu", threads=1), classes)


def _load(folder: Path, ids: Sequence[int]) -> FastModel:
    """A model of format 1 has no `ids`: they are its class numbers."""
    detector = load(folder, device="cpu", threads=1)
    names, crops = detector.names, detector.record.crops
    is_crop = [None if crops is None else number in crops for number in range(len(names))]
    return FastModel(detector, Classes(map(PlantClass, ids or range(len(names)), names, is_crop)))


def held_out_score(project: Project, model: FastModel) -> HeldOutScore:
    """Score on the finished held-out photos, less those that show ground which the model has learned."""
    copied = sorted(filter(project.is_copied, range(len(project.photos))), key=project.copies.__getitem__)
    finished = {one for one in copied if project.is_held_out(one) and project.labels[one].is_finished}
    numbers = [one for one in copied if one in finished or not project.is_held_out(one)] if finished else []
    pairs = [{numbers[one], numbers[other]} for one, other in overlapping_photos([*map(project.path, numbers)])]
    learned = already_learned(model.detector.record, map(project.path, finished))  # by the user's own start
    seen = {one for pair in pairs if not pair <= finished for one in pair}
    unseen = [one for one in finished - seen if project.path(one) not in learned]
    labels = [project.labels[one].numbered(model.classes) for one in unseen]
    result = HeldOutScore(len(unseen), sum(map(len, labels)), len(finished) - len(unseen))
    if not result.plants:
        return result
    pictures = (Picture.read(project.path(one), model.detector.needed_size) for one in unseen)
    scores = score(labels, [model.detector(one, SCORE_FLOOR) for one in pictures], model.classes.names)
    return result._replace(map50=scores.map, class_aps=tuple(one.ap for one in scores.classes))
