"""Photos, their boxes and the class names, whatever form they came in."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names
from bindweed_cli.imaging.photo_files import Header, Size, check_not_annotated, read_header

UNKNOWN = 255
"""In a mask, a pixel whose class is not known."""
WHITE = -1
"""Among a mask file's values, 255 in one that is only black and white."""
SOIL, SOIL_NAME = -1, "soil"
"""The class of a point that is on no plant, and its name in files."""
OUTLINED_BY = "outlines.model-labelled"
"""Beside labels that cannot say so themselves, a file that names the model which drew the outlines."""
UNFINISHED = "UNFINISHED.bindweed"
"""A file that is in a set's folder while the set is being written."""
WHOLE = "all"
"""The one split of a set that has none."""


class MaskFile(NamedTuple):
    path: str
    values: Mapping[int, int]  # from what the file holds to 0 for soil, or the class + 1
    by_colour: bool = False


class Photo(NamedTuple):
    path: str
    label_path: str
    exists: bool = True  # labels can be scored and converted without their photos
    stated_size: Size | None = None  # as a VOC or COCO file gives it
    coco_id: int | str | None = None
    is_cut_out: bool = False  # one plant on transparency, with no ground
    mask: MaskFile | None = None
    outlined_by: str = ""  # the model, if the outlines are model-labelled
    is_boxed: bool = True  # False where only points label it, so that having no boxes says nothing

    def size(self) -> Size | None:
        if self.stated_size or not self.exists:
            return self.stated_size
        return read_header(self.path).size

    def header(self) -> Header:
        """Read the header, and refuse a photo that cannot be learned from."""
        header = read_header(self.path)
        check_not_annotated(self.path, header)
        self.check_upright(header.size)
        return header

    def check_upright(self, size: Size) -> None:
        """Refuse labels that were drawn on the photo lying on its side."""
        if self.stated_size == size[::-1] != size:
            raise BindweedError(
                f"{self.label_path} takes {self.path} as {size[1]}x{size[0]}, but upright it is {size[0]}x{size[1]}. "
                "The labelling tool ignored its EXIF orientation: remove that tag from the photo."
            )


class Fault(NamedTuple):
    kind: str
    path: str
    line: int  # 0 where the file has no lines to speak of
    message: str
    fatal: bool = True

    @staticmethod
    def of(kind: str, path: str, error: BindweedError) -> "Fault":
        message = str(error).removeprefix(path)
        if line := re.match(r":(\d+): ", message):
            return Fault(kind, path, int(line[1]), message[line.end() :])
        return Fault(kind, path, 0, "it" + message if message.startswith(" ") else message.lstrip(": "))

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


@dataclass(frozen=True, eq=False)
class Annotations(Boxes):
    """The boxes of many photos, with what label files can say about each."""

    photos: Ints
    lines: Ints
    difficult: Flags
    crowd: Flags
    areas: Floats  # of the object, in pixels; NaN where only its box is known
    outlines: NDArray[Any]  # each None, or a list of (points, 2) polygons in fractions

    @staticmethod
    def build(boxes: Boxes, photos: ArrayLike, **known: Any) -> "Annotations":
        count = len(boxes)
        columns: dict[str, Any] = {
            "lines": np.zeros(count, np.int64),
            "difficult": np.zeros(count, bool),
            "crowd": np.zeros(count, bool),
            "areas": np.full(count, np.nan),
            "outlines": np.empty(count, object),
        }
        columns |= {name: np.asarray(column, columns[name].dtype) for name, column in known.items()}
        return Annotations(boxes.xyxy, boxes.classes, boxes.scores, np.asarray(photos, np.int64), **columns)

    @staticmethod
    def gather(per_photo: Sequence[Boxes]) -> "Annotations":
        plain = [Boxes(boxes.xyxy, boxes.classes, boxes.scores) for boxes in (Boxes.of(), *per_photo)]
        photos = np.repeat(np.arange(len(per_photo)), [len(boxes) for boxes in per_photo])
        return Annotations.build(Boxes.merge(plain), photos)

    def by_photo(self) -> "Annotations":
        in_order = (self.photos[1:] >= self.photos[:-1]).all()
        return self if in_order else self[np.argsort(self.photos, kind="stable")]

    def of_photo(self, index: int) -> "Annotations":
        """Return one photo's rows. The rows must be in photo order."""
        return self[slice(*np.searchsorted(self.photos, [index, index + 1]))]


@dataclass(frozen=True, eq=False)
class Points:
    """Named spots of many photos, a row each."""

    xy: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # fractions of the upright photo
    classes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # a class number, or SOIL
    photos: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, rows: Flags | Ints) -> "Points":
        return Points(self.xy[rows], self.classes[rows], self.photos[rows])

    def of_photo(self, index: int) -> "Points":
        return self[self.photos == index]

    @staticmethod
    def merge(parts: Sequence["Points"]) -> "Points":
        return Points(*map(np.concatenate, zip(*((part.xy, part.classes, part.photos) for part in parts), strict=True)))


@dataclass(frozen=True)
class Dataset:
    source: str
    names: Names
    photos: list[Photo]
    labels: Annotations  # in photo order
    unlabelled: list[Photo] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    category_ids: dict[int, str] = field(default_factory=dict)  # COCO's, for its results files
    names_from: str = ""  # the file
    written_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what each class was before renaming
    points: Points = field(default_factory=Points)
    split: str = ""  # train, valid, test or WHOLE; empty where several were joined

    @cached_property
    def has_photos(self) -> bool:
        return any(photo.exists for photo in self.photos)

    @cached_property
    def class_counts(self) -> Ints:
        return np.bincount(self.labels.classes, minlength=len(self.names))

    @cached_property
    def has_masks(self) -> bool:
        """Tell whether any photo has a mask file, or any plant an outline."""
        return any(photo.mask for photo in self.photos) or any(self.labels.outlines)

    def fault(self, kind: str, labels: Annotations, row: int, message: str, *, fatal: bool) -> Fault:
        """Place a fault at a label's line or, in a file that has no lines to go by, at its photo."""
        photo, line = self.photos[labels.photos[row]], int(labels.lines[row])
        if not line:
            message = f"in {os.path.basename(photo.path)}, {message}"
        return Fault(kind, photo.label_path, line, message, fatal)

    def with_faults(self, faults: Iterable[Fault]) -> "Dataset":
        return replace(self, faults=[*self.faults, *faults])

    def pixel_sizes(self) -> Ints:
        """Return every photo's (width, height), for work that cannot do with fractions."""
        sizes = [photo.size() for photo in self.photos]
        if None in sizes:
            raise BindweedError(
                f"This needs each photo's size, but {self.photos[sizes.index(None)].label_path} has no photo beside it."
            )
        return np.array(sizes, np.int64).reshape(-1, 2)

    def pixel_areas(self) -> Floats:
        """Return every photo's area in pixels, or NaN where it is unknown."""
        return np.array([math.prod(photo.size() or (math.nan,)) for photo in self.photos], np.float64)

    def subset(self, chosen: Flags) -> "Dataset":
        numbers = np.cumsum(chosen) - 1
        labels, points = self.labels[chosen[self.labels.photos]], self.points[chosen[self.points.photos]]
        return replace(
            self,
            photos=[photo for photo, keep in zip(self.photos, chosen, strict=True) if keep],
            labels=replace(labels, photos=numbers[labels.photos]),
            points=replace(points, photos=numbers[points.photos]),
        )

    def without_label_files(self, paths: Set[str]) -> "Dataset":
        if not paths:
            return self
        kept = self.subset(np.array([photo.label_path not in paths for photo in self.photos]))
        return replace(kept, faults=[fault for fault in self.faults if fault.path not in paths])

    def boxed(self) -> "Dataset":
        """Leave out the points, for work that needs every plant marked. Photos with only points become unlabelled."""
        others = [photo for photo in self.photos if not photo.is_boxed]
        if len(self.points) and not len(self.labels):
            raise BindweedError(
                f"{self.source} has only points, which do not mark every plant. This needs boxes or masks."
            )
        kept = self.subset(np.array([photo.is_boxed for photo in self.photos])) if others else self
        return replace(kept, unlabelled=self.unlabelled + others, points=Points())

    def with_pixels(self) -> "Dataset":
        """Leave out labels whose photo is missing, for work that needs the pixels."""
        missing = [photo.path for photo in self.photos if not photo.exists]
        if len(missing) == len(self.photos):
            raise BindweedError(
                f"{self.source} has labels but no photos ({some_of(missing)}). Put them beside the labels."
            )
        if missing:
            notes.warning(f"Left out {plural(len(missing), 'missing photo')}: {some_of(missing)}.")
        return self.subset(np.array([photo.exists for photo in self.photos]))
