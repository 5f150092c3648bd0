"""Checking masks and outlines against the boxes."""

from collections.abc import Iterator

import numpy as np

from bindweed_cli.core.boxes import area, intersection
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import UNKNOWN, Dataset, Fault
from bindweed_cli.datasets.masks import read_mask_file
from bindweed_cli.datasets.outlines import extent
from bindweed_cli.imaging.vegetation import pixel_boxes

_STRAY_SHARE = 0.25  # boxes are drawn loosely, so a few leaf tips outside them are no fault


def outline_faults(dataset: Dataset) -> Iterator[Fault]:
    labels = dataset.labels
    outlined = labels[labels.outlines.astype(bool)]
    extents = np.reshape([extent(outline) for outline in outlined.outlines], (-1, 4)).clip(0, 1)
    is_astray = intersection(extents, outlined.xyxy) < (1 - _STRAY_SHARE) * area(extents)
    for row in np.flatnonzero(is_astray | (area(extents) <= 0)).tolist():
        yield dataset.fault("mask and box differ", outlined, row, "an outline does not lie in its box.", fatal=False)
    if dataset.has_masks:
        bare = np.bincount(labels.photos[~labels.outlines.astype(bool)], minlength=len(dataset.photos))
        for photo, count in zip(dataset.photos, bare.tolist(), strict=True):
            if count and not photo.mask:
                yield Fault(
                    "no mask", photo.path, 0, f"it has no mask, and {plural(count, 'box')} without an outline.", False
                )


def mask_file_faults(dataset: Dataset) -> list[Fault]:
    masked = [index for index, photo in enumerate(dataset.photos) if photo.mask]
    found = in_streams(lambda index: list(_faults_of(dataset, index)), masked)
    return [fault for faults in found for fault in faults]


def _faults_of(dataset: Dataset, index: int) -> Iterator[Fault]:
    photo, labels = dataset.photos[index], dataset.labels.of_photo(index)
    path = photo.mask.path if photo.mask else ""
    try:
        mask = read_mask_file(photo)
    except BindweedError as error:
        yield Fault.of("bad mask", path, error)
        return
    unboxed = mask.copy()
    for row, (left, top, right, bottom) in enumerate(pixel_boxes(labels, mask)):
        is_own = mask[top:bottom, left:right] == labels.classes[row] + 1
        unboxed[top:bottom, left:right][is_own] = 0
        if not is_own.any():
            message = f"{path} has no {dataset.names[labels.classes[row]]} in this box."
            yield dataset.fault("mask and box differ", labels, row, message, fatal=False)
    whole, stray = (np.bincount(one[one > 0], minlength=UNKNOWN + 1)[1:UNKNOWN] for one in (mask, unboxed))
    for class_id in np.flatnonzero(stray > _STRAY_SHARE * whole):
        message = (
            f"{stray[class_id] / whole[class_id]:.0%} of its {dataset.names[class_id]} is in no box of that class."
        )
        yield Fault("mask and box differ", path, 0, message, False)
