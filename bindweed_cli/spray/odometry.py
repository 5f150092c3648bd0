"""Where the boom is, which way it faces, and whether that is known."""

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.usable import why_partly_unusable
from bindweed_cli.spray.boom import AHEAD, RIGHT, STANDING_M_PER_S, Boom, Fault, Forward, Travel
from bindweed_cli.tracking.motion import ADVICE, MAX_BLIND, MAX_BLIND_S, GroundMotion

_PLANNING_S = 0.06
# In picture lengths:
_CLEARLY_MOVED, _MAX_WRONG_WAY, _MAX_SLIP, _MAX_STEP = 0.05, 5.0, 0.5, 1.02


class Odometry:
    """Follows the travel by an odometer, by the boom's stated speed or by the picture, in that order."""

    def __init__(self, boom: Boom, needs_colour: bool) -> None:
        self._boom, self._needs_colour, self._motion = boom, needs_colour, GroundMotion()
        self.forward = boom.forward
        self.travel = Travel(0.0, 0.0, 0.0)
        self.is_known = False
        self.ahead, self.right = AHEAD[self.forward or "up"], RIGHT[self.forward or "up"]
        self.size_m: Floats = np.ones(2)  # the picture's width and height on the ground
        self.length_m = 1.0  # of the picture, along the travel
        self.odometer_zero: float | None = None  # its reading at position 0; None while it is not followed
        self._reading: float | None = None  # the odometer's, at the last frame
        self._last_known: Travel | None = None
        self._unusable: str | None = None
        self._drift: Floats = np.zeros(2)  # of the picture, since the start
        self._furthest, self._slip, self._unconfirmed_m = _CLEARLY_MOVED, 0.0, 0.0
        self._seen_forward: Forward | None = None

    def update(self, frame: Image, time_s: float, odometer: Travel | None) -> tuple[Floats, Floats]:
        """Return the ground's movement since the last frame, in fractions of it: as seen, and as travelled."""
        self._unusable = why_partly_unusable(frame, needs_colour=self._needs_colour)
        is_first = self._last_known is None
        earlier = Travel(0.0, 0.0, time_s) if is_first else self.travel
        reported = self._reported(earlier, time_s, odometer)
        expected = -self.ahead * (reported.position - earlier.position) / self.length_m if reported else None
        seen = self._motion.shift(None if self._unusable else frame, time_s, expected)
        self._find_forward(seen)
        self.size_m = np.array(size_of(frame)) * self._boom.width_m / abs(self.right @ size_of(frame))
        self.length_m = float(abs(self.ahead @ self.size_m))

        # A command takes effect about this long after its frame, so the speed halfway there is the one that counts.
        velocity = self._motion.velocity_in((self._boom.delay_s + _PLANNING_S) / 2)
        step, speed = (float(-self.ahead @ one) * self.length_m for one in (seen, velocity))
        pictured = Travel(earlier.position + step, speed, time_s)
        self.travel = self._unless_stopped(reported, pictured) if reported and not odometer else reported or pictured
        self.is_known = not self._unusable and bool(reported or self._motion.is_measured or is_first)
        self.odometer_zero = odometer.position_at(time_s) - reported.position if odometer and reported else None
        travelled = (self.travel.position - earlier.position) / self.length_m
        if odometer:
            self._check_slip(travelled, step / self.length_m)
        self._check_gap()
        return seen, self.right * (self.right @ seen) - self.ahead * travelled

    def check_ending(self) -> None:
        """Raise a fault if a pass that ends here may have missed weeds."""
        if not self.is_known:
            raise self._lost()
        if self._seen_forward not in (None, self.forward) and not self._boom.speed_m_per_s:
            raise self._wrong_way()
        if not self._seen_forward and self._reading is None and self.travel.speed != self._boom.speed_m_per_s:
            raise Fault(f"The ground hardly moved in the picture, so nothing was sprayed. {ADVICE}")

    def _reported(self, earlier: Travel, time_s: float, odometer: Travel | None) -> Travel | None:
        """Return the travel by the odometer or the stated speed. A reading within its noise tells nothing."""
        if odometer:
            if not self._boom.forward:
                raise Fault("With an odometer, the boom needs `forward`.")
            last, self._reading = self._reading, odometer.position_at(time_s)
            position = earlier.position + (0.0 if last is None else self._reading - last)
            return Travel(position, odometer.speed, time_s) if abs(odometer.speed) >= odometer.noise else None
        speed = self._boom.speed_m_per_s if self.forward else None
        return Travel(earlier.position + speed * (time_s - earlier.time_s), speed, time_s) if speed else None

    def _unless_stopped(self, stated: Travel, pictured: Travel) -> Travel:
        """A stated speed gives way to a picture that shows a stop. One still frame may only be a repeat."""
        unconfirmed_m, self._unconfirmed_m = self._unconfirmed_m, 0.0
        if not self._motion.is_measured:
            return stated
        if pictured.speed < STANDING_M_PER_S:
            return pictured._replace(position=pictured.position - unconfirmed_m)
        self._unconfirmed_m = stated.position - pictured.position
        return stated

    def _find_forward(self, seen: Floats) -> None:
        """A machine may roll back as it starts, so forward is wherever it has got furthest."""
        self._drift = self._drift + seen
        distance = float(np.abs(self._drift).max())
        if self._motion.is_measured and distance > self._furthest:
            self._furthest, self._seen_forward = distance, min(AHEAD, key=lambda edge: AHEAD[edge] @ self._drift)
            self.forward = self._boom.forward or self._seen_forward
            self.ahead, self.right = AHEAD[self.forward], RIGHT[self.forward]
        if self._seen_forward != self.forward and self._furthest > _MAX_WRONG_WAY:
            raise self._wrong_way()

    def _check_slip(self, travelled: float, seen: float) -> None:
        self._slip = max(0.0, 1 - max(abs(travelled), abs(seen))) * self._slip + travelled - seen
        if abs(self._slip) > _MAX_SLIP:
            raise Fault(
                "The odometer and the picture disagree about the travel. Check for a slipping wheel or a frozen "
                "camera, and check --travel, --width and --forward."
            )

    def _check_gap(self) -> None:
        """Check the way since the last frame whose position was known."""
        last = self._last_known = self._last_known or self.travel
        gap = (self.travel.position - last.position) / self.length_m
        if self.is_known and gap > _MAX_STEP:
            raise Fault(f"{(gap - 1) * self.length_m:.2f} m of ground passed unseen between two frames. Slow down.")
        if self.is_known:
            self._last_known = self.travel
        elif abs(gap) > MAX_BLIND or self.travel.time_s - last.time_s > MAX_BLIND_S or self._motion.is_lost:
            raise self._lost()

    def _lost(self) -> Fault:
        if self._unusable:
            return Fault(f"The picture {self._unusable}. Check the camera, its lens and the lights.")
        return Fault(f"Lost the ground's motion. {ADVICE} Or take the travel from a sensor, with --travel.")

    def _wrong_way(self) -> Fault:
        return Fault(f"New ground appears at another edge. If you drove forward, use --forward {self._seen_forward}.")
