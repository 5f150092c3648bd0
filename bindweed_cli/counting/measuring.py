"""The plants and the leaves of one picture."""

import numpy as np

from bindweed_cli.core.boxes import Boxes, Ints, area
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.counting.page import PICTURE_SIDE, Page
from bindweed_cli.counting.plots import Place
from bindweed_cli.counting.tables import Counted
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image, shrunk
from bindweed_cli.imaging.photo_files import Size, check_not_annotated
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.imaging.vegetation import box_mask, clear_vegetation, pixel_boxes
from bindweed_cli.model.suppression import best_class_only

_COVER_SIDE = 1500


def count_photo(place: Place, detector: Detector, threshold: float | None, page: Page | None) -> Counted:
    classes = len(detector.names)
    try:
        picture = Picture.read(place.photo, detector.needed_size)
        check_not_annotated(place.photo, picture.header)
        why = why_unusable(picture.pixels, needs_colour=detector.needs_colour)
        if why:
            raise BindweedError(f"{place.photo} {why}.")
        size = shrunk(picture.size, max(_COVER_SIDE, *detector.sizes(picture.size)[0]))
        boxes, class_map = find_plants(picture, size, detector, threshold)
        if page:
            page.draw(place.photo, picture.at_least(shrunk(picture.size, PICTURE_SIDE)), boxes, class_map)
    except BindweedError as error:
        return Counted(place, error=str(error))
    cover = leaf_pixels(class_map, classes) / class_map.size
    has_cover = detector.has_masks or detector.needs_colour or not why_unusable(picture.pixels)  # green needs colour
    return Counted(place, np.bincount(boxes.classes, minlength=classes), cover if has_cover else None)


def find_plants(picture: Picture, size: Size, detector: Detector, threshold: float | None) -> tuple[Boxes, Image]:
    """Return the plants, and a class map of at least this size: 0 for soil, or a leaf's class + 1."""
    if detector.has_masks:
        masks = detector.segment(picture, threshold)
        return masks.boxes, masks.resized(size).class_map
    boxes = best_class_only(detector(picture, threshold)).clipped()
    return boxes, green_in_boxes(picture.at_least(size), boxes)


def green_in_boxes(image: Image, boxes: Boxes) -> Image:
    """Make a class map from the green pixels in boxes. A pixel in several goes to the smallest."""
    boxes = boxes[np.argsort(-area(boxes.xyxy), kind="stable")]
    owners = np.zeros(image.shape[:2], np.uint16)
    for box, class_id in zip(pixel_boxes(boxes, image), boxes.classes, strict=True):
        left, top, right, bottom = box
        # Otsu's split follows the light, but needs soil in view.
        split, sure = box_mask(image, box)[0], clear_vegetation(image[top:bottom, left:right])
        owners[top:bottom, left:right][(sure if split is None else split | sure) > 0] = class_id + 1
    return owners


def leaf_pixels(class_map: Image, classes: int) -> Ints:
    return np.bincount(class_map[class_map > 0], minlength=classes + 1)[1:]
