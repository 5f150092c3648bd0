"""Overlapping windows over a picture, and joining what was found in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, area, iou, mutual_best
from bindweed_cli.core.groups import Groups
from bindweed_cli.core.masks import Leaves
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.families import FAMILIES
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Look

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

_SEAM_IOU = 0.4
_NEAR_SEAM = 0.03  # of the overlap


@dataclass(frozen=True)
class Tiling:
    """Overlapping windows over a picture, row by row."""

    size: Size
    overlap: int
    columns: list[tuple[int, int]]
    rows: list[tuple[int, int]]
    one_class: bool = True  # a plant that two windows name differently is still one plant

    @staticmethod
    def over(size: Size, scale: float, record: Record, overlap: int | None = None) -> "Tiling":
        """Plan windows for a picture that the network sees `scale` times as large. `overlap` is in network pixels."""
        shared = max(1, round(min(overlap or max(record.size) / 2, min(record.window) / 3) / scale))
        # Starts on the network's own grid show a plant to both windows alike.
        unit = record.stride / scale

        def spans(length: int, most: float) -> list[tuple[int, int]]:
            count = 1 if length <= most else ceil((length - shared) / max(most - shared - unit, unit, 1))
            steps = (np.arange(count) * (length - shared) / count / unit).round()
            starts = sorted(set((steps * unit).round().astype(int).tolist()))
            return list(zip(starts, [*(min(start + shared, length) for start in starts[1:]), length], strict=True))

        columns, rows = (spans(length, most / scale) for length, most in zip(size, record.window, strict=True))
        return Tiling(size, shared, columns, rows, FAMILIES[record.family].one_class_a_plant)

    @property
    def windows(self) -> list[Window]:
        return [(left, top, right, bottom) for (top, bottom), (left, right) in product(self.rows, self.columns)]

    def join(self, looks: Sequence[Look]) -> Look:
        leaves = [look.leaves for look in looks if look.leaves]
        return Look(self.merge([look.boxes for look in looks]), self._stitch(leaves) if leaves else None)

    def merge(self, found: Sequence[Boxes]) -> Boxes:
        """Join each window's boxes, in its own fractions, into the picture's: every plant once, and whole.

        Only boxes of different windows are ever joined, and only by the ground that both windows saw.
        """
        windows = np.array(self.windows, np.float64)
        owners = np.repeat(np.arange(len(found)), [len(boxes) for boxes in found])
        boxes, own = Boxes.merge(found), windows[owners]
        xyxy = boxes.xyxy.clip(0, 1) * np.tile(own[:, 2:] - own[:, :2], 2) + np.tile(own[:, :2], 2)
        is_cut = ((np.abs(xyxy - own) < _NEAR_SEAM * self.overlap) & (own != (0, 0, *self.size))).any(axis=1)
        starts, groups = np.searchsorted(owners, np.arange(len(found) + 1)), Groups(len(boxes))
        seen_better = np.zeros(len(boxes), bool)
        for pair in self._neighbours():
            common = np.append(windows[pair, :2].max(axis=0), windows[pair, 2:].min(axis=0))
            members = [np.arange(starts[one], starts[one + 1]) for one in pair]
            first, second = (rows[area(_inside(xyxy[rows], common)) > 0] for rows in members)
            for rows, other in ((first, pair[1]), (second, pair[0])):
                seen_better[rows] |= is_cut[rows] & self._well_inside(xyxy[rows], windows[other])
            if len(first) and len(second):
                overlap = iou(_inside(xyxy[first], common)[:, None], _inside(xyxy[second], common))
                if not self.one_class:
                    overlap *= boxes.classes[first, None] == boxes.classes[second]
                ours, theirs = mutual_best(overlap, _SEAM_IOU)
                for one, other in zip(first[ours].tolist(), second[theirs].tolist(), strict=True):
                    groups.join(one, other)
        return _one_box_each(replace(boxes, xyxy=xyxy / (self.size * 2)), groups, is_cut, seen_better).best_first()

    def _stitch(self, parts: Sequence[Leaves]) -> Leaves:
        """Join each window's leaves into the picture's. The seam runs along the middle of each overlap."""
        cells = np.tile(np.divide(parts[0].extent, self.windows[0][2:]), 2)  # per pixel of the picture
        places = (np.array(self.windows) * cells).round().astype(int)
        width, height = places[-1, 2:].clip(1).tolist()
        logits, kinds = np.zeros((height, width), np.uint8), np.zeros((height, width), parts[0].kinds.dtype)
        seam = int(self.overlap * cells[0] / 2)
        for part, (left, top, right, bottom) in zip(parts, places.tolist(), strict=True):
            x, y = seam * bool(left), seam * bool(top)
            fitted = part.resized((max(1, right - left), max(1, bottom - top)))
            logits[top + y : bottom, left + x : right] = fitted.logits[y:, x:]
            kinds[top + y : bottom, left + x : right] = fitted.kinds[y:, x:]
        return Leaves(logits, kinds, (width, height))

    def _neighbours(self) -> list[list[int]]:
        rows, columns = len(self.rows), len(self.columns)
        return [
            [row * columns + column, (row + down) * columns + column + across]
            for row, column, (down, across) in product(range(rows), range(columns), ((0, 1), (1, -1), (1, 0), (1, 1)))
            if row + down < rows and 0 <= column + across < columns
        ]

    def _well_inside(self, xyxy: Floats, window: Floats) -> Flags:
        room = (xyxy - window) * (1, 1, -1, -1) - _NEAR_SEAM * self.overlap * (window != (0, 0, *self.size))
        return room.min(axis=1, initial=0) >= 0


def _inside(xyxy: Floats, window: Floats) -> Floats:
    return xyxy.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))


def _one_box_each(boxes: Boxes, groups: Groups, is_cut: Flags, seen_better: Flags) -> Boxes:
    """Take each group's best whole box or, where every window cut the plant, the box around the pieces."""
    group = groups.numbers()
    order = np.lexsort((-boxes.scores, is_cut, group))
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    best, ordered = order[starts], boxes.xyxy[order]
    around = np.hstack([np.minimum.reduceat(ordered[:, :2], starts), np.maximum.reduceat(ordered[:, 2:], starts)])
    merged = replace(boxes[best], xyxy=np.where(is_cut[best, None], around, boxes.xyxy[best]))
    # A lone fragment goes if another window saw all of its ground, and more, without finding it.
    return merged[~(seen_better[best] & (np.bincount(group) == 1))]
