"""A run in bindweed's folder: its budget, validation, the best model, the log and checkpoints."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Literal, NamedTuple, cast

import numpy as np

from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.reports.charts import training_chart
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.checkpoint import CHECKPOINT, RunState, format_checkpoint
from bindweed_cli.training.data import Data
from bindweed_cli.training.trainer import Trainer
from bindweed_cli.training.validation import has_fallen, measure

LOG, CHART = "log.csv", "training.png"
_EXPORTS, _STEPS_PER_LOG_ROW, _CHECKPOINT_SECONDS = 10, 10, 20.0
_LEAST_STEPS_BETWEEN, _STEPS_PER_VALID_PHOTO = 100, 4  # so that validation takes about a tenth of a run


class Report(NamedTuple):
    stage: Literal["labelling", "training"]  # a teacher first labels the photos of a set that has points
    done: float  # the share of that stage
    step: int = 0
    loss: float | None = None
    scores: Scores | None = None  # if this step was validated


class Run:
    def __init__(self, trainer: Trainer, state: RunState, data: Data, out: OutputFolder) -> None:
        self.trainer, self.state, self.progress, self.data, self.out = trainer, state, state.progress, data, out
        self._exported_step, self._exported_share = trainer.step, self.spent()
        self._losses, self._next_checkpoint = list[float](), time.monotonic() + _CHECKPOINT_SECONDS

    def spent(self) -> float:
        """Return the share of the budget that is used up."""
        steps, minutes = self.state.settings.steps, self.state.settings.minutes
        by_steps = self.trainer.step / steps if steps else 0
        by_time = self.progress.seconds / 60 / minutes if minutes else 0
        return min(1.0, max(by_steps, by_time))

    def complete(self, report: Callable[[Report], None], started: float) -> None:
        """Train until the budget, which counts from `started`, is spent. Only the first process reports and writes."""
        world, origin = self.trainer.world, started - self.progress.seconds
        with closing(self.trainer.steps(self.spent)) as losses:
            for loss in losses:
                self.progress.seconds = world.broadcast(time.monotonic() - origin)
                if not world.rank:
                    report(self._after_step(loss))
        world.barrier()

    def _after_step(self, loss: float) -> Report:
        self._losses.append(loss)
        step, log, mean_loss = self.trainer.step, self.progress.log, float(np.mean(self._losses))
        exports = self._is_export_due()
        files, scores = self._export() if exports else ({}, None)
        if exports or len(self._losses) == _STEPS_PER_LOG_ROW:
            valid_map = round(scores.map, 5) if scores else None
            log.append((step, round(self.progress.seconds, 1), round(mean_loss, 5), valid_map))
            self._losses.clear()
        if scores or self.spent() >= 1:
            files[CHART] = training_chart([(row[0], row[2]) for row in log], self.progress.maps)
        if exports or time.monotonic() > self._next_checkpoint:
            self._save(files)
        return Report("training", self.spent(), step, mean_loss, scores)

    def _is_export_due(self) -> bool:
        is_turn = int(self.spent() * _EXPORTS) > int(self._exported_share * _EXPORTS)
        validating = len(self.data.valid.photos) if self.data.valid else 0
        least_steps = max(_LEAST_STEPS_BETWEEN, _STEPS_PER_VALID_PHOTO * validating)
        return self.spent() >= 1 or (is_turn and self.trainer.step - self._exported_step >= least_steps)

    def _export(self) -> tuple[dict[str, bytes | str], Scores | None]:
        """Return the latest model's files, unless validation shows that an earlier one was better, and its scores."""
        trainer, recipe, valid = self.trainer, self.trainer.recipe, self.data.valid
        self._exported_step, self._exported_share = trainer.step, self.spent()
        if self.spent() >= 1:
            recipe.calibrate()
        files, scores = recipe.files(recipe.record, trainer.seen), None
        if valid or self.spent() >= 1:
            record, scores = measure(cast(bytes, files[".onnx"]), self.data.train, valid, trainer.scoring_device)
            if scores and has_fallen(scores.map, [one for _, one in self.progress.maps], len(scores.labels)):
                return {}, scores
            files = recipe.files(record, trainer.seen)
        self.progress.best_step = trainer.step
        return {f"best{suffix}": content for suffix, content in files.items()}, scores

    def _save(self, files: dict[str, bytes | str]) -> None:
        """Write these with the checkpoint and the log: all or none, so that a full disk leaves a run that can go on."""
        before, state = time.monotonic(), replace(self.state, step=self.trainer.step, seen=self.trainer.seen)
        rows = [",".join("" if value is None else str(value) for value in row) for row in self.progress.log]
        files[CHECKPOINT] = format_checkpoint(state, self.trainer.arrays())
        files[LOG] = "\n".join(["step,seconds,loss,valid_map50", *rows, ""])
        with self.out.staging() as folder:
            for name, content in files.items():
                write_whole(folder / name, content.encode() if isinstance(content, str) else content)
        # A large network's checkpoints must not take over the run.
        self._next_checkpoint = time.monotonic() + max(_CHECKPOINT_SECONDS, 30 * (time.monotonic() - before))
