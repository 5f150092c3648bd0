"""Following plants from frame to frame. They stand still, so the ground's motion says where each will be."""

from dataclasses import dataclass, replace

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints, area, intersection, iou, mutual_best
from bindweed_cli.detect.motion import GroundMotion
from bindweed_cli.imaging.images import Image
from bindweed_cli.model.suppression import best_class_only

_SAME_PLANT = 0.2
_PART_OF_A_PLANT = 0.8
_EDGE = 0.02
_LEAST_SIGHTINGS, _LEAST_SHARE = 2, 0.5
_MOST_UNSEEN = 30  # frames in view, for a track that would not count anyway


@dataclass(frozen=True, eq=False)
class Tracks(Boxes):
    """Plants in the newest frame's fractions; a box may reach beyond the frame."""

    ids: Ints
    votes: Floats  # (n, classes): the summed scores
    sightings: Ints
    chances: Ints  # frames in which most of it was in view

    @property
    def are_plants(self) -> Flags:
        """Tell plants from flickers: a plant is found in most of its frames."""
        return (self.sightings >= _LEAST_SIGHTINGS) & (self.sightings > _LEAST_SHARE * self.chances)


class Tracker:
    def __init__(self, classes: int) -> None:
        self._classes, self._motion, self._next_id = classes, GroundMotion(), 1
        self._gone = np.zeros(classes, np.int64)
        self.shift: Floats = np.zeros(2)
        self._frames = 0
        self.tracks = self._started(Boxes.of())

    @property
    def counts(self) -> Ints:
        """The plants seen so far, each once, by class."""
        return self._gone + self._count(self.tracks)

    def update(self, image: Image, found: Boxes) -> Tracks:
        """Take the next frame and its detections. Return the tracks found in it."""
        self.shift = self._motion.shift(image)
        tracks = replace(self.tracks, xyxy=self.tracks.xyxy + np.tile(self.shift, 2))
        is_over = (area(tracks.xyxy.clip(0, 1)) <= 0) | (
            ~tracks.are_plants & (tracks.chances - tracks.sightings > _MOST_UNSEEN)
        )
        self._gone += self._count(tracks[is_over])
        tracks, found = tracks[~is_over], best_class_only(found.clipped())
        in_view = tracks.xyxy.clip(0, 1)
        rows, matched = _pair(in_view, found.xyxy)
        seen = np.isin(np.arange(len(tracks)), rows)
        # Where a detection meets the frame's edge, the plant goes on: keep what was known of that side.
        new, old = found.xyxy[matched], tracks.xyxy[rows]
        widest = np.hstack([np.minimum(new, old)[:, :2], np.maximum(new, old)[:, 2:]])
        tracks.xyxy[rows] = np.where(np.abs(new - (0, 0, 1, 1)) < _EDGE, widest, new)
        tracks.votes[rows, found.classes[matched]] += found.scores[matched]
        tracks.classes[rows], tracks.scores[rows] = tracks.votes[rows].argmax(axis=1), found.scores[matched]
        tracks.sightings[rows] += 1
        tracks.chances[seen | (area(in_view) > 0.5 * area(tracks.xyxy))] += 1

        fresh = found[~np.isin(np.arange(len(found)), matched)]
        # A leaf that shows at the edge as its plant leaves is not a new plant.
        within = (intersection(fresh.xyxy[:, None], tracks.xyxy) > _PART_OF_A_PLANT * area(fresh.xyxy)[:, None]) & (
            fresh.classes[:, None] == tracks.classes
        )
        at_edge = np.abs(fresh.xyxy - (0, 0, 1, 1)).min(axis=1, initial=1) < _EDGE
        started = self._started(fresh[~((within.sum(axis=1) > 0) & at_edge)])
        self.tracks, self._frames = Tracks.merge([tracks, started]), self._frames + 1
        return Tracks.merge([tracks[seen], started])

    def _count(self, tracks: Tracks) -> Ints:
        return np.bincount(tracks.classes[tracks.are_plants], minlength=self._classes)

    def _started(self, boxes: Boxes) -> Tracks:
        ids, once = np.arange(len(boxes)) + self._next_id, np.ones(len(boxes), np.int64)
        self._next_id += len(boxes)
        votes = (boxes.classes[:, None] == np.arange(self._classes)) * boxes.scores[:, None]
        # A plant first found in mid-picture was missed in the frames since it came in.
        centres = boxes.cxcywh[:, :2]
        since_entry = (np.where(self.shift > 0, centres, 1 - centres) / np.abs(self.shift).clip(1e-9)).min(
            axis=1, initial=np.inf
        )
        missed = np.minimum(since_entry, min(self._frames, _MOST_UNSEEN // 2)).astype(np.int64)
        return Tracks(boxes.xyxy, boxes.classes, boxes.scores, ids, votes, once, once + missed)


def _pair(expected: Floats, found: Floats) -> tuple[Ints, Ints]:
    """Pair boxes one to one, best overlap first."""
    overlap = iou(expected[:, None], found)
    rows: list[Ints] = [np.zeros(0, np.int64)]
    columns = rows.copy()
    while overlap.max(initial=0) > _SAME_PLANT:
        row, column = mutual_best(overlap, _SAME_PLANT)
        overlap[row], overlap[:, column] = 0, 0
        rows.append(row)
        columns.append(column)
    return np.concatenate(rows), np.concatenate(columns)
