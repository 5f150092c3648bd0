"""A picture being composed, and the moves that synthesis and training share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Floats, area
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import Mask
from bindweed_cli.model.fitting import PADDING_GREY
from bindweed_cli.synth.plants import Plant

LEAST_VISIBLE = 0.25
"""A plant with less than this share left in view loses its label."""
_ALWAYS_VISIBLE = 48**2  # pixels of box: a corner of a large plant is still a plant


@dataclass
class Scene:
    pixels: Image
    boxes: Boxes
    sources: list[str] = field(default_factory=list)  # the photos that it shows parts of


class Moved(NamedTuple):
    """The part of a moved plant that lands in the frame."""

    window: tuple[slice, slice]
    pixels: Image
    alpha: Mask
    visible: float  # the share of the plant that is inside


def view(image: Image, boxes: Boxes, size: Size, corner: Floats, zoom: Floats, turn: int) -> Scene:
    """Cut a `size` window from a zoomed photo, at `corner` in the zoomed pixels. Beyond it is grey.

    The bits of `turn` mirror across, mirror down, and swap the axes; `size` is before the swap.
    """
    whole = np.array(size_of(image))
    start = np.clip(np.floor(corner / zoom), 0, whole - 1).astype(int)
    stop = np.clip(np.ceil((corner + size) / zoom), start + 1, whole).astype(int)
    scaled = np.maximum(1, np.ceil((stop - start) * zoom)).astype(int)
    part = resize(image[start[1] : stop[1], start[0] : stop[0]], (scaled[0], scaled[1]))[: size[1], : size[0]]
    spare = np.array(size) - size_of(part)
    margin = np.clip(-corner, 0, spare).astype(int)
    left, top, (right, bottom) = *margin, spare - margin
    pixels = cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING_GREY,) * 3)

    xyxy = ((boxes.xyxy.reshape(-1, 2, 2) * whole - start) * scaled / (stop - start) + margin) / size
    for axis in (0, 1):
        if turn >> axis & 1:
            pixels, xyxy[:, :, axis] = cv2.flip(pixels, 1 - axis), 1 - xyxy[:, ::-1, axis]
    if turn & 4:
        pixels, xyxy = cv2.transpose(pixels), xyxy[:, :, ::-1]
    return Scene(pixels, _in_view(Boxes(xyxy.reshape(-1, 4), boxes.classes, boxes.scores), (0, 0, 1, 1), size))


def collage(parts: Sequence[tuple[Scene, tuple[int, int, int, int]]]) -> Scene:
    """Join scenes of one size, each giving its (left, top, right, bottom) in pixels."""
    pixels, boxes = np.empty_like(parts[0][0].pixels), []
    size = size_of(pixels)
    for scene, (left, top, right, bottom) in parts:
        pixels[top:bottom, left:right] = scene.pixels[top:bottom, left:right]
        boxes.append(_in_view(scene.boxes, np.divide((left, top, right, bottom), size * 2), size))
    return Scene(pixels, Boxes.merge(boxes))


def _in_view(boxes: Boxes, region: ArrayLike, size: Size) -> Boxes:
    low, high = np.tile(np.reshape(region, (2, 2)), 2)
    inside = area(clipped := boxes.xyxy.clip(low, high))
    kept = (inside > LEAST_VISIBLE * area(boxes.xyxy)) | (inside * size[0] * size[1] > _ALWAYS_VISIBLE)
    return replace(boxes, xyxy=clipped)[kept]


def turning(degrees: float, zoom: float, mirror: tuple[int, int] = (1, 1)) -> Floats:
    """Return the 2x2 matrix that mirrors, turns and zooms."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]]) * zoom * np.array(mirror)


def move_plant(plant: Plant, matrix: Floats, centre: Floats, frame: Size, *, with_pixels: bool = True) -> Moved | None:
    """Transform a plant about its own centre, and put that at `centre`. None if it misses the frame."""
    size = np.array(size_of(plant.mask))
    reach = np.abs(matrix) @ size / 2 + 1
    start, stop = np.maximum(centre - reach, 0).astype(int), np.minimum(centre + reach + 1, frame).astype(int)
    if (stop <= start).any():
        return None
    zoom = float(np.sqrt(abs(np.linalg.det(matrix))))
    if zoom < 0.5:  # bilinear sampling would alias
        smaller = tuple(np.maximum(1, size * zoom).astype(int))
        shrink = [cv2.resize(one, smaller, interpolation=cv2.INTER_AREA) for one in (plant.pixels, plant.mask)]
        plant, matrix, size = (
            replace(plant, pixels=shrink[0], mask=shrink[1]),
            matrix * (size / smaller),
            np.array(smaller),
        )
    affine = np.column_stack([matrix, centre - 0.5 - start - matrix @ (size / 2 - 0.5)])
    alpha = cv2.warpAffine(plant.mask, affine, tuple(stop - start))
    pixels = (
        cv2.warpAffine(plant.pixels, affine, tuple(stop - start), borderMode=cv2.BORDER_REPLICATE)
        if with_pixels
        else alpha
    )
    visible = cv2.sumElems(alpha)[0] / max(1e-9, cv2.sumElems(plant.mask)[0] * abs(np.linalg.det(matrix)))
    return Moved((slice(start[1], stop[1]), slice(start[0], stop[0])), pixels, alpha, visible)


def extent(mask: Mask, window: tuple[slice, slice], frame: Size, slack: float = 0) -> Floats:
    """Return the box around a mask that lies in a window, as fractions of the frame."""
    x, y, width, height = cv2.boundingRect(mask)
    left, top = window[1].start + x, window[0].start + y
    corners = np.array([left - slack, top - slack, left + width + slack, top + height + slack])
    return (corners / (*frame, *frame)).clip(0, 1)


@lru_cache(64)
def gamma_table(gamma: float) -> Image:
    table: Image = (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8)
    return table
