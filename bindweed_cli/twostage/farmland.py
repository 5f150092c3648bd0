"""Farmland Fertility (Shayanfar and Gharehchopogh 2018): a population search within bounds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats

Cost = Callable[[Floats], float]
Bounds = Sequence[tuple[float, float]]


class Trial(NamedTuple):
    point: Floats
    cost: float


@dataclass(frozen=True)
class FarmlandFertility:
    sections: int = 2
    per_section: int = 5
    remembered: float = 0.4  # t: the share of a section, and of the whole farm, that a memory holds
    alpha: float = 0.6  # the step in the worst section
    beta: float = 0.4  # the step in the others
    omega: float = 1.0  # the first step of a combination with the best of all
    omega_decay: float = 0.9  # R
    global_share: float = 0.5  # Q: how often a combination is with the best of all, not of the section

    def minimise(self, cost: Cost, bounds: Bounds, evaluations: int, seed: int = 0) -> Trial:
        """Return the best point of exactly this many evaluations."""
        return _best(list(islice(self.trials(cost, bounds, seed), evaluations)), 1)[0]

    def trials(self, cost: Cost, bounds: Bounds, seed: int = 0) -> Iterator[Trial]:
        """Yield every evaluation, without end. A move is kept unless it costs more."""
        rng, (low, high) = np.random.default_rng(seed), np.array(bounds, float).T
        if not (low <= high).all() or min(self.sections, self.per_section) < 1:
            raise ValueError("Each bound must be (low, high), and the farm needs a section with a candidate.")
        farm: list[list[Trial]] = [[] for _ in range(self.sections)]
        places = [(number, index) for number in range(self.sections) for index in range(self.per_section)]
        for number, _ in places:
            point = rng.uniform(low, high, len(low))
            farm[number].append(Trial(point, cost(point)))
            yield farm[number][-1]

        def move(number: int, index: int, pace: Floats, others: Sequence[Trial]) -> Trial:
            own = farm[number][index]
            # A candidate's distance to itself is no move, and would waste an evaluation.
            others = [one for one in others if one is not own] or [one for one in everyone() if one is not own] or [own]
            point = (own.point + pace * (own.point - others[rng.integers(len(others))].point)).clip(low, high)
            trial = Trial(point, cost(point))
            if trial.cost <= own.cost:
                farm[number][index] = trial
            return trial

        def everyone() -> list[Trial]:
            return [one for section in farm for one in section]

        omega = self.omega
        while True:
            worst = int(np.argmax([np.mean([one.cost for one in section]) for section in farm]))
            global_memory = self._memory(everyone())
            for number, index in places:
                if number == worst:
                    yield move(number, index, self.alpha * rng.uniform(-1, 1, len(low)), global_memory)
                else:
                    yield move(number, index, self.beta * rng.random(len(low)), everyone())
            local_memories = [self._memory(section) for section in farm]
            for number, index in places:
                # As printed, a combination only leads away from the best, and short searches lose to random ones.
                signs = rng.choice([-1, 1], len(low))
                if rng.random() < self.global_share:
                    yield move(number, index, signs * omega, _best(everyone(), 1))
                else:
                    yield move(number, index, signs * rng.random(len(low)), local_memories[number])
            omega *= self.omega_decay

    def _memory(self, trials: Sequence[Trial]) -> list[Trial]:
        """No candidate ever gets worse, so a memory is always the best of today's."""
        return _best(trials, max(1, round(self.remembered * len(trials))))


def _best(trials: Sequence[Trial], count: int) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.cost)[:count]
