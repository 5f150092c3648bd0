"""Boxes as parallel arrays, and their geometry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from typing_extensions import Self

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
_PAIRS_AT_ONCE = 10**6


@dataclass(frozen=True, eq=False)
class Boxes:
    """Labels or detections, a row each.

    `xyxy` is (n, 4): left, top, right and bottom, as fractions of the upright photo.
    `classes` indexes the class names. Labels have `scores` of 1.
    Extra `columns`, and those that a subclass declares, follow their rows through every method.
    """

    xyxy: Floats
    classes: Ints
    scores: Floats
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        lengths = set(map(len, (*self._declared().values(), *self.columns.values())))
        if self.xyxy.shape[1:] != (4,) or len(lengths) > 1:
            raise ValueError("Boxes need xyxy of shape (n, 4), and n values in every other column.")

    @staticmethod
    def of(xyxy: ArrayLike = (), classes: ArrayLike = (), scores: ArrayLike | None = None) -> Boxes:
        """Build boxes from lists or arrays. With no arguments, there are none."""
        corners = np.asarray(xyxy, np.float64).reshape(-1, 4)
        certainty = np.ones(len(corners)) if scores is None else np.asarray(scores, np.float64)
        return Boxes(corners, np.asarray(classes, np.int64), certainty)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Join one or more sets of boxes. Those that have rows must have the same columns."""
        parts = [part for part in parts if len(part)] or parts[:1]
        first = parts[0]
        if any(type(part) is not type(first) or part.columns.keys() != first.columns.keys() for part in parts):
            raise ValueError("Boxes can be merged only if they have the same columns.")
        declared = {name: np.concatenate([getattr(part, name) for part in parts]) for name in first._declared()}
        extra = {name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns}
        return type(first)(**declared, columns=extra)

    def with_columns(self, **columns: ArrayLike) -> Self:
        return replace(self, columns={**self.columns, **{name: np.asarray(one) for name, one in columns.items()}})

    def __len__(self) -> int:
        return len(self.xyxy)

    def __iter__(self) -> Iterator[Self]:
        return (self[row : row + 1] for row in range(len(self)))

    def __getitem__(self, rows: int | slice | Sequence[int] | Ints | Flags) -> Self:
        """Select rows as numpy does. A single number gives boxes of one row."""
        if isinstance(rows, slice):
            return self._mapped(lambda column: column[rows])
        chosen = np.atleast_1d(np.asarray(rows))
        if chosen.dtype == bool and len(chosen) != len(self):
            raise IndexError(f"{len(chosen)} flags cannot select from {len(self)} boxes.")
        if chosen.dtype == bool or not chosen.size:
            chosen = np.flatnonzero(chosen)
        return self._mapped(lambda column: column.take(chosen, axis=0))  # several times faster than indexing

    def _declared(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}  # all fields but `columns`

    def _mapped(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        extra = {name: change(column) for name, column in self.columns.items()}
        return type(self)(*map(change, self._declared().values()), columns=extra)

    def where(self, kept: Flags) -> Self:
        """Select as indexing does, but without a copy when every row is kept."""
        return self if kept.all() else self[kept]

    @property
    def sizes(self) -> Floats:
        """Widths and heights, (n, 2)."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def cxcywh(self) -> Floats:
        """Centres, widths and heights, as Darknet writes them."""
        return np.hstack([(self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2, self.sizes])

    def pixels(self, width: int, height: int) -> Floats:
        """Return left, top, right and bottom in the pixels of a photo of this size."""
        return self.xyxy * np.array([width, height, width, height])

    def windows(self, width: int, height: int) -> list[tuple[slice, slice]]:
        """Return the rows and columns that each box touches in a picture of this size."""
        corners = self.pixels(width, height).clip(0)
        corners = np.hstack([np.floor(corners[:, :2]), np.ceil(corners[:, 2:])]).astype(int)
        return [np.s_[top:bottom, left:right] for left, top, right, bottom in corners.tolist()]

    def best_first(self) -> Self:
        return self[np.argsort(-self.scores, kind="stable")]

    def clipped(self) -> Self:
        """Cut the boxes at the photo's edge, and drop those with nothing left."""
        inside = replace(self, xyxy=self.xyxy.clip(0, 1))
        return inside.where(inside.sizes.min(axis=1) > 0)


def corners_from_centres(cxcywh: Floats) -> Floats:
    x, y, width, height = cxcywh.T
    return np.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], axis=1)


def corners_from_top_left(xywh: Floats) -> Floats:
    left, top, width, height = xywh.T
    return np.stack([left, top, left + width, top + height], axis=1)


def area(xyxy: Floats) -> Floats:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(first: Floats, second: Floats) -> Floats:
    """Return the area shared by corners that broadcast against each other."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: Floats, second: Floats) -> Floats:
    shared = intersection(first, second)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-30)


def overlapping_pairs(xyxy: Floats) -> tuple[Ints, Ints]:
    """Return the rows of every two boxes that overlap, the lower row first. A sweep spares most comparisons."""
    order = np.argsort(xyxy[:, 0])
    left, top, right, bottom = xyxy[order].T
    counts = (np.searchsorted(left, right) - np.arange(len(order)) - 1).clip(0)  # of those that start within each
    pairs = []
    for block in np.array_split(np.arange(len(order)), 1 + counts.sum() // _PAIRS_AT_ONCE):
        first = block.repeat(counts[block])
        second = first + 1 + np.arange(len(first)) - np.searchsorted(first, first)
        overlap = (top[first] < bottom[second]) & (top[second] < bottom[first])
        pairs.append(order[[first[overlap], second[overlap]]])
    one, other = np.hstack(pairs)
    return np.minimum(one, other), np.maximum(one, other)


def size_iou(first: Floats, second: Floats) -> Floats:
    """Return the IoU of (width, height) pairs as if the boxes shared a centre."""
    shared = np.minimum(first[..., 0], second[..., 0]) * np.minimum(first[..., 1], second[..., 1])
    return shared / (first[..., 0] * first[..., 1] + second[..., 0] * second[..., 1] - shared)


def mutual_best(overlap: Floats, least: float) -> tuple[Ints, Ints]:
    """Return the rows and columns that are each other's best match, and overlap by more than `least`."""
    best = overlap.argmax(axis=1)
    rows = np.flatnonzero((overlap.argmax(axis=0)[best] == np.arange(len(best))) & (overlap.max(axis=1) > least))
    return rows, best[rows]
