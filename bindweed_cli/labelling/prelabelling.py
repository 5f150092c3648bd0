"""`prelabel`: from a folder of photos to the few most worth correcting in an editor, with suggested boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import Names, class_numbers
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import read_small
from bindweed_cli.imaging.vegetation import boxed, clear_vegetation
from bindweed_cli.labelling.editors import write_for_editors
from bindweed_cli.labelling.pictures import read_ground
from bindweed_cli.labelling.rows import on_rows
from bindweed_cli.model.record import Record
from bindweed_cli.model.suppression import best_class_only

_SIDE, _LEAF_GAP = 640, 0.024  # green within this share of the longer side is one plant
_LEAST_AREA, _SLACK = 0.00012, 0.008  # shares of the photo; people draw boxes a little loose
_LEAST_BOXED = 0.5  # of all vegetation, for a model to count as fitting


class PhotoSummary(NamedTuple):
    path: str
    from_model: Boxes
    clumps: Floats  # the corners of each clump of vegetation
    green: float  # the share of the photo
    green_boxed: float  # the same, inside the model's boxes
    doubt: float  # the model's boxes, weighed by how near each scored to the threshold
    appearance: Floats


class Prelabelled(NamedTuple):
    paths: list[str]
    suggestions: list[Boxes]
    names: Names
    origin: str


def summarise(path: str, detector: Detector | None, threshold: float | None) -> PhotoSummary | BindweedError:
    """Summarise a photo, or say why not. The threshold defaults to the model's."""
    if threshold is None:
        threshold = detector.record.threshold if detector else 0
    try:
        picture, small = read_ground(path, _SIDE, detector, needs_colour=not detector or detector.needs_colour)
        faint = best_class_only(detector(picture, threshold / 2)).clipped() if detector else Boxes.of()
    except BindweedError as error:
        return error
    found, vegetation = faint[faint.scores > threshold], clear_vegetation(small)
    clumps = find_clumps(vegetation, round(_LEAF_GAP * max(vegetation.shape)))
    corners = clumps.xyxy[clumps.areas >= _LEAST_AREA * vegetation.size] + _SLACK * np.array([-1, -1, 1, 1])
    green, green_boxed = (np.count_nonzero(mask) / mask.size for mask in (vegetation, vegetation & boxed(found, small)))
    colours = np.ravel(cv2.meanStdDev(cv2.cvtColor(small, cv2.COLOR_BGR2Lab)))
    return PhotoSummary(
        path,
        found,
        corners,
        green,
        green_boxed,
        doubt=float((1 - np.abs(faint.scores / max(threshold, 0.01) - 1)).clip(0).sum()),
        appearance=np.array([*colours, np.sqrt(green), np.log1p(len(corners))]),
    )


def pick(photos: Sequence[PhotoSummary], count: int, seed: int) -> list[PhotoSummary]:
    """Group the photos by how they look, and take from each group the most doubtful that overlaps no other pick."""
    from sklearn.cluster import KMeans  # takes a second to import

    looks = np.array([photo.appearance for photo in photos])
    looks = (looks - looks.mean(axis=0)) / looks.std(axis=0).clip(1e-6)
    groups = KMeans(min(count, len(np.unique(looks, axis=0))), n_init=4, random_state=seed).fit_predict(looks)
    # Without a model, a photo with more plants teaches more.
    worth = np.array([photo.doubt + len(photo.clumps) / 100 for photo in photos])
    order = np.lexsort((-worth, groups))
    rank = np.empty(len(photos), np.int64)
    rank[order] = np.arange(len(photos)) - np.searchsorted(groups[order], groups[order])
    overlapping: list[set[int]] = [set() for _ in photos]
    for first, second in overlapping_photos([photo.path for photo in photos]):
        overlapping[first].add(second)
        overlapping[second].add(first)
    picked: list[int] = []
    for index in np.lexsort((-worth, rank)).tolist():
        is_copy = any((looks[index] == looks[other]).all() for other in picked)
        if len(picked) < count and overlapping[index].isdisjoint(picked) and not is_copy:
            picked.append(index)
    return [photos[index] for index in sorted(picked)]


def prelabel(
    photos: Sequence[PhotoSummary],
    out: OutputFolder,
    *,
    record: Record | None = None,
    model_title: str = "the bundled model",
    names: Names = (),
    crops: Sequence[str] = (),
    count: int = 50,
    rows: bool = False,
    seed: int = 0,
) -> Prelabelled:
    """Pick photos, and write them with the boxes of the model whose `record` is given, or of clumps of vegetation."""
    if record and sum(one.green_boxed for one in photos) < _LEAST_BOXED * sum(one.green for one in photos):
        notes.info("The model misses most of the vegetation, so clumps of vegetation are boxed instead.")
        record = None
    names = names or (record.names if record and len(record.names) >= 1 + rows else ("crop", "weed"))
    crop, weed = _crop_and_weed(names, crops, record) if rows or not record else (0, 0)
    picked, suggestions, rowless = pick(photos, count, seed), [], 0
    for photo in picked:
        boxes = photo.from_model if record else Boxes.of(photo.clumps, np.full(len(photo.clumps), weed)).clipped()
        if rows and (is_crop := on_rows(clear_vegetation(read_small(photo.path, _SIDE)), boxes)) is not None:
            boxes = replace(boxes, classes=np.where(is_crop, crop, weed))
        elif rows:
            rowless += 1
        suggestions.append(boxes)
    if rowless:
        notes.info(f"No rows were visible in {plural(rowless, 'picked photo')}.")
    origin = f"model-labelled suggestions, from {model_title if record else 'a vegetation mask'}"
    write_for_editors([photo.path for photo in picked], suggestions, names, origin, out)
    return Prelabelled([photo.path for photo in picked], suggestions, names, origin)


def _crop_and_weed(names: Names, stated: Sequence[str], record: Record | None) -> tuple[int, int]:
    """Return a class for plants on a row, and one for the others. The user's own names have the crop first."""
    crops = class_numbers(stated, names) if stated else [0]
    if record and record.names == names and not stated:
        crops = sorted(set(range(len(names))) - set(record.require_weeds()))
    weeds = sorted(set(range(len(names))) - set(crops))
    if not (crops and weeds):
        raise BindweedError("This needs a class that is crop, and one that is not. Give --classes and --crop.")
    return crops[0], weeds[0]
