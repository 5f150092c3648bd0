"""Training in the background: short rounds of `bindweed train`, each from the last one's weights."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.coco import format_coco
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.imaging.photo_files import read_header
from bindweed_cli.labelling.decisions import Sheet
from bindweed_cli.labelling.labelled_set import MODEL_FOLDER
from bindweed_cli.labelling.project import Project
from bindweed_cli.model.session import Device

STEPS = 400
LEAST_PLANTS = 8
MODEL_FILES = ("best.cfg", "best.weights", "best.onnx")
NICENESS = 15
_STEPS_A_PHOTO, _MOST_ROUNDS_UNCHANGED = 100, 10
_VALID_PHOTOS = 8
_MILESTONE_GROWTH = 1.3


class Round(Struct, frozen=True):
    number: int
    folder: str
    plants: int
    photos: int
    checksum: int  # of what it learnt from
    seen: frozenset[str]  # the keys of the photos that it, or a round before it, learnt from


class Lesson:
    """The user's decisions at one moment, on the photos whose drafts all have answers."""

    def __init__(self, project: Project, unreadable: Mapping[int, str]) -> None:
        with project.lock:
            self.names: Names = project.names
            self.sheets: dict[int, Sheet] = {
                number: sheet
                for number, sheet in enumerate(project.sheets)
                if sheet.stage != "new" and not project.sources[number].is_held_out and number not in unreadable
            }
        self.unsure: dict[int, Boxes] = {}  # parts of unfinished photos, which must not be taught as soil
        self.plants = sum(len(sheet.named) for sheet in self.sheets.values())
        self.checksum = zlib.crc32(repr((self.names, [sheet.text for sheet in self.sheets.values()])).encode())


class Teacher:
    """Runs the rounds. `first_cfg` is a model of the user's own to carry on from."""

    def __init__(
        self, project: Project, steps: int, device: Device, first_cfg: Path | None, first_classes: int
    ) -> None:
        self._project, self._steps, self._device = project, steps, device
        self._first_cfg, self._first_classes = first_cfg, first_classes
        self.rounds = project.journal.read("round", Round)
        self.progress: float | None = None  # of the round that is running
        self._child: subprocess.Popen[str] | None = None
        self._is_stopped = False

    def model_of(self, one: Round, file: str = "best.onnx") -> Path:
        return self._project.work_folder / one.folder / file

    @property
    def milestones(self) -> list[Round]:
        """The newest round, and earlier ones with ever fewer plants. Only their models are kept."""
        kept = self.rounds[:1]
        for one in self.rounds[1:]:
            # The last but one stays only if it grew enough on the one before it.
            is_step_up = len(kept) < 2 or kept[-1].plants >= _MILESTONE_GROWTH * kept[-2].plants
            kept = [*kept, one] if is_step_up and one.plants > kept[-1].plants else [*kept[:-1], one]
        return [one for one in kept if self.model_of(one).is_file()]

    def has_more_to_learn(self, lesson: Lesson) -> bool:
        """Tell whether the lesson is new, or too large for the rounds that it has had."""
        had = sum(one.checksum == lesson.checksum for one in self.rounds) if self.milestones else 0
        deserved = min(len(lesson.sheets) * _STEPS_A_PHOTO // STEPS, _MOST_ROUNDS_UNCHANGED)
        is_current = had > 0 and self.rounds[-1].checksum == lesson.checksum
        return lesson.plants >= LEAST_PLANTS and not (is_current and had >= deserved)

    def teach(self, lesson: Lesson) -> Round:
        self.progress = 0
        folder = Path(tempfile.mkdtemp(prefix="round-", dir=self._project.work_folder))
        try:
            self._lay_out(lesson, list(lesson.sheets), folder / "set")
            # `train` picks its weights and threshold on these. Held-out photos pick nothing, or they would flatter.
            with_plants = [number for number, sheet in lesson.sheets.items() if sheet.named]
            self._lay_out(lesson, with_plants[-_VALID_PHOTOS:], folder / "sample")
            options = "--steps", self._steps, "--device", self._device, "--seed", len(self.rounds)
            self._train(
                [folder / "set", "--valid", folder / "sample", "--out", folder / "run", *options, *self._start(lesson)]
            )
            for file in MODEL_FILES:
                (folder / "run" / file).replace(folder / file)
            keys = {self._project.sources[number].key for number in lesson.sheets}
            seen = frozenset(keys.union(*(one.seen for one in self.rounds[-1:])))
            done = Round(len(self.rounds) + 1, folder.name, lesson.plants, len(keys), lesson.checksum, seen)
            self._project.journal.append("round", done)
            self.rounds.append(done)
            return done
        finally:
            self.progress = None
            self._tidy()

    def show_model(self) -> None:
        """Copy the newest model to where the user finds it."""
        with self._project.lock:
            for one in self.milestones[-1:]:
                for file in MODEL_FILES:
                    self._project.labelled_set.write(f"{MODEL_FOLDER}/{file}", self.model_of(one, file).read_bytes())

    def stop(self) -> None:
        self._is_stopped = True
        if self._child:
            self._child.kill()

    def _start(self, lesson: Lesson) -> list[object]:
        last = [self.model_of(one, "best.cfg") for one in self.milestones[-1:]]
        if self._first_cfg and self._first_classes == len(lesson.names):
            return ["--model", last[0] if last else self._first_cfg]
        return ["--init", last[0]] if last and not self._first_cfg else []

    def _lay_out(self, lesson: Lesson, numbers: Sequence[int], folder: Path) -> None:
        """Write a COCO set, whose crowd marks tell `train` to learn nothing from a place."""
        folder.mkdir()
        photos = [Path(self._project.sources[number].path).absolute() for number in numbers]
        files = [f"{number}{photo.suffix}" for number, photo in zip(numbers, photos, strict=True)]
        for photo, file in zip(photos, files, strict=True):
            try:
                (folder / file).symlink_to(photo)
            except OSError:  # Windows and memory cards have no links
                shutil.copyfile(photo, folder / file)
        plants = Annotations.gather([lesson.sheets[number].labels for number in numbers])
        unsure = Annotations.gather([lesson.unsure.get(number, Boxes.of()) for number in numbers])
        labels = Annotations.merge([plants, replace(unsure, crowd=np.ones(len(unsure), bool))]).by_photo()
        sizes = [read_header(photo).size for photo in photos]
        (folder / "labels.json").write_text(format_coco(Dataset("", lesson.names, [], labels), files, sizes))

    def _train(self, arguments: Sequence[object]) -> None:
        last_line = ""
        with subprocess.Popen(
            [sys.executable, "-m", "bindweed_cli", "train", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
        ) as self._child:
            if self._is_stopped:
                self._child.kill()
            elif sys.platform != "win32":
                os.setpriority(os.PRIO_PROCESS, self._child.pid, max(NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
            for line in self._child.stdout or ():
                percent = re.match(r"\s*(\d+)%", line)
                if percent:
                    self.progress = int(percent[1]) / 100
                last_line = line.strip() or last_line
        if self._child.returncode < 0:
            raise BindweedError("It was killed, perhaps for want of memory.")
        if self._child.returncode:
            raise BindweedError(last_line.removeprefix("Error: "))

    def _tidy(self) -> None:
        kept = {one.folder for one in self.milestones}
        for folder in self._project.work_folder.glob("round-*"):
            for spent in [folder / "set", folder / "sample", folder / "run"] if folder.name in kept else [folder]:
                shutil.rmtree(spent, ignore_errors=True)
