"""The one training loop. A run's kind says how long it is, when it validates and what it saves."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from bindweed_cli.model.record import DEFAULT_THRESHOLD
from bindweed_cli.scoring.scores import Scores
from bindweed_cli.training.trainer import Trainer


class Report(NamedTuple):
    step: int
    spent: float
    loss: float
    scores: Scores | None


class Run(ABC):
    trainer: Trainer

    def steps(self) -> Iterator[Report]:
        """Train until the budget is spent, and report every step. Of a team, only the first process reports."""
        while self.spent < 1:
            loss, scores = self._after_step(self.trainer.learn(self.spent))
            if not self.trainer.team.rank:
                yield Report(self.trainer.step, self.spent, loss, scores)
        self.trainer.team.meet()

    @property
    @abstractmethod
    def spent(self) -> float:
        """The share of the budget that is used up."""

    @abstractmethod
    def _after_step(self, loss: float) -> tuple[float, Scores | None]:
        """Validate and save, if either is due. Return the loss to report, and any scores."""


def working_threshold(scores: Scores) -> float:
    """Return the best F1's threshold, unless the model is too poor for that to mean anything."""
    best = scores.overall.best_threshold()
    return round(max(best, 0.05), 2) if scores.overall.at(best).f1 > 0.1 else DEFAULT_THRESHOLD
