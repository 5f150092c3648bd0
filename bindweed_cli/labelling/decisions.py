"""What the user has decided about a photo, and the steps that lead there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.label_text import format_labels

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright photo."""

Stage = Literal["new", "named", "earlier", "done"]
"""A `named` photo had all its drafts answered, but may lack plants. An `earlier` one came with labels."""

NOT_A_PLANT = -1


class Plant(Struct, frozen=True):
    """A decision about one box. Rejected and deleted boxes are kept, so that no draft brings them back."""

    id: str
    box: Box
    class_id: int
    first_box: Box  # before it was moved, for the same reason


class Step(Struct, frozen=True, omit_defaults=True):
    """One action, which is undone as a whole. Photos go by their keys."""

    title: str
    plants: dict[str, list[Plant]] = {}
    stages: dict[str, Stage] = {}
    names: Names = ()

    @property
    def keys(self) -> set[str]:
        return {*self.plants, *self.stages}


@dataclass(frozen=True, eq=False)
class Sheet:
    """One photo's decisions."""

    plants: Mapping[str, Plant] = field(default_factory=dict)
    stage: Stage = "new"
    unchecked: frozenset[str] = frozenset()  # earlier labels that the user has not touched

    @staticmethod
    def of_earlier(plants: Iterable[Plant]) -> "Sheet":
        by_id = {plant.id: plant for plant in plants}
        return Sheet(by_id, "earlier", frozenset(by_id))

    def changed(self, plants: Iterable[Plant], stage: Stage | None = None) -> "Sheet":
        by_id = {plant.id: plant for plant in plants}
        return Sheet({**self.plants, **by_id}, stage or self.stage, self.unchecked.difference(by_id))

    @property
    def is_finished(self) -> bool:
        return self.stage in ("earlier", "done")

    @cached_property
    def named(self) -> list[Plant]:
        return [plant for plant in self.plants.values() if plant.class_id != NOT_A_PLANT]

    @cached_property
    def labels(self) -> Boxes:
        return Boxes.of([plant.box for plant in self.named], [plant.class_id for plant in self.named])

    @cached_property
    def text(self) -> str:
        """The labels, as Darknet's file."""
        return format_labels(self.labels)

    @cached_property
    def answered(self) -> Boxes:
        """Every box that has an answer, where it is and then where it was."""
        plants = self.plants.values()
        corners = [plant.box for plant in plants] + [plant.first_box for plant in plants]
        return Boxes.of(corners, [plant.class_id for plant in plants] * 2)


def plants_in(labels: Boxes) -> list[Plant]:
    rows = zip(boxes_in(labels), labels.classes.tolist(), strict=True)
    return [Plant(f"{id_of(box)}:{class_id}", box, class_id, box) for box, class_id in rows]


def boxes_in(boxes: Boxes) -> list[Box]:
    return [(left, top, right, bottom) for left, top, right, bottom in np.asarray(boxes.xyxy, float).round(7).tolist()]


def id_of(box: Box) -> str:
    """Name a box by its place, so that every tab and every session gives a draft the same id."""
    return ",".join(f"{side:.5f}" for side in box)
