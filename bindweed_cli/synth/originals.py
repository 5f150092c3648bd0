"""A set's photos as scenes to learn from."""

from functools import lru_cache

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import box_mask, boxed, clear_vegetation, pixel_boxes
from bindweed_cli.model.fitting import PADDING_GREY
from bindweed_cli.synth.scene import Scene


class Originals:
    """Gives each photo's scene, which callers must not change."""

    def __init__(self, store: PhotoStore) -> None:
        self.store = store
        self.scene = lru_cache(store.pixels.cache_info().maxsize)(self._scene)

    def _scene(self, photo: int, with_mask: bool) -> Scene:
        image, labels = self.store.pixels(photo), self.store.labels(photo)
        plants = labels[~labels.crowd]
        mask = self._mask(photo, image, plants) if with_mask else None
        if labels.crowd.any():
            # A crowd is neither one plant nor soil, so it is painted out.
            hidden = boxed(labels[labels.crowd], image) > boxed(plants, image)
            image = np.where(hidden[..., None], np.uint8(PADDING_GREY), image)
            if mask is not None:
                mask[hidden] = UNKNOWN
        return Scene(image, Boxes(plants.xyxy, plants.classes, plants.scores), mask=mask)

    def _mask(self, photo: int, image: Image, plants: Boxes) -> Image:
        known = read_mask(self.store.dataset, photo, self.store.sizes[photo])
        if known is None:
            return mask_from_boxes(image, plants)
        return np.where(known == UNKNOWN, mask_from_boxes(image, plants), known) if UNKNOWN in known else known


def mask_from_boxes(image: Image, plants: Boxes) -> Image:
    """Give the vegetation in each box that box's class. It is unknown in boxes of two classes, and in none."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for box, class_id in zip(pixel_boxes(plants, image), plants.classes.tolist(), strict=True):
        part, leaves = mask[box[1] : box[3], box[0] : box[2]], box_mask(image, box)[0]
        if leaves is None:
            part[part == 0] = UNKNOWN
        else:
            part[leaves > 0] = np.where(np.isin(part[leaves > 0], (0, class_id + 1)), class_id + 1, UNKNOWN)
    mask[cv2.subtract(clear_vegetation(image), boxed(plants, image)) > 0] = UNKNOWN
    return mask
