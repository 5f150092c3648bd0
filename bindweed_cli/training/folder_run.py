"""A run in bindweed's folder: its budget, validation, the best model, the log and checkpoints."""

import time
from dataclasses import replace

import numpy as np

from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.model.record import DEFAULT_THRESHOLD
from bindweed_cli.reports.charts import training_chart
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.checkpoint import CHECKPOINT, Facts, format_checkpoint
from bindweed_cli.training.data import Data
from bindweed_cli.training.drafts import draft, drafted_set
from bindweed_cli.training.run import Run, working_threshold
from bindweed_cli.training.trainer import Trainer

LOG, CHART = "log.csv", "training.png"
_VALIDATIONS, _LEAST_STEPS_BETWEEN, _STEPS_PER_LOG_ROW = 10, 50, 10
_CHECKPOINT_SECONDS = 20.0
_VALIDATING_SHARE = 0.1  # of a budget in minutes
_WIDENS_AT = 0.5
_NOISE_OF_ONE_BOX = 0.5  # the most that a hit or a miss can deviate
_BOXES_TO_TRUST = 100  # a threshold from this many validation boxes counts as much as the default


class FolderRun(Run):
    def __init__(self, trainer: Trainer, facts: Facts, data: Data, out: OutputFolder, started: float) -> None:
        """`started` is from `time.monotonic`."""
        self.trainer, self.facts, self.progress, self.data, self.out = trainer, facts, facts.progress, data, out
        self._unlabelled = data.unlabelled if facts.settings.unlabelled else []
        self._origin, self._losses = started - self.progress.seconds, list[float]()
        self._validated_step, self._validated_share = trainer.step, self.spent
        self._next_validation, self._next_checkpoint = 0.0, time.monotonic() + _CHECKPOINT_SECONDS
        self._feed()

    @property
    def spent(self) -> float:
        steps, minutes = self.facts.settings.steps, self.facts.settings.minutes
        by_steps = self.trainer.step / steps if steps else 0
        by_time = self.progress.seconds / 60 / minutes if minutes else 0
        return min(1.0, max(by_steps, by_time))

    @property
    def has_learned_held_out(self) -> bool:
        return self.data.holds_out and self.progress.has_widened

    def _after_step(self, loss: float) -> tuple[float, Scores | None]:
        self._losses.append(loss)
        self.progress.seconds = self.trainer.team.leaders(time.monotonic() - self._origin)
        mean_loss, leads, scores = float(np.mean(self._losses)), not self.trainer.team.rank, None
        can_widen = self.trainer.family.widens and (self.data.holds_out or bool(self._unlabelled))
        widens = can_widen and not self.progress.has_widened and _WIDENS_AT <= self.spent < 1
        is_milestone = leads and (widens or self._is_validation_due())
        if is_milestone:
            scores = self._keep_best(is_last_look=widens and self.data.holds_out)
        if widens:
            self._widen()
        if is_milestone or len(self._losses) == _STEPS_PER_LOG_ROW:
            valid_map = round(scores.map, 5) if scores else None
            self.progress.log.append(
                (self.trainer.step, round(self.progress.seconds, 1), round(mean_loss, 5), valid_map)
            )
            self._losses.clear()
        if is_milestone or (leads and time.monotonic() > self._next_checkpoint):
            self._save(with_chart=is_milestone)
        return mean_loss, scores

    def _is_validation_due(self) -> bool:
        is_turn = int(self.spent * _VALIDATIONS) > int(self._validated_share * _VALIDATIONS)
        is_affordable = not self.facts.settings.minutes or time.monotonic() > self._next_validation
        has_moved = self.trainer.step - self._validated_step >= _LEAST_STEPS_BETWEEN
        return self.spent >= 1 or (is_turn and is_affordable and has_moved)

    def _keep_best(self, *, is_last_look: bool) -> Scores | None:
        """Write the model, which has learned the longest, unless unseen photos show that an earlier one was better."""
        before, model, progress, scores = time.monotonic(), self.trainer.model(), self.progress, None
        if not self.has_learned_held_out:
            scores = score_model(model.to_onnx(), self.data.valid, self.trainer.scoring_device)
        if scores is None or is_last_look or not self._has_fallen(scores):
            progress.best_step = self.trainer.step
            if scores:
                progress.best_map, progress.threshold = scores.map, self._threshold(scores)
            for suffix, content in model.files(progress.threshold).items():
                self.out.write(f"best{suffix}", content)
        self._validated_step, self._validated_share = self.trainer.step, self.spent
        self._next_validation = before + (time.monotonic() - before) / _VALIDATING_SHARE
        return scores

    def _has_fallen(self, scores: Scores) -> bool:
        peak = max((score for *_, score in self.progress.log if score is not None), default=0)
        noise = _NOISE_OF_ONE_BOX / max(1, len(self.data.valid.labels)) ** 0.5
        return scores.map < peak - noise

    def _threshold(self, scores: Scores) -> float:
        boxes = len(self.data.valid.labels)
        trust = boxes / (boxes + _BOXES_TO_TRUST)
        return round(DEFAULT_THRESHOLD + trust * (working_threshold(scores) - DEFAULT_THRESHOLD), 2)

    def _widen(self) -> None:
        self.progress.drafts = {}
        threshold = self.trainer.team.leaders(self.progress.threshold)
        if self._unlabelled:
            detector = Detector(self.trainer.model().to_onnx(), "the model", self.trainer.scoring_device, 1)
            self.progress.drafts = draft(detector, self._unlabelled, threshold)
        if self.data.holds_out:
            notes.info("That was the last score on the held-out photos. The model now learns from them too.")
        if self.progress.drafts:
            drafted = plural(len(self.progress.drafts), "unlabelled photo")
            notes.info(f"The model now learns from {drafted}, by its own labels.")
        self._feed()

    def _feed(self) -> None:
        if self.progress.has_widened:
            drafted = drafted_set(self.progress.drafts or {}, self._unlabelled, self.facts.names)
            self.trainer.learn_from(self.data.whole, drafted)
        else:
            self.trainer.learn_from(self.data.train)

    def _save(self, *, with_chart: bool) -> None:
        before, log = time.monotonic(), self.progress.log
        facts = replace(self.facts, step=self.trainer.step, seen=self.trainer.seen)
        self.out.write(CHECKPOINT, format_checkpoint(facts, self.trainer.arrays()))
        # A large network's checkpoints must not take over the run.
        self._next_checkpoint = time.monotonic() + max(_CHECKPOINT_SECONDS, 30 * (time.monotonic() - before))
        rows = [",".join("" if value is None else str(value) for value in row) for row in log]
        self.out.write(LOG, "\n".join(["step,seconds,loss,valid_map50", *rows, ""]))
        if with_chart:
            maps = [(step, score) for step, _, _, score in log if score is not None]
            self.out.write(CHART, training_chart([(step, loss) for step, _, loss, _ in log], maps))
