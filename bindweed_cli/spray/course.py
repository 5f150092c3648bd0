"""Where the boom is, which way it faces, and whether that is known."""

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.spray.boom import AHEAD, STANDING_M_PER_S, Boom, Forward, Travel
from bindweed_cli.tracking.motion import COASTING, COASTING_S, CURE, GroundMotion

_PLANNING_S = 0.06
# In pictures:
_CLEARLY_MOVED = 0.05
_WRONG_WAY = 5.0
_MOST_SLIP = 0.5


class Fault(BindweedError):
    """Spraying cannot safely go on."""


class Course:
    """Follows the travel by an odometer, by the boom's stated speed or by the picture, in that order."""

    def __init__(self, boom: Boom) -> None:
        self._boom, self._motion = boom, GroundMotion()
        self.forward = boom.forward
        self.travel = Travel(0.0, 0.0, 0.0)
        self.is_known = self._is_told = False
        self.metres: Floats = np.ones(2)  # the picture's width and height on the ground
        self.unseen_m = 0.0
        self._last_known: Travel | None = None
        self._frames = 0
        self._drift: Floats = np.zeros(2)
        self._furthest, self._slip, self._doubted_m = _CLEARLY_MOVED, 0.0, 0.0
        self._way: Forward | None = None  # in which the picture has got furthest from its start

    @property
    def ahead(self) -> Floats:
        return AHEAD[self.forward or "up"]

    @property
    def right(self) -> Floats:
        return np.array([-self.ahead[1], self.ahead[0]])

    @property
    def length_m(self) -> float:
        return float(abs(self.ahead @ self.metres))

    def update(self, frame: Image, time_s: float, odometer: Travel | None, shows_plants: bool) -> tuple[Floats, Floats]:
        """Return the ground's movement since the last frame, in fractions of it: as seen, and as travelled."""
        earlier = self.travel if self._frames else Travel(odometer.position_at(time_s) if odometer else 0.0, 0, time_s)
        self._scale(frame)
        told = self._told(earlier, time_s, odometer)
        self._is_told = told is not None
        expected = None if told is None else -self.ahead * (told.position - earlier.position) / self.length_m
        seen = self._motion.shift(frame, time_s, expected)
        self._find_way(seen)
        self._scale(frame)

        # A command takes effect about this long after its frame, so the speed halfway there is the one that counts.
        velocity = self._motion.velocity_in((self._boom.delay_s + _PLANNING_S) / 2)
        step, speed = (float(-self.ahead @ one) * self.length_m for one in (seen, velocity))
        if told is None:
            self.travel = Travel(earlier.position + step, speed, time_s)
            self.is_known = self._motion.is_measured or not (self._frames or self._motion.is_blank)
        else:
            self.travel = told if odometer else self._unless_stopped(told, earlier, step, speed)
            self.is_known = shows_plants or not self._motion.is_blank
        if odometer:
            self._check_slip(self.travel.position - earlier.position, step)
        self._frames += 1
        self._check_coasting()
        beside = self.right * (self.right @ seen)
        return seen, beside - self.ahead * (self.travel.position - earlier.position) / self.length_m

    def check_ending(self) -> None:
        """Raise a fault if a pass that ends here cannot be vouched for."""
        if not self.is_known:
            raise self._lost()
        if self._way and self._way != self.forward and not self._boom.speed_m_per_s:
            raise self._wrong_way()
        if not self._way and not self._is_told:
            raise Fault(f"The ground hardly moved in the picture, so nothing was sprayed. {CURE}")

    def _scale(self, frame: Image) -> None:
        size = np.array(size_of(frame))
        self.metres = size * self._boom.width_m / abs(self.right @ size)

    def _told(self, earlier: Travel, time_s: float, odometer: Travel | None) -> Travel | None:
        if odometer and not self._boom.forward:
            raise BindweedError("With an odometer, the boom needs `forward`.")
        if odometer:
            return Travel(odometer.position_at(time_s), odometer.speed, time_s)
        speed = self._boom.speed_m_per_s
        if speed and self.forward:
            return Travel(earlier.position + speed * (time_s - earlier.time_s), speed, time_s)
        return None

    def _unless_stopped(self, stated: Travel, earlier: Travel, step: float, speed: float) -> Travel:
        """A stated speed gives way to a picture that shows a stop. One still frame may only be a repeat."""
        doubted_m, self._doubted_m = self._doubted_m, 0.0
        if not self._motion.is_measured:
            return stated
        if speed < STANDING_M_PER_S:
            return Travel(earlier.position - doubted_m + step, speed, stated.time_s)
        self._doubted_m = stated.position - earlier.position - step
        return stated

    def _find_way(self, seen: Floats) -> None:
        """A machine may roll back as it starts, so forward is wherever it has got furthest."""
        self._drift = self._drift + seen
        distance = float(np.abs(self._drift).max())
        if self._motion.is_measured and distance > self._furthest:
            self._furthest, self._way = distance, min(AHEAD, key=lambda way: AHEAD[way] @ self._drift)
            self.forward = self._boom.forward or self._way
        if self._way != self.forward and self._furthest > _WRONG_WAY:
            raise self._wrong_way()

    def _check_slip(self, travelled_m: float, seen_m: float) -> None:
        fading = max(0.0, 1 - max(abs(travelled_m), abs(seen_m)) / self.length_m)
        self._slip = fading * self._slip + (travelled_m - seen_m) / self.length_m
        if abs(self._slip) > _MOST_SLIP:
            raise Fault(
                "The odometer and the picture disagree about the travel. Check for a slipping wheel or a frozen "
                "camera, and check --travel, --width and --forward."
            )

    def _check_coasting(self) -> None:
        last = self._last_known = self._last_known or self.travel
        gone_m = self.travel.position - last.position
        if self.is_known:
            self.unseen_m += max(0.0, gone_m - self.length_m)
            self._last_known = self.travel
        elif (
            abs(gone_m) > COASTING * self.length_m
            or self.travel.time_s - last.time_s > COASTING_S
            or self._motion.is_lost
        ):
            raise self._lost()

    def _lost(self) -> Fault:
        if self._motion.is_blank:
            return Fault("The camera sees nothing. Check its lens, its exposure and the lights.")
        return Fault(f"Lost the ground's motion. {CURE} Or take the travel from a sensor, with --travel.")

    def _wrong_way(self) -> Fault:
        return Fault(
            f"New ground appears at the picture's other edge. If you drove forward, use --forward {self._way}."
        )
