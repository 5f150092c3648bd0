"""The share of a photo that each class's leaves cover. A box would overstate a vine."""

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, area
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import box_mask, clear_vegetation, pixel_boxes


def cover(image: Image, boxes: Boxes, classes: int) -> Floats:
    """Count the vegetation inside the boxes. A pixel in several belongs to the smallest."""
    boxes = boxes[np.argsort(-area(boxes.xyxy), kind="stable")]
    owners = np.zeros(image.shape[:2], np.uint16)
    for box, class_id in zip(pixel_boxes(boxes, image), boxes.classes, strict=True):
        left, top, right, bottom = box
        # Otsu's split follows the light, but needs soil in view.
        split, sure = box_mask(image, box)[0], clear_vegetation(image[top:bottom, left:right])
        owners[top:bottom, left:right][(sure if split is None else split | sure) > 0] = class_id + 1
    return np.bincount(owners.ravel(), minlength=classes + 1)[1:] / owners.size
