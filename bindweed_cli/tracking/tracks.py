"""Following plants from frame to frame. They stand still, so the ground's motion says where each will be."""

from dataclasses import dataclass, replace

import numpy as np

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints, area, intersection, iou, mutual_best
from bindweed_cli.model.suppression import best_class_only

_MATCH_IOU = 0.2
_PART_OVERLAP = 0.8  # of a box that is only a part of another
_EDGE = 0.02
_MIN_HITS, _MIN_HIT_RATE = 2, 0.45  # just under half, since frames that cut a plant seldom find it
_MAX_MISSES = 30  # frames in view, for a track that would not count anyway
MAX_DISTANCE = 20  # pictures beyond the edge, so that a plant is known again after backing up


@dataclass(frozen=True, eq=False)
class Tracks(Boxes):
    """Plants in the newest frame's fractions; a box may reach beyond the frame."""

    ids: Ints
    votes: Floats  # (n, classes): the summed scores
    hits: Ints  # frames in which it was detected
    chances: Ints  # frames in which most of it was in view

    @property
    def are_plants(self) -> Flags:
        """Tell plants from flickers: a plant is found in about half of its frames, or more."""
        return (self.hits >= _MIN_HITS) & (self.hits > _MIN_HIT_RATE * self.chances)


class Tracker:
    def __init__(self, classes: int) -> None:
        self._classes, self._next_id, self._frames = classes, 1, 0
        self._gone = np.zeros(classes, np.int64)
        self.tracks = self._started(Boxes.of(), np.zeros(2))

    @property
    def counts(self) -> Ints:
        """The plants seen so far, each once, by class."""
        return self._gone + self._count(self.tracks)

    def update(self, found: Boxes, shift: Floats, shift_beyond: Floats | None = None) -> Tracks:
        """Take a frame's detections, and the ground's movement since the last. Return the tracks found in it.

        Tracks out of view move by `shift_beyond`, where a better sensor than the picture gives one.
        """
        xyxy = self.tracks.xyxy + np.tile(shift, 2)
        is_in_view = area(xyxy.clip(0, 1)) > 0
        if shift_beyond is not None:
            xyxy[~is_in_view] += np.tile(shift_beyond - shift, 2)
        tracks = replace(self.tracks, xyxy=xyxy)
        is_flicker = ~tracks.are_plants & (tracks.chances - tracks.hits > _MAX_MISSES)
        is_over = is_flicker | (np.abs(xyxy - 0.5).max(axis=1) > MAX_DISTANCE)
        if is_over.any():
            self._gone += self._count(tracks[is_over])
        near, found = tracks[is_in_view & ~is_over], best_class_only(found.clipped())
        rows, matched = _pair(near.xyxy.clip(0, 1), found.xyxy)
        _update_matched(near, rows, found[matched])
        fresh = found[np.delete(np.arange(len(found)), matched)]
        started = self._started(fresh.where(~_are_parts(fresh, near)), shift)
        self.tracks = Tracks.merge([tracks[~is_in_view & ~is_over], near, started])
        self._frames += 1
        return Tracks.merge([near[np.sort(rows)], started])

    def _count(self, tracks: Tracks) -> Ints:
        return np.bincount(tracks.classes[tracks.are_plants], minlength=self._classes)

    def _started(self, boxes: Boxes, shift: Floats) -> Tracks:
        ids, once = np.arange(len(boxes)) + self._next_id, np.ones(len(boxes), np.int64)
        self._next_id += len(boxes)
        votes = (boxes.classes[:, None] == np.arange(self._classes)) * boxes.scores[:, None]
        # A plant first found in mid-picture was missed in the frames since it came in.
        centres = boxes.cxcywh[:, :2]
        from_entry = np.where(shift > 0, centres, 1 - centres)
        since_entry = (from_entry / np.abs(shift).clip(1e-9)).min(axis=1, initial=np.inf)
        missed = np.minimum(since_entry, min(self._frames, _MAX_MISSES // 2)).astype(np.int64)
        return Tracks(boxes.xyxy, boxes.classes, boxes.scores, ids, votes, once, once + missed)


def _update_matched(tracks: Tracks, rows: Ints, found: Boxes) -> None:
    """Update the tracks in view, of which `rows` were found."""
    had_chance = area(tracks.xyxy.clip(0, 1)) > 0.5 * area(tracks.xyxy)
    had_chance[rows] = True
    tracks.chances[had_chance] += 1
    tracks.hits[rows] += 1
    # Where a detection meets the frame's edge, the plant goes on: keep what was known of that side.
    # The last leaf of a plant that is leaving says nothing of its other sides either.
    new, old = found.xyxy, tracks.xyxy[rows]
    widest = np.hstack([np.minimum(new, old)[:, :2], np.maximum(new, old)[:, 2:]])
    is_leaving = np.abs(old - 0.5).max(axis=1, keepdims=True, initial=0) > 0.5 + _EDGE
    tracks.xyxy[rows] = np.where(_at_edge(new) | is_leaving, widest, new)
    tracks.votes[rows, found.classes] += found.scores
    tracks.classes[rows], tracks.scores[rows] = tracks.votes[rows].argmax(axis=1), found.scores


def _are_parts(fresh: Boxes, tracks: Tracks) -> Flags:
    """A leaf that shows at the edge as its plant leaves is not a new plant."""
    is_within = intersection(fresh.xyxy[:, None], tracks.xyxy) > _PART_OVERLAP * area(fresh.xyxy)[:, None]
    is_alike = fresh.classes[:, None] == tracks.classes
    return np.any(is_within & is_alike, axis=1) & np.any(_at_edge(fresh.xyxy), axis=1)


def _at_edge(xyxy: Floats) -> Flags:
    return np.abs(xyxy - (0, 0, 1, 1)) < _EDGE


def _pair(expected: Floats, found: Floats) -> tuple[Ints, Ints]:
    """Pair boxes one to one, best overlap first."""
    overlap = iou(expected[:, None], found)
    rows: list[Ints] = [np.zeros(0, np.int64)]
    columns = rows.copy()
    while overlap.max(initial=0) > _MATCH_IOU:
        row, column = mutual_best(overlap, _MATCH_IOU)
        overlap[row], overlap[:, column] = 0, 0
        rows.append(row)
        columns.append(column)
    return np.concatenate(rows), np.concatenate(columns)
