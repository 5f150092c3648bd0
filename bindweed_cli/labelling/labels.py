"""The user's classes and labels, in the form in which they are stored."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import SOIL

VERSION = 2
UNSURE = -2
"""The class of a spot that the user could not name."""

Fraction = Annotated[float, Meta(ge=0, le=1)]
Box = tuple[Fraction, Fraction, Fraction, Fraction]
"""Left, top, right and bottom, in the upright photo."""


class PlantClass(Struct, frozen=True):
    id: Annotated[int, Meta(ge=0)]  # stays the same when classes are renamed or removed
    name: str
    is_crop: bool | None = None  # None until the user has said


class BoxLabel(Struct, frozen=True):
    id: str
    box: Box
    class_id: int  # SOIL once it is deleted or rejected, so that it is not asked about again
    is_checked: bool = True  # False while it is as it came with the set


class PointLabel(Struct, frozen=True):
    x: Fraction
    y: Fraction
    class_id: int


class Classes(tuple[PlantClass, ...]):
    """The classes in their order, which gives their numbers in files and models."""

    @staticmethod
    def of(names: Sequence[str]) -> "Classes":
        return Classes(PlantClass(number, name) for number, name in enumerate(names))

    @property
    def names(self) -> Names:
        return tuple(one.name for one in self)

    @property
    def crops(self) -> Names:
        return tuple(one.name for one in self if one.is_crop)

    @property
    def numbers(self) -> dict[int, int]:
        """Each id's number. SOIL is its own."""
        return {one.id: number for number, one in enumerate(self)} | {SOIL: SOIL}


class PhotoLabels(Struct, frozen=True, omit_defaults=True):
    boxes: tuple[BoxLabel, ...] = ()
    points: tuple[PointLabel, ...] = ()
    checks: tuple[PointLabel, ...] = ()  # the blind check's answers, which no model learns from
    stage: Literal["new", "earlier", "done"] = "new"  # an `earlier` photo came with its boxes

    @property
    def is_finished(self) -> bool:
        return self.stage != "new"

    def with_box(self, box: BoxLabel) -> "PhotoLabels":
        return replace(self, boxes=tuple(({one.id: one for one in self.boxes} | {box.id: box}).values()))

    def with_point(self, point: PointLabel) -> "PhotoLabels":
        return replace(self, points=(*(one for one in self.points if (one.x, one.y) != (point.x, point.y)), point))

    def plants(self, classes: Classes) -> list[BoxLabel]:
        """Return the boxes that are not deleted, and whose class is not removed."""
        ids = {one.id for one in classes}
        return [one for one in self.boxes if one.class_id in ids]

    def numbered(self, classes: Classes) -> Boxes:
        plants, numbers = self.plants(classes), classes.numbers
        return Boxes.of([one.box for one in plants], [numbers[one.class_id] for one in plants])


class State(Struct):
    """All that is known of a project. Photos go by their keys."""

    version: int
    set_names: Names  # of the labelled set that the work began from
    classes: tuple[PlantClass, ...]
    unused_id: int
    copies: dict[str, str] = {}  # where each photo goes in the output folder; the first part is its split
    labels: dict[str, PhotoLabels] = {}  # of the photos that were worked on
    model_classes: tuple[int, ...] = ()  # the ids of the model's classes
    model_labels: int = 0  # a checksum of the labels that it learned from


def box_labels(boxes: Boxes) -> tuple[BoxLabel, ...]:
    """Give boxes ids by their place and class, so that every start and every tab agrees on them."""
    rows = zip(boxes.xyxy.astype(float).round(7).tolist(), boxes.classes.tolist(), strict=True)
    return tuple(
        BoxLabel(",".join(f"{side:.5f}" for side in box) + f":{class_id}", tuple(box), class_id, is_checked=False)
        for box, class_id in rows
    )
