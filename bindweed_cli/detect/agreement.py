"""Making the boxes of several zooms agree with their leaves.

Four rules change scores, each smoothly, so that a slightly different photo gets slightly different ones:
a box holds leaves; a field is not a plant; nor is a leaf; and a clear patch of leaves that no box holds is one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints, area, intersection, overlapping_pairs
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.core.masks import LEAF_PROBABILITY, Leaves
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.model.suppression import fused

_FAINT = 0.1  # a box that scores less changes no other, which saves time
_SURE = 0.5  # a box that scores this explains all its leaves
_GAP = 2  # cells of soil between joined leaves: the class map often loses a stalk
_SUREST_SOIL = 80  # 5% leaf, as in `Leaves.logits`; a far zoom cannot rule out a plant that is too small for it
_CERTAINTY = (2 * LEAF_PROBABILITY - 1) ** 4 / 2  # of each logit; moss is often a little more leaf than soil
_SMALL_PATCH = 128  # cells; a patch of this area gets half the score of a large one
_FRINGE = 0.03  # of a clump; about so much sticks out of its plant's box
_BETWEEN = 0.3  # of the other leaves in a patch's box; about so much of a canopy lies between its plants' boxes
_LEAF_AREA = 1 / 8  # of its plant's box


class Agreement:
    """`maps` are each zoom's leaves, closest first. `weights` tells how well each of them sees each box."""

    def __init__(self, maps: Sequence[Leaves], weights: Callable[[Floats], Floats], threshold: float) -> None:
        self._weights, self._threshold = weights, threshold
        size = max(2, round(maps[0].extent[0])), max(2, round(maps[0].extent[1]))
        maps = [one.resized(size) for one in maps]
        logits: Image = maps[-1].logits
        for closer in maps[-2::-1]:  # the closest zoom gets half the weight, the next a quarter, and so on
            logits = cv2.addWeighted(np.maximum(logits, _SUREST_SOIL), 0.5, closer.logits, 0.5, 0)
        self._merged, self._kinds = Leaves(logits, maps[0].kinds, size), [one.kinds for one in maps]
        # The rules work on cells of 2 x 2, each with its highest logit, which keeps thin leaves.
        pooled: Image = cv2.dilate(logits, np.ones((2, 2)), anchor=(0, 0))[::2, ::2].copy()
        self._size = size_of(pooled)
        self._cells = Leaves(pooled, maps[0].kinds[::2, ::2], self._size)
        self._clumps = find_clumps(self._cells.is_leaf, _GAP)

    def plants(self, boxes: Boxes, threshold: float) -> Boxes:
        """Return the boxes and patches with their new scores. Some below `threshold` may be left out."""
        floor = min(threshold, self._threshold, _FAINT)
        boxes = self._without_fields(self._holding_leaves(boxes.where(boxes.scores > floor)))
        boxes = self._without_parts(boxes.where(boxes.scores > floor))
        # Patches come last, so that no rule leaves clear leaves unboxed. A doubtful box and its patch add up.
        boxes = Boxes.merge([boxes, self._patches(boxes, floor)])
        return Boxes.merge([fused(boxes.where(boxes.scores > _FAINT)), boxes.where(boxes.scores <= _FAINT)])

    def leaves(self, plants: Boxes) -> Leaves:
        """Return the merged leaves. A plant's are named by the zoom that sees it best, and the rest by the closest."""
        plants = plants.where(plants.scores > self._threshold)
        plants, kinds = plants[np.argsort(-area(plants.xyxy))], self._merged.kinds.copy()
        for window, rung in zip(plants.windows(*size_of(kinds)), self._rungs(plants), strict=True):
            kinds[window] = self._kinds[rung][window]
        return self._merged._replace(kinds=kinds)

    def _holding_leaves(self, boxes: Boxes) -> Boxes:
        """Multiply each score by the highest probability of leaf in its box."""
        peaks = [self._cells.logits[window].max(initial=0) for window in boxes.windows(*self._size)]
        return replace(boxes, scores=boxes.scores * LEAF_PROBABILITY[peaks])

    def _patches(self, boxes: Boxes, floor: float) -> Boxes:
        """Box the leaves that no plant holds. A patch scores 0.5 if it is large and certain, and stands apart."""
        is_free = self._clumps.numbers > 0
        for window in boxes.where(boxes.scores > self._threshold).windows(*self._size):
            is_free[window] = False
        numbers, xyxy, areas = find_clumps(is_free, _GAP)
        rows, clumps = numbers[is_free] - 1, np.zeros(len(areas), int)
        clumps[rows] = self._clumps.numbers[is_free]
        certainty = np.bincount(rows, _CERTAINTY[self._cells.logits[is_free]], len(areas))
        doubt = _SMALL_PATCH + _FRINGE * (self._clumps.areas[clumps - 1] - areas)
        kept = np.flatnonzero(certainty > floor * (areas + doubt))
        patches = Boxes.of(xyxy[kept], np.zeros(len(kept)), np.zeros(len(kept)))
        for row, (window, rung) in enumerate(zip(patches.windows(*self._size), self._rungs(patches), strict=True)):
            patch = kept[row]
            others = np.count_nonzero(self._clumps.numbers[window] == clumps[patch]) - areas[patch]
            patches.scores[row] = certainty[patch] / (areas[patch] + doubt[patch] + _BETWEEN * others)
            patches.classes[row] = self._class_of(window, numbers[window] == patch + 1, rung)
        return patches

    def _without_fields(self, boxes: Boxes) -> Boxes:
        """A box loses the share of its leaves that plants inside it explain.

        Those are on other clumps or, in a closed canopy, are too small to be its leaves.
        """
        (outer, inner, depth), (clump, cells) = _nested(boxes), self._main_clumps(boxes)
        leaf_sized = np.minimum(area(boxes.xyxy[inner]) / area(boxes.xyxy[outer]) / _LEAF_AREA, 1)
        as_plant = 1 - leaf_sized * (clump[outer] == clump[inner])
        held = cells * np.minimum(boxes.scores / _SURE, 1) * (boxes.scores > _FAINT)
        explained = np.bincount(outer, as_plant * depth * held[inner], len(boxes))
        return replace(boxes, scores=boxes.scores * (1 - np.minimum(explained / np.maximum(cells, 1), 1)))

    def _without_parts(self, boxes: Boxes) -> Boxes:
        """A box yields to a larger one on the same clump, unless that one's zoom sees another class in it."""
        (outer, inner, depth), (clump, _) = _nested(boxes), self._main_clumps(boxes)
        windows, rungs, claims = boxes.windows(*self._size), self._rungs(boxes), np.zeros(len(boxes))
        pairs = (clump[outer] == clump[inner]) & (boxes.scores[outer] > _FAINT)
        for whole, part, share in zip(outer[pairs], inner[pairs], depth[pairs], strict=True):
            seen_as = self._class_of(windows[part], self._clumps.numbers[windows[part]] == clump[part], rungs[whole])
            if boxes.classes[whole] in (boxes.classes[part], seen_as):
                claims[part] = max(claims[part], share * boxes.scores[whole])
        return replace(boxes, scores=boxes.scores * (1 - claims))

    def _main_clumps(self, boxes: Boxes) -> tuple[Ints, Ints]:
        """Return the number of the clump that has most of each box's leaves, and each box's count of leaf cells."""
        parts = (self._clumps.numbers[window] for window in boxes.windows(*self._size))
        counts = (np.bincount(part[part > 0], minlength=1) for part in parts)
        clumps, cells = np.array([(one.argmax(), one.sum()) for one in counts], int).reshape(-1, 2).T
        return clumps, cells

    def _class_of(self, window: tuple[slice, slice], cells: Flags, rung: int) -> int:
        """Return the class that one zoom gives to most of some cells in a window."""
        return int(np.bincount(self._kinds[rung][::2, ::2][window][cells] - 1, minlength=1).argmax())

    def _rungs(self, boxes: Boxes) -> Ints:
        return self._weights(boxes.xyxy).argmax(axis=1)


def _nested(boxes: Boxes) -> tuple[Ints, Ints, Floats]:
    """Pair each box with the smaller ones that lie mostly in it. Depth goes from 0, for half inside, to 1."""
    order = np.argsort(-area(boxes.xyxy), kind="stable")
    outer, inner = (order[rows] for rows in overlapping_pairs(boxes.xyxy[order]))
    depth = 2 * intersection(boxes.xyxy[outer], boxes.xyxy[inner]) / area(boxes.xyxy[inner]) - 1
    return outer[depth > 0], inner[depth > 0], depth[depth > 0]
