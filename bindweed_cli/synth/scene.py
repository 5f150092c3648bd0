"""A picture being composed, and the moves that synthesis and training share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, SupportsInt

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Floats, area
from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.vegetation import Mask, pixel_boxes
from bindweed_cli.model.fitting import PADDING_GREY
from bindweed_cli.synth.plants import CutOut

LEAST_VISIBLE = 0.25
"""A plant with less than this share left in view loses its label."""
_ALWAYS_VISIBLE = 48**2  # pixels of box: a corner of a large plant is still a plant
_MOSTLY = 0.85  # of a box; one with less in view counts as cut
LEAST_LEAF = 12  # pixels; a plant that shows fewer has no label
_RIM = 4
_FLIP_CODES = {1: 1, 2: 0, 3: -1}


@dataclass
class Scene:
    pixels: Image
    boxes: Boxes
    sources: list[str] = field(default_factory=list)  # the photos that it shows parts of
    mask: Image | None = None  # each pixel's class plus 1; 0 on soil, and UNKNOWN where nothing says


class Moved(NamedTuple):
    """The part of a moved plant that lands in the frame."""

    window: tuple[slice, slice]
    pixels: Image
    alpha: Mask
    visible: float  # the share of the plant that is inside


def view(original: Scene, size: Size, corner: Floats, zoom: Floats, turn: SupportsInt) -> Scene:
    """Cut a `size` window from a zoomed scene, at `corner` in the zoomed pixels. Beyond it is grey.

    The bits of `turn` mirror across, mirror down, and swap the axes; `size` is before the swap.
    """
    whole, boxes, bits = np.array(size_of(original.pixels)), original.boxes, int(turn)
    start = np.floor(corner / zoom).clip(0, whole - 1).astype(int)
    stop = np.ceil((corner + size) / zoom).clip(start + 1, whole).astype(int)
    scaled = np.maximum(1, np.ceil((stop - start) * zoom)).astype(int)
    spare = size - np.minimum(scaled, size)
    margin = (-corner).clip(0, spare).astype(int)
    left, top, (right, bottom) = *margin, spare - margin

    def placed(image: Image, resized: Callable[[Image, Size], Image], beyond: int) -> Image:
        part = resized(image[start[1] : stop[1], start[0] : stop[0]], (scaled[0], scaled[1]))[: size[1], : size[0]]
        part = cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(beyond,) * 3)
        if bits & 3:
            part = cv2.flip(part, _FLIP_CODES[bits & 3])
        return cv2.transpose(part) if bits & 4 else part

    xyxy = ((boxes.xyxy.reshape(-1, 2, 2) * whole - start) * scaled / (stop - start) + margin) / size
    for axis in (0, 1):
        if bits >> axis & 1:
            xyxy[:, :, axis] = 1 - xyxy[:, ::-1, axis]
    if bits & 4:
        xyxy = xyxy[:, :, ::-1]
    mask = None if original.mask is None else placed(original.mask, _nearest, 0)
    in_view = _in_view(Boxes(xyxy.reshape(-1, 4), boxes.classes, boxes.scores), (0, 0, 1, 1), size, mask)
    return Scene(placed(original.pixels, resize, PADDING_GREY), in_view, mask=mask)


def _nearest(mask: Image, size: Size) -> Image:
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)


def collage(parts: Sequence[tuple[Scene, tuple[int, int, int, int]]]) -> Scene:
    """Join scenes of one size, each giving its (left, top, right, bottom) in pixels."""
    first = parts[0][0]
    pixels, mask, boxes = np.empty_like(first.pixels), None if first.mask is None else first.mask.copy(), []
    size = size_of(pixels)
    for scene, (left, top, right, bottom) in parts:
        pixels[top:bottom, left:right] = scene.pixels[top:bottom, left:right]
        if mask is not None and scene.mask is not None:
            mask[top:bottom, left:right] = scene.mask[top:bottom, left:right]
        boxes.append(_in_view(scene.boxes, np.divide((left, top, right, bottom), size * 2), size, scene.mask))
    return Scene(pixels, Boxes.merge(boxes), mask=mask)


def mosaic(rows: Sequence[Sequence[Scene]], side: int) -> Scene:
    """Lay square scenes of one size side by side, and keep `side` pixels from the top left."""
    cell = len(rows[0][0].pixels)
    boxes = [
        replace(scene.boxes, xyxy=(scene.boxes.xyxy + (column, row) * 2) * cell / side)
        for row, scenes in enumerate(rows)
        for column, scene in enumerate(scenes)
    ]

    def joined(part: Callable[[Scene], Any]) -> Image:
        return np.vstack([np.hstack([part(scene) for scene in scenes]) for scenes in rows])[:side, :side].copy()

    mask = None if rows[0][0].mask is None else joined(lambda scene: scene.mask)
    in_view = _in_view(Boxes.merge(boxes), (0, 0, 1, 1), (side, side), mask)
    return Scene(joined(lambda scene: scene.pixels), in_view, mask=mask)


def _in_view(boxes: Boxes, region: ArrayLike, size: Size, mask: Image | None) -> Boxes:
    """Clip boxes to a region. With a mask, a box that was cut shrinks to the leaves that are left, or goes."""
    low, high = np.tile(np.reshape(region, (2, 2)), 2)
    clipped = boxes.xyxy.clip(low, high)
    inside = area(clipped)
    kept = (inside > LEAST_VISIBLE * area(boxes.xyxy)) | (inside * size[0] * size[1] > _ALWAYS_VISIBLE)
    if mask is not None:
        cut = np.flatnonzero(kept & (inside < _MOSTLY * area(boxes.xyxy)))
        for row, (left, top, right, bottom) in zip(
            cut, pixel_boxes(replace(boxes, xyxy=clipped)[cut], mask), strict=True
        ):
            window = np.s_[top:bottom, left:right]
            leaves = (mask[window] == boxes.classes[row] + 1) | (mask[window] == UNKNOWN)
            clipped[row] = extent(leaves.view(np.uint8), window, size_of(mask))
            kept[row] = np.count_nonzero(leaves) >= LEAST_LEAF
    return replace(boxes, xyxy=clipped)[kept]


def turning(degrees: float, zoom: float, mirror: tuple[int, int] = (1, 1)) -> Floats:
    """Return the 2x2 matrix that mirrors, turns and zooms."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]]) * zoom * np.array(mirror)


def move_plant(
    plant: CutOut, matrix: Floats, centre: Floats, frame: Size, *, with_pixels: bool = True, margin: int = 0
) -> Moved | None:
    """Transform a plant about its own centre, and put that at `centre`. None if it misses the frame."""
    size = np.array(size_of(plant.mask))
    reach = np.abs(matrix) @ size / 2 + 1 + margin
    start, stop = np.maximum(centre - reach, 0).astype(int), np.minimum(centre + reach + 1, frame).astype(int)
    if (stop <= start).any():
        return None
    zoom = _growth(matrix) ** 0.5
    if zoom < 0.5:  # bilinear sampling would alias
        smaller = np.maximum(1, size * zoom * 1.3).astype(int)
        plant = replace(plant, pixels=resize(plant.pixels, tuple(smaller)), mask=resize(plant.mask, tuple(smaller)))
        matrix, size = matrix * (size / smaller), smaller
    affine = np.column_stack([matrix, centre - 0.5 - start - matrix @ (size / 2 - 0.5)])
    alpha = cv2.warpAffine(plant.mask, affine, tuple(stop - start))
    # A turned box is far larger than the plant in it, and every later step pays for the window.
    left, top, width, height = cv2.boundingRect(alpha)
    if not width:
        return None
    right, bottom = left + width + margin, top + height + margin
    left, top = max(0, left - margin), max(0, top - margin)
    pixels = alpha = alpha[top:bottom, left:right]
    if with_pixels:
        # A rim keeps black from the leaves' edges, five times faster than warping with a replicated border.
        rimmed = cv2.copyMakeBorder(plant.pixels, _RIM, _RIM, _RIM, _RIM, cv2.BORDER_REPLICATE)
        affine[:, 2] -= _RIM * matrix.sum(axis=1) + (left, top)
        pixels = cv2.warpAffine(rimmed, affine, size_of(alpha))
    visible = 1.0
    if not start.all() or (stop == frame).any():
        visible = cv2.sumElems(alpha)[0] / max(1e-9, cv2.sumElems(plant.mask)[0] * _growth(matrix))
    x, y = start[0] + left, start[1] + top
    return Moved(np.s_[y : y + alpha.shape[0], x : x + alpha.shape[1]], pixels, alpha, visible)


def _growth(matrix: Floats) -> float:
    """Return the factor by which a 2x2 matrix changes an area."""
    (a, b), (c, d) = matrix.tolist()
    return abs(a * d - b * c)


def extent(mask: Mask, window: tuple[slice, slice], frame: Size, margin: float = 0) -> Floats:
    """Return the box around a mask that lies in a window, as fractions of the frame."""
    x, y, width, height = cv2.boundingRect(mask)
    left, top = window[1].start + x, window[0].start + y
    corners = np.array([left - margin, top - margin, left + width + margin, top + height + margin])
    return (corners / (*frame, *frame)).clip(0, 1)
