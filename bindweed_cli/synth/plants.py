"""Plants cut out of labelled photos."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image, read_alpha, resize, size_of
from bindweed_cli.imaging.vegetation import Mask, box_mask, boxed, clear_vegetation, pixel_boxes

_MOST_SHARED = 0.1  # of a plant's pixels, inside other labels' boxes
_MOST_GREEN_AROUND = 0.2
_MOST_STRAY = 0.003  # of a photo, green but outside every box
_CUT_OUTS_BYTES = 2**29


@dataclass(frozen=True)
class Plant:
    """One label's pixels. Both arrays cover its box."""

    pixels: Image
    mask: Mask
    corner: tuple[int, int]  # of that box, in the photo
    class_id: int
    photo: int
    slack: float  # how far the label lies outside the plant, per side, in pixels
    soil_brightness: float
    flaw: str | None  # why it must not be pasted elsewhere


class Survey(NamedTuple):
    """What a set offers for synthesis."""

    plants: list[Plant]  # those that can be pasted
    flaws: list[str]  # one for each of the others
    fully_labelled: Ints  # the photos with next to no vegetation outside their boxes


def survey(store: PhotoStore, *, judge_ground: bool = True) -> Survey:
    def inspect(photo: int) -> tuple[list[Plant], bool]:
        image, labels = store.pixels(photo), store.labels(photo)
        if (file := store.dataset.photos[photo]).is_cut_out and (alpha := read_alpha(file.path)) is not None:
            return [
                Plant(image, resize(alpha, size_of(image)), (0, 0), int(labels.classes[0]), photo, 0, 0, None)
            ], False
        return cut_plants(image, labels, photo), not judge_ground or _is_fully_labelled(image, labels)

    plants, flaws, complete, held = [], [], [], 0
    for photo, (found, is_complete) in enumerate(ordered_map(inspect, range(len(store)))):
        complete += [photo] * is_complete
        flaws += [plant.flaw for plant in found if plant.flaw]
        plants += (sound := [plant for plant in found if not plant.flaw])
        held += sum(4 * plant.mask.size for plant in sound)
        if held > _CUT_OUTS_BYTES:  # half as many are variety enough
            plants, held = plants[::2], held // 2
    return Survey(plants, flaws, np.array(complete, np.int64))


def _is_fully_labelled(image: Image, labels: Annotations) -> bool:
    stray = cv2.subtract(clear_vegetation(image), boxed(labels, image))
    return cv2.countNonZero(stray) <= _MOST_STRAY * stray.size


def cut_plants(image: Image, labels: Annotations, photo: int) -> list[Plant]:
    """Return a plant for every label. One that cannot be told from the soil has its whole box as mask."""
    boxes = pixel_boxes(labels, image)
    cover = np.zeros(image.shape[:2], np.uint16)
    for left, top, right, bottom in boxes:
        cover[top:bottom, left:right] += 1
    plants = []
    for row, (left, top, right, bottom) in enumerate(boxes):
        pixels, outline = image[top:bottom, left:right].copy(), labels.outlines[row]
        mask, green_around = (
            (_outline_mask(outline, image, boxes[row]), 0.0) if outline else box_mask(image, boxes[row])
        )
        flaw = None
        if mask is None or labels.crowd[row] or cv2.countNonZero(mask) < max(8, 0.02 * mask.size):
            mask, flaw = np.full(pixels.shape[:2], 255, np.uint8), "no green plant in the box"
        elif _is_cut_off(mask, boxes[row], image):
            flaw = "cut by the photo's edge"
        elif (
            not outline and cv2.mean((cover[top:bottom, left:right] > 1).view(np.uint8), mask)[0] > _MOST_SHARED
        ) or green_around > _MOST_GREEN_AROUND:
            flaw = "entangled with a neighbour"
        width, height = cv2.boundingRect(mask)[2:]
        slack = (right - left - width + bottom - top - height) / 4
        soil = float(np.mean(cv2.mean(pixels, 255 - mask)[:3]))
        plants.append(Plant(pixels, mask, (left, top), int(labels.classes[row]), photo, slack, soil, flaw))
    return plants


def _outline_mask(polygons: list[Floats], image: Image, box: list[int]) -> Mask:
    left, top, right, bottom = box
    mask = np.zeros((bottom - top, right - left), np.uint8)
    for points in polygons:
        cv2.fillPoly(mask, [(points * size_of(image) - (left + 0.5, top + 0.5)).round().astype(np.int32)], (255,))
    return mask


def _is_cut_off(mask: Mask, box: list[int], image: Image) -> bool:
    """Tell whether more than a leaf's tip touches the photo's edge."""
    (left, top, right, bottom), (width, height) = box, size_of(image)
    sides = ((left, mask[:, :2].T), (top, mask[:2]), (width - right, mask[:, -2:].T), (height - bottom, mask[-2:]))
    return any(gap <= 2 and np.count_nonzero(side.any(axis=0)) > 0.12 * side.shape[1] for gap, side in sides)
