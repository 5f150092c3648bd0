"""Plants that several overlapping images show.

GPS puts neighbouring photos metres apart from where they belong, which is more than the gap between plants.
So each pair is first laid together by the texture of its ground.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.field.drone_photos import DronePhoto
from bindweed_cli.field.findings import Findings, Plants
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import Geometry, Local
from bindweed_cli.imaging.images import Image, read_small, size_of

_NEIGHBOURS = 8  # of the earlier images, the nearest
_SAME_PLANT_M = 0.2
_SIDE, _LANDMARKS, _LEAST_MATCHES = 1000, 1000, 12
_VOTERS, _STEPS = 50, 50
_MOST_DISTORTION = 0.3  # what a wrong height and heading may amount to


class _Landmarks(NamedTuple):
    points: Floats  # metres
    looks: Image
    pixel_m: float


def without_repeats(found: Sequence[Findings], place: Local) -> Plants:
    """List each plant once: as an image that holds all of it shows it, and with its best score."""
    plants = np.concatenate([one.plants for one in found])
    starts = np.cumsum([0, *(len(one.plants) for one in found)])
    identities = np.arange(len(plants))
    footprints = np.array([one.image.footprint(place) for one in found])
    neighbours, centres = shapely.STRtree(footprints), shapely.centroid(footprints)

    @cache
    def landmarks(index: int) -> _Landmarks | None:
        return _landmarks(found[index].image, place)

    for later, ours in enumerate(found):
        earlier = [one for one in neighbours.query(footprints[later], "intersects") if one < later]
        earlier.sort(key=lambda one: (centres[one].distance(centres[later]), one))
        own = identities[starts[later] : starts[later + 1]]
        for other in earlier[:_NEIGHBOURS]:
            theirs, is_new = found[other], own >= starts[later]
            if not (is_new.any() and len(theirs.plants)):
                continue
            move = _by_landmarks(landmarks(later), landmarks(other))
            if move is None:
                move = _by_plants(ours, theirs, footprints[later].intersection(footprints[other]))
            first, second = _same_plants(ours.plants, theirs.plants, move)
            known = identities[starts[other] + second]
            is_free = is_new[first] & ~np.isin(known, own)
            own[first[is_free]] = known[is_free]
    order = np.lexsort((-plants["score"], _is_cut(plants, found), identities))
    return plants[np.sort(order[np.unique(identities[order], return_index=True)[1]])]


def _is_cut(plants: Plants, found: Sequence[Findings]) -> Floats:
    sizes = np.array([one.image.size for one in found])[plants["image"]]
    return (plants["box"][:, :2] < 2).any(axis=1) | (plants["box"][:, 2:] > sizes - 2).any(axis=1)


def _landmarks(image: GeoImage, place: Local) -> _Landmarks | None:
    if not isinstance(image, DronePhoto):  # a mosaic's photos were laid together when it was made
        return None
    grey = cv2.cvtColor(read_small(image.path, _SIDE), cv2.COLOR_BGR2GRAY)
    corners, looks = cv2.ORB.create(_LANDMARKS, nlevels=2, edgeThreshold=16, fastThreshold=8).detectAndCompute(
        grey, None
    )
    if len(corners) < _LEAST_MATCHES:
        return None
    scale = np.divide(image.size, size_of(grey))
    points = image.locate((np.array([corner.pt for corner in corners]) + 0.5) * scale, place.crs)
    return _Landmarks(points, looks, (scale * image.mm_per_pixel).max() / 1000)


def _by_landmarks(ours: _Landmarks | None, theirs: _Landmarks | None) -> Floats | None:
    """Return the 2 by 3 matrix that lays our ground on theirs, if their textures agree on one."""
    if ours is None or theirs is None:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(ours.looks, theirs.looks, k=2)
    clear = [(best.queryIdx, best.trainIdx) for best, second in pairs if best.distance < 0.8 * second.distance]
    if len(clear) < _LEAST_MATCHES:
        return None
    first, second = np.transpose(clear)
    move, agree = cv2.estimateAffine2D(
        ours.points[first], theirs.points[second], ransacReprojThreshold=6 * theirs.pixel_m
    )
    if move is None or agree.sum() < _LEAST_MATCHES or np.abs(move[:, :2] - np.eye(2)).max() > _MOST_DISTORTION:
        return None
    return np.asarray(move, np.float64)


def _by_plants(ours: Findings, theirs: Findings, common: Geometry) -> Floats:
    """Without texture to go by, take the shift that lays most plants of the common ground on one another."""
    first, second = (one.plants["point"][shapely.intersects_xy(common, one.plants["point"])] for one in (ours, theirs))
    voters, reach = first[:: len(first) // _VOTERS + 1], ours.image.position_error_m
    rows, others = shapely.STRtree(shapely.points(second)).query(shapely.points(voters), "dwithin", reach)
    shifts = second[others] - voters[rows]
    cells = (shifts / reach * _STEPS).round().astype(int) + _STEPS
    votes = np.zeros((2 * _STEPS + 1,) * 2, np.float32)
    np.add.at(votes, tuple(cells.T), 1)
    support = cv2.boxFilter(votes, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)[tuple(cells.T)]
    if not len(shifts) or 2 * support.max() < min(len(voters), len(second)):
        return np.eye(2, 3)
    best = shifts[support == support.max()]
    return np.column_stack([np.eye(2), best[np.linalg.norm(best, axis=1).argmin()]])


def _same_plants(ours: Plants, theirs: Plants, move: Floats) -> tuple[Ints, Ints]:
    moved = ours["point"] @ move[:, :2].T + move[:, 2]
    rows, others = _mutually_nearest(moved, theirs["point"], max(_SAME_PLANT_M, ours["radius"].max()))
    gaps = np.linalg.norm(moved[rows] - theirs["point"][others], axis=1)
    smaller, larger = np.sort([ours["radius"][rows], theirs["radius"][others]], axis=0)
    # A weed beside a crop plant must not pass for it.
    is_same = np.where(
        ours["class"][rows] == theirs["class"][others],
        gaps < np.maximum(_SAME_PLANT_M, larger),
        (gaps < smaller) & (larger < 2 * smaller),
    )
    return rows[is_same], others[is_same]


def _mutually_nearest(first: Floats, second: Floats, farthest: float) -> tuple[Ints, Ints]:
    def nearest(points: Floats, among: Floats) -> Ints:
        tree = shapely.STRtree(shapely.points(among))
        rows, found = tree.query_nearest(shapely.points(points), farthest, all_matches=False)
        table = np.full(len(points), -1)
        table[rows] = found
        return table

    forth, back = nearest(first, second), nearest(second, first)
    rows = np.flatnonzero(forth >= 0)
    rows = rows[back[forth[rows]] == rows]
    return rows, forth[rows]
