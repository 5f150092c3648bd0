"""Outlines for plants that have only a box, drawn by Segment Anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, iou
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.outlines import extent, traced
from bindweed_cli.imaging.images import Image, read_photo, size_of
from bindweed_cli.imaging.vegetation import excess_green, pixel_boxes

Segmenter = Callable[[Image, Floats], Iterable[Floats]]
"""From a picture and boxes in its pixels to a map of the whole picture for each, of any size, above 0 on the plant."""
Job = tuple[str, int]
"""A split, and a photo of it."""

_WINDOW, _STEP = 1024, 768  # the model's own side, and windows of it that overlap by a quarter
_SMALL = 1 / 32  # of the photo's side: eight cells of the model's map
_LEAST_FIT = 0.3  # IoU of a box and its outline's extent
_GREENER = 0.05


def outlined(
    splits: Mapping[str, Dataset], model: str, device: str, progress: Callable[[list[Job]], Iterable[Job]]
) -> dict[str, Dataset]:
    """Outline each plant that has neither an outline nor a mask, and mark those photos as labelled by `model`."""
    jobs = [
        (name, index)
        for name, one in splits.items()
        for index in np.unique(one.labels.photos[~one.labels.outlines.astype(bool)]).tolist()
        if one.photos[index].exists and not one.photos[index].mask
    ]
    if not jobs:
        raise BindweedError("No photo has a plant without an outline or a mask, so there is nothing to outline.")
    segment = _segmenter(model, device)
    done = {
        name: replace(one, photos=list(one.photos), labels=replace(one.labels, outlines=one.labels.outlines.copy()))
        for name, one in splits.items()
    }
    drawn = asked = 0
    for name, index in progress(jobs):
        dataset, photo = done[name], done[name].photos[index]
        photo.header()
        image = read_photo(photo.path)
        rows = np.flatnonzero(dataset.labels.photos == index)
        rows = rows[~dataset.labels.outlines[rows].astype(bool)]
        asked += len(rows)
        for row, outline in _outline_photo(image, dataset.labels[rows], segment):
            dataset.labels.outlines[rows[row]] = outline
            dataset.photos[index] = photo._replace(outlined_by=model)
            drawn += 1
    notes.info(f"Outlined {drawn:,} of {plural(asked, 'box')}. The outlines are model-labelled, by {model}.")
    return done


def _segmenter(model: str, device: str) -> Segmenter:
    from bindweed_cli.datasets.segment_anything import SegmentAnything

    return SegmentAnything(model, device)


def _outline_photo(image: Image, boxes: Boxes, segment: Segmenter) -> Iterator[tuple[int, list[Floats]]]:
    """Yield the row and the outline of each box in which a plant is found."""
    size, corners = size_of(image), np.array(pixel_boxes(boxes, image))
    windows: dict[tuple[int, ...], list[int]] = {}
    for row, box in enumerate(corners):
        windows.setdefault(_window_for(box, np.array(size)), []).append(row)
    for (left, top, right, bottom), rows in windows.items():
        part, local = image[top:bottom, left:right], corners[rows] - (left, top, left, top)
        for row, box, scores in zip(rows, local.tolist(), segment(part, local.astype(np.float64)), strict=True):
            inside = _plant_in(part, box, scores)
            outline = traced(inside, (left + box[0], top + box[1]), size)
            if outline and iou(np.array(extent(outline)), boxes.xyxy[row]) >= _LEAST_FIT:
                yield row, outline


def _window_for(box: Image, size: Image) -> tuple[int, ...]:
    """The model shrinks what it sees, so a seedling in a large photo is shown in a part of it."""
    if size.max() < 1.5 * _WINDOW or (box[2:] - box[:2]).max() > min(_SMALL * size.max(), _WINDOW - _STEP):
        return (0, 0, *size.tolist())
    start = np.maximum(np.minimum(box[:2] // _STEP * _STEP, size - _WINDOW), 0)
    return (*start.tolist(), *np.minimum(start + _WINDOW, size).tolist())


def _plant_in(image: Image, box: list[int], scores: Floats) -> Image:
    """Return the box's pixels that are the plant, or none where the model chose the soil around it."""
    left, top, right, bottom = box
    x, y = np.divide(size_of(scores), size_of(image))
    to_scores = np.array([[x, 0, (left + 0.5) * x - 0.5], [0, y, (top + 0.5) * y - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = right - left, bottom - top
    inside = cv2.warpAffine(scores, to_scores, size, flags=flags, borderMode=cv2.BORDER_REPLICATE) > 0
    green = excess_green(image[top:bottom, left:right])
    if inside.any() and not inside.all() and green[~inside].mean() > green[inside].mean() + _GREENER:
        inside[:] = False
    return inside
