"""Large photos, a window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, area, iou, mutual_best
from bindweed_cli.core.groups import Groups
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

_WINDOW = 2048  # network pixels. The network takes any size, and a large window has few seams.
_SAME_PLANT = 0.4
_NEAR_SEAM = 0.03  # of the overlap


@dataclass(frozen=True)
class Tiling:
    """Overlapping windows over a picture, row by row."""

    size: Size
    overlap: int
    columns: list[tuple[int, int]]
    rows: list[tuple[int, int]]

    @staticmethod
    def over(size: Size, scale: float, record: Record) -> "Tiling":
        """Plan windows for a picture that the network sees `scale` times as large."""
        side = max(record.size)
        overlap, most = max(1, round(side / 2 / scale)), max(4, round(max(_WINDOW, 2 * side) / scale))

        def spans(length: int) -> list[tuple[int, int]]:
            count = max(1, ceil((length - overlap) / (most - overlap)))
            # Starts on the network's own grid show a plant to both windows alike.
            unit = record.stride / scale
            starts = (
                ((np.arange(count) * (length - overlap) / count / unit).round() * unit).round().astype(int).tolist()
            )
            return list(zip(starts, [*(start + overlap for start in starts[1:]), length], strict=True))

        return Tiling(size, overlap, spans(size[0]), spans(size[1]))

    @property
    def windows(self) -> list[Window]:
        return [(left, top, right, bottom) for (top, bottom), (left, right) in product(self.rows, self.columns)]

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
                overlap *= boxes.classes[first, None] == boxes.classes[second]
                ours, theirs = mutual_best(overlap, _SAME_PLANT)
                for one, other in zip(first[ours].tolist(), second[theirs].tolist(), strict=True):
                    groups.join(one, other)
        merged = _one_box_each(replace(boxes, xyxy=xyxy / (self.size * 2)), groups, is_cut, seen_better)
        return merged[np.argsort(-merged.scores, kind="stable")]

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


class TiledDetector:
    """Detects as if each `tile` pixels of a photo filled the network's input."""

    batch_size = 1

    def __init__(self, detector: Detector, tile: float) -> None:
        self.detector, self.record, self.names = detector, detector.record, detector.names
        self._scale = max(self.record.size) / tile

    def batch(self, images: Sequence[Image], threshold: float | None = None) -> list[Boxes]:
        return [self(image, threshold) for image in images]

    def needed_size(self, photo: Size) -> Size:
        return photo

    def __call__(self, image: Image, threshold: float | None = None) -> Boxes:
        tiling = Tiling.over(size_of(image), self._scale, self.record)
        parts = (image[top:bottom, left:right] for left, top, right, bottom in tiling.windows)
        return tiling.merge(
            [self.detector.at_size(np.array(size_of(part)) * self._scale)(part, threshold) for part in parts]
        )


AnyDetector = Detector | TiledDetector


def tiled(detector: Detector, tile: int | None) -> AnyDetector:
    return TiledDetector(detector, tile) if tile else detector
