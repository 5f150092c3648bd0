"""Folders of single-plant photos, named by class, as a labelled set."""

import os
from collections.abc import Sequence

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.imaging.images import read_alpha, read_small, size_of
from bindweed_cli.imaging.vegetation import otsu_mask

_SIDE = 600


def label_by_folder(photos: Sequence[Photo], source: str) -> Dataset:
    """Give each photo one box, around its vegetation, with its folder's name as the class."""
    found = dict(zip(photos, ordered_map(_plant_in, photos), strict=True))
    if bare := [photo.path for photo, plant in found.items() if plant is None]:
        notes.warning(f"Rejected {plural(len(bare), 'photo')} with no green plant: {some_of(bare)}.")
    plants = {photo: plant for photo, plant in found.items() if plant is not None}
    if not plants:
        raise BindweedError(f"{source} has no photo in which a green plant stands out from the soil.")
    names = tuple(sorted({class_of(photo) for photo in plants}))
    labels = Boxes.of([box for box, _ in plants.values()], [names.index(class_of(photo)) for photo in plants])
    return Dataset(
        source,
        names,
        [photo._replace(is_cut_out=is_cut_out) for photo, (_, is_cut_out) in plants.items()],
        Annotations.build(labels, np.arange(len(plants))),
    )


def class_of(photo: Photo) -> str:
    return os.path.basename(os.path.dirname(os.path.abspath(photo.path)))


def _plant_in(photo: Photo) -> tuple[Floats, bool] | None:
    """Return the plant's box, and whether the photo's own transparency marks it."""
    alpha = read_alpha(photo.path)
    if (mask := otsu_mask(read_small(photo.path, _SIDE)) if alpha is None else alpha) is None or not mask.any():
        return None
    x, y, width, height = cv2.boundingRect(mask)
    return (np.array([x - 1, y - 1, x + width + 1, y + height + 1]) / (size_of(mask) * 2)).clip(0, 1), alpha is not None
