"""Which pixels are leaves, of which class, and of which plant."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Boxes, Flags, Floats, area

_ZERO_LOGIT, _LEVELS_PER_LOGIT = 127.5, 16
LEAF_PROBABILITY = (1 / (1 + np.exp((_ZERO_LOGIT - np.arange(256)) / _LEVELS_PER_LOGIT))).astype(np.float32)
"""Index it with `Leaves.logits`."""


class Leaves(NamedTuple):
    """A class map as coarse as the network gives it, in a form that enlarges with smooth edges."""

    logits: NDArray[np.uint8]  # of leaf against soil, as 127.5 + 16 x logit
    kinds: NDArray[Any]  # a cell's class plus 1, if it is leaf
    extent: tuple[float, float]  # the cells that the photo covers, across and down, from the top left

    @staticmethod
    def of(logits: Floats, extent: tuple[float, float]) -> "Leaves":
        """Take (1 + classes, rows, columns) logits, of which the first is soil's."""
        best, kinds = logits[1], np.ones(logits.shape[1:], np.min_scalar_type(len(logits)))
        for kind in range(2, len(logits)):
            np.maximum(kinds, (logits[kind] > best) * kinds.dtype.type(kind), out=kinds)
            best = np.maximum(best, logits[kind])
        levels = cv2.addWeighted(best, _LEVELS_PER_LOGIT, logits[0], -_LEVELS_PER_LOGIT, _ZERO_LOGIT, dtype=cv2.CV_8U)
        return Leaves(np.asarray(levels, np.uint8), kinds, extent)

    @property
    def is_leaf(self) -> Flags:
        return self.logits > int(_ZERO_LOGIT)

    def resized(self, size: tuple[int, int]) -> "Leaves":
        width, height = size
        if size == self.extent:
            return Leaves(self.logits[:height, :width], self.kinds[:height, :width], size)
        across, down = width / self.extent[0], height / self.extent[1]
        logits = cv2.resize(self.logits, None, fx=across, fy=down)
        rows, columns = (
            ((np.arange(count) + 0.5) / step).astype(int) for count, step in ((height, down), (width, across))
        )
        kinds = self.kinds.take(columns, axis=1).take(rows, axis=0)  # several times faster than OpenCV's nearest
        return Leaves(np.asarray(logits[:height, :width], np.uint8), kinds, size)

    def class_map(self, size: tuple[int, int]) -> NDArray[Any]:
        leaves = self.resized(size)
        return leaves.kinds * leaves.is_leaf


@dataclass(frozen=True, eq=False)
class Masks:
    """A photo's plants with their leaves. Maps have the photo's (height, width), and are made on first use."""

    boxes: Boxes
    leaves: Leaves
    size: tuple[int, int]  # width and height
    class_count: int

    def resized(self, size: tuple[int, int]) -> "Masks":
        return self if size == self.size else replace(self, size=size)

    @cached_property
    def class_map(self) -> NDArray[Any]:
        """0 for soil, and otherwise the class plus 1."""
        return self.leaves.class_map(self.size)

    @property
    def cover(self) -> Floats:
        """Each class's share of the photo, whether or not a box holds it."""
        counts = [np.count_nonzero(self.class_map == kind) for kind in range(1, self.class_count + 1)]
        return np.array(counts) / self.class_map.size

    @cached_property
    def plant_map(self) -> NDArray[np.int32]:
        """0, or the row plus 1 of the box that a pixel belongs to.

        A box takes the leaves of its class, and of overlapping boxes the smallest wins.
        One that holds none takes the leaves that are left in it, whatever their class.
        """
        owners, unmatched = np.zeros(self.class_map.shape, np.int32), []
        for row in np.argsort(-area(self.boxes.xyxy), kind="stable").tolist():
            own = self.class_map[self._windows[row]] == self.boxes.classes[row] + 1
            np.copyto(owners[self._windows[row]], row + 1, where=own)
            if not own.any():
                unmatched.append(row)
        for row in reversed(unmatched):
            window = self._windows[row]
            np.copyto(owners[window], row + 1, where=(self.class_map[window] > 0) & (owners[window] == 0))
        return owners

    def of_plant(self, row: int) -> Flags:
        return self.plant_map == range(len(self.boxes))[row] + 1

    @property
    def leaf_areas(self) -> Floats:
        """Each plant's share of the photo."""
        counts = [np.count_nonzero(self.plant_map[window] == row) for row, window in enumerate(self._windows, 1)]
        return np.array(counts) / self.plant_map.size

    @cached_property
    def _windows(self) -> list[tuple[slice, slice]]:
        return self.boxes.windows(*self.size)
