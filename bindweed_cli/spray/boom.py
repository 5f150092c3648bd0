"""A boom's geometry, and the terms that all parts of the sprayer share. Positions are metres along the boom's path."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from bindweed_cli.core.errors import BindweedError

Forward = Literal["up", "right", "down", "left"]
Span = tuple[float, float]
AHEAD = dict(zip(get_args(Forward), np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]), strict=True))
RIGHT = {forward: np.array([-down, across]) for forward, (across, down) in AHEAD.items()}
STANDING_M_PER_S = 0.02


class Fault(BindweedError):
    """Spraying cannot safely go on."""


@dataclass(frozen=True)
class Boom:
    """Equal lanes across the ground that the camera sees, numbered from 0 on the left, facing forward."""

    nozzles: int
    width_m: float
    offset_m: float  # from the nozzles forward to the picture's centre
    delay_s: float = 0.0  # from a command to spray on the ground, and the camera's own lag
    margin_m: float = 0.02
    speed_m_per_s: float | None = None  # None takes it from the ground's motion
    forward: Forward | None = None  # the picture's edge at which new ground appears; None finds it


class Travel(NamedTuple):
    """The nozzles' position and speed at a time."""

    position: float
    speed: float
    time_s: float
    noise: float = 0.0  # the speed that its sensor may report while standing

    def position_at(self, time_s: float) -> float:
        return self.position + self.speed * (time_s - self.time_s)

    def time_at(self, position: float) -> float:
        return self.time_s + (position - self.position) / self.speed
