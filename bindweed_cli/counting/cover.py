"""Which pixels are leaves, for a model that gives only boxes. A box would overstate a vine."""

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, area
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import box_mask, clear_vegetation, pixel_boxes


def green_in_boxes(image: Image, boxes: Boxes) -> Image:
    """Return (height, width) of 0, or the class + 1 of vegetation in a box. In several, it goes to the smallest."""
    boxes = boxes[np.argsort(-area(boxes.xyxy), kind="stable")]
    owners = np.zeros(image.shape[:2], np.uint16)
    for box, class_id in zip(pixel_boxes(boxes, image), boxes.classes, strict=True):
        left, top, right, bottom = box
        # Otsu's split follows the light, but needs soil in view.
        split, sure = box_mask(image, box)[0], clear_vegetation(image[top:bottom, left:right])
        owners[top:bottom, left:right][(sure if split is None else split | sure) > 0] = class_id + 1
    return owners


def cover(class_map: Image, classes: int) -> Floats:
    """Return each class's share of the picture."""
    return np.bincount(class_map[class_map > 0], minlength=classes + 1)[1:] / class_map.size
