"""A training run in its folder: budget, validation, the best model, the log and checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.model.record import DEFAULT_THRESHOLD
from bindweed_cli.reports.charts import training_chart
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.trainer import Trainer

CHECKPOINT, LOG, CHART = "checkpoint.npz", "log.csv", "training.png"
FILES = ("best.names", "best.onnx", CHECKPOINT, LOG, CHART)
_VALIDATIONS, _LEAST_STEPS_BETWEEN, _STEPS_PER_LOG_ROW = 10, 50, 10
_CHECKPOINT_SECONDS = 20.0
_VALIDATING_SHARE = 0.1  # of a budget in minutes


class Model(Protocol):
    """The weights at one step."""

    def to_onnx(self) -> bytes: ...

    def files(self, threshold: float) -> dict[str, bytes | str]:
        """Return the contents of the model's files, by suffix."""


@dataclass
class Progress:
    """What a checkpoint holds beside the tensors."""

    cfg: str  # or a two-stage design, as JSON
    names: list[str]
    recipe: str
    seed: int
    steps: int | None  # the budget ends with whichever of the two comes first
    minutes: float | None
    seconds: float = 0.0
    best_map: float = -1.0
    best_step: int = 0
    threshold: float = DEFAULT_THRESHOLD
    log: list[tuple[int, float, float, float | None]] = field(default_factory=list)  # step, seconds, loss, mAP50

    def spent(self, step: int) -> float:
        return min(
            1.0, max(step / self.steps if self.steps else 0, self.seconds / 60 / self.minutes if self.minutes else 0)
        )


class Report(NamedTuple):
    step: int
    spent: float
    loss: float
    scores: Scores | None


def train(
    trainer: Trainer[Any],
    snapshot: Callable[[], Model],
    valid: Dataset,
    progress: Progress,
    out: OutputFolder,
    started: float,
) -> Iterator[Report]:
    """Train until the budget is spent, and report every step. `started` is from `time.monotonic`."""
    origin, next_checkpoint = started - progress.seconds, time.monotonic() + _CHECKPOINT_SECONDS
    validated_step, validated_share = trainer.step, progress.spent(trainer.step)
    losses, next_validation = [], 0.0
    for chunks in trainer.upcoming():
        losses.append(trainer.learn(chunks, progress.spent(trainer.step)))
        progress.seconds = trainer.team.leaders(time.monotonic() - origin)
        spent, scores, loss = progress.spent(trainer.step), None, float(np.mean(losses))
        if trainer.team.rank:  # only the first process validates, writes and reports
            losses.clear()
            if spent >= 1:
                return
            continue
        is_due = int(spent * _VALIDATIONS) > int(validated_share * _VALIDATIONS)
        is_affordable = not progress.minutes or time.monotonic() > next_validation
        if spent >= 1 or (is_due and is_affordable and trainer.step - validated_step >= _LEAST_STEPS_BETWEEN):
            before, model = time.monotonic(), snapshot()
            scores = score_model(model.to_onnx(), valid, trainer.scoring_device)
            validated_step, validated_share = trainer.step, spent
            next_validation = before + (time.monotonic() - before) / _VALIDATING_SHARE
            if scores.map >= progress.best_map:
                progress.best_map, progress.best_step = scores.map, trainer.step
                progress.threshold = working_threshold(scores)
                for suffix, content in model.files(progress.threshold).items():
                    out.write(f"best{suffix}", content)
        if scores or len(losses) == _STEPS_PER_LOG_ROW:
            valid_map = round(scores.map, 5) if scores else None
            progress.log.append((trainer.step, round(progress.seconds, 1), round(loss, 5), valid_map))
            losses.clear()
        if scores or time.monotonic() > next_checkpoint:
            before = time.monotonic()
            out.write(CHECKPOINT, trainer.checkpoint(asdict(progress)))
            # A large network's checkpoints must not take over the run.
            next_checkpoint = time.monotonic() + max(_CHECKPOINT_SECONDS, 30 * (time.monotonic() - before))
            _write_log(progress, out, with_chart=scores is not None)
        yield Report(trainer.step, spent, loss, scores)
        if spent >= 1:
            return


def working_threshold(scores: Scores) -> float:
    """Return the best F1's threshold, unless the model is too poor for that to mean anything."""
    best = scores.overall.best_threshold()
    return round(max(best, 0.05), 2) if scores.overall.at(best).f1 > 0.1 else DEFAULT_THRESHOLD


def _write_log(progress: Progress, out: OutputFolder, *, with_chart: bool) -> None:
    rows = [",".join("" if value is None else str(value) for value in row) for row in progress.log]
    out.write(LOG, "\n".join(["step,seconds,loss,valid_map50", *rows, ""]))
    if with_chart:
        losses = [(step, loss) for step, _, loss, _ in progress.log]
        maps = [(step, score) for step, _, _, score in progress.log if score is not None]
        out.write(CHART, training_chart(losses, maps))
