"""Plants that several overlapping images show.

GPS puts neighbouring photos metres apart from where they belong, which is more than the gap between plants.
So each pair is first laid together by the texture of its ground.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import shapely

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.field.drone_photos import DronePhoto
from bindweed_cli.field.geometry import Geometry, Local
from bindweed_cli.field.results import ImageResult, Plants
from bindweed_cli.field.tiles import GeoImage
from bindweed_cli.imaging.images import read_small, size_of
from bindweed_cli.imaging.matching import Features, find_features, register

_NEIGHBOURS = 8  # of the earlier images, the nearest
_REPEAT_DISTANCE_M = 0.2
_SIDE, _FEATURES, _TOLERANCE = 1000, 1000, 6  # pixels; a count; pixels at that side
_VOTERS, _STEPS = 50, 50
_MOST_DISTORTION = 0.3  # what a wrong height and heading may amount to


def without_repeats(found: Sequence[ImageResult], place: Local) -> Plants:
    """List each plant once: as an image that holds all of it shows it, and with its best score."""
    plants = np.concatenate([one.plants for one in found])
    starts = np.cumsum([0, *(len(one.plants) for one in found)])
    identities = np.arange(len(plants))
    footprints = np.array([one.image.footprint(place) for one in found])
    neighbours, centres = shapely.STRtree(footprints), shapely.centroid(footprints)

    @cache
    def features(index: int) -> Features | None:
        return _features(found[index].image, place)

    for later, ours in enumerate(found):
        earlier = [one for one in neighbours.query(footprints[later], "intersects") if one < later]
        earlier.sort(key=lambda one: (centres[one].distance(centres[later]), one))
        own = identities[starts[later] : starts[later + 1]]
        for other in earlier[:_NEIGHBOURS]:
            theirs, is_new = found[other], own >= starts[later]
            if not (is_new.any() and len(theirs.plants)):
                continue
            move = _by_texture(features(later), features(other), theirs.image)
            if move is None:
                move = _by_plants(ours, theirs, footprints[later].intersection(footprints[other]))
            first, second = _same_plants(ours.plants, theirs.plants, move)
            known = identities[starts[other] + second]
            is_free = is_new[first] & ~np.isin(known, own)
            own[first[is_free]] = known[is_free]
    sizes = np.array([one.image.size for one in found])[plants["image"]]
    is_cut = (plants["box"][:, :2] < 2).any(axis=1) | (plants["box"][:, 2:] > sizes - 2).any(axis=1)
    order = np.lexsort((-plants["score"], is_cut, identities))
    return plants[np.sort(order[np.unique(identities[order], return_index=True)[1]])]


def _features(image: GeoImage, place: Local) -> Features | None:
    if not isinstance(image, DronePhoto):  # a mosaic's photos were laid together when it was made
        return None
    small = read_small(image.path, _SIDE)
    found = find_features(small, _FEATURES)
    return found._replace(points=image.locate((found.points + 0.5) * image.size / size_of(small), place.crs))


def _by_texture(ours: Features | None, theirs: Features | None, image: GeoImage) -> Floats | None:
    """Return the 2 by 3 matrix that lays our ground on theirs, if their textures agree on one."""
    tolerance_m = _TOLERANCE * max(1, max(image.size) / _SIDE) * float(image.mm_per_pixel.max()) / 1000
    found = ours and theirs and register(ours, theirs, tolerance_m, affine=True)
    return found.matrix if found and np.abs(found.matrix[:, :2] - np.eye(2)).max() <= _MOST_DISTORTION else None


def _by_plants(ours: ImageResult, theirs: ImageResult, common: Geometry) -> Floats:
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
    rows, others = _mutually_nearest(moved, theirs["point"], max(_REPEAT_DISTANCE_M, ours["radius"].max()))
    gaps = np.linalg.norm(moved[rows] - theirs["point"][others], axis=1)
    smaller, larger = np.sort([ours["radius"][rows], theirs["radius"][others]], axis=0)
    # A weed beside a crop plant must not pass for it.
    is_same = np.where(
        ours["class"][rows] == theirs["class"][others],
        gaps < np.maximum(_REPEAT_DISTANCE_M, larger),
        (gaps < smaller) & (larger < 2 * smaller),
    )
    return rows[is_same], others[is_same]


def _mutually_nearest(first: Floats, second: Floats, farthest: float) -> tuple[Ints, Ints]:
    ours, theirs = shapely.points(first), shapely.points(second)
    rows, others = shapely.STRtree(theirs).query_nearest(ours, farthest, all_matches=False)
    is_mutual = shapely.STRtree(ours).query_nearest(theirs[others], all_matches=False)[1] == rows
    return rows[is_mutual], others[is_mutual]
