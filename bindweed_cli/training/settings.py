"""All that a user can choose about a run, as one value that its checkpoint stores whole."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.imaging.photo_files import Size


@dataclass(frozen=True)
class Settings:
    # The data. Paths are absolute, so that a run can carry on from another folder.
    datasets: tuple[str, ...]
    valid: str | None = None  # by default the sets' own split
    holds_out: bool = True  # with neither, a fifth of a large set is held out
    borrow: tuple[str, ...] = ()
    names: str | None = None
    class_map: dict[str, str | None] = field(default_factory=dict)
    crowds_as_plants: bool = False
    # The budget ends with whichever of the two comes first. With neither, it is the recipe's own.
    steps: int | None = None
    minutes: float | None = None
    # Any model.
    recipe: Literal["quick", "paper", "twostage"] = "quick"
    size: Size | None = None  # by default from the box sizes
    mm_per_pixel: float | None = None  # on the ground, per pixel of the photos
    crops: tuple[str, ...] = ()  # the classes that are crop; by default the start's, if it has the same classes
    synth: bool | None = None  # by default for small sets
    seed: int = 0
    # A YOLO.
    arch: str = "swift"
    model: str | None = None  # a cfg in place of `arch`
    init: str | None = None
    # A two-stage model.
    backbone: str = "resnet18"
    scales: int = 3
    wiener: int = 1
    fitness: Literal["error", "balanced"] = "error"

    @property
    def reader(self) -> Reader:
        return Reader(self.names, self.class_map, crowds_as_plants=self.crowds_as_plants)

    def resumed_with(self, given: "Settings", stated: Collection[str]) -> "Settings":
        """Return these stored settings with the `stated` fields of `given`, of which few may differ."""
        for name in sorted(set(stated) - _PLACES - _BUDGET):
            if getattr(given, name) != getattr(self, name):
                option = "crop" if name == "crops" else name.replace("_", "-")
                value = getattr(self, name)
                if isinstance(value, tuple):
                    value = ("x" if name == "size" else ", ").join(map(str, value)) or None
                raise BindweedError(
                    f"This run began with another --{option}: {value}. "
                    "Leave that option out, or start a new run in another --out."
                )
        changed = _PLACES.intersection(stated) | (_BUDGET if given.steps or given.minutes else set())
        return replace(self, **{name: getattr(given, name) for name in changed})


_BUDGET = {"steps", "minutes"}
_PLACES = {"datasets", "valid", "borrow", "names"}  # files may move; the checkpoint checks what they hold
