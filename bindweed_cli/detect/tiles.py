"""Large photos, a window at a time, at a scale that is given or found."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.masks import Masks
from bindweed_cli.detect.detector import AnyDetector, Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.detect.scale import Scale
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size

Look = TypeVar("Look", Boxes, Masks)
_CLEAR_GAIN = 0.05  # in sureness; where the first look was right, a closer one wins by less, and adds false boxes


class TiledDetector(AnyDetector):
    """Detects as if each `tile` pixels of a photo filled the network's input."""

    def __init__(self, detector: Detector, tile: float) -> None:
        self.detector, self.record, self.has_masks = detector, detector.record, detector.has_masks
        self._scale = max(self.record.size) / tile

    def needed_size(self, photo: Size) -> Size:
        return photo

    def _detect(self, pictures: list[Picture], threshold: float) -> list[Boxes]:
        found = []
        for picture in pictures:
            tiling, windows = self._cut(picture.pixels)
            found.append(tiling.merge([detector(part, threshold) for detector, part in windows]))
        return found

    def _segment(self, picture: Picture, threshold: float) -> Masks:
        tiling, windows = self._cut(picture.pixels)
        found = [detector.segment(part, threshold) for detector, part in windows]
        boxes, leaves = tiling.merge([one.boxes for one in found]), tiling.stitch([one.leaves for one in found])
        return Masks(boxes, leaves, picture.size, len(self.names))

    def _cut(self, image: Image) -> tuple[Tiling, list[tuple[Detector, Image]]]:
        tiling = Tiling.over(size_of(image), self._scale, self.record)
        parts = [image[top:bottom, left:right] for left, top, right, bottom in tiling.windows]
        return tiling, [(self.detector.at_size(np.array(size_of(part)) * self._scale), part) for part in parts]


class ScaleFindingDetector(AnyDetector):
    """Looks at a photo whole and then, where plants seem too small, in tiles while the model grows clearly surer."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self.record, self.has_masks = detector, detector.record, detector.has_masks
        self.batch_size = detector.batch_size

    def needed_size(self, photo: Size) -> Size:
        return self.detector.needed_size(photo)

    def _detect(self, pictures: list[Picture], threshold: float) -> list[Boxes]:
        floor, found = min(threshold, self.record.threshold), []  # the scale must not depend on the threshold
        for picture, first in zip(pictures, self.detector.batch(pictures, floor), strict=True):
            boxes = self._best_look(picture, first, lambda tiles, pixels: tiles(pixels, floor), lambda boxes: boxes)
            found.append(boxes.where(boxes.scores > threshold))
        return found

    def _segment(self, picture: Picture, threshold: float) -> Masks:
        floor = min(threshold, self.record.threshold)
        first = self.detector.segment(picture, floor)
        masks = self._best_look(
            picture, first, lambda tiles, pixels: tiles.segment(pixels, floor), lambda one: one.boxes
        )
        return replace(masks, boxes=masks.boxes.where(masks.boxes.scores > threshold), size=picture.size)

    def _best_look(
        self,
        picture: Picture,
        best: Look,
        look: Callable[[AnyDetector, Image], Look],
        boxes_of: Callable[[Look], Boxes],
    ) -> Look:
        scale, (width, height) = Scale(picture.pixels, picture.size, self.record), self.needed_size(picture.size)
        zoom = scale.closer(boxes_of(best), 1)
        while zoom:
            pixels = picture.at_least((round(width * zoom), round(height * zoom)))
            network_pixels = zoom * max(width, height) / max(size_of(pixels))  # for each of these
            closer = look(TiledDetector(self.detector, max(self.record.size) / network_pixels), pixels)
            before = scale.sureness(boxes_of(best))
            if scale.sureness(boxes_of(closer)) > before + min(before, _CLEAR_GAIN):
                best = closer
            elif before:
                break
            zoom = scale.closer(boxes_of(closer), zoom)
        return best


def tiled(detector: Detector, tile: float | None = None) -> AnyDetector:
    """Return a detector at this tile's scale or, without one and for our own models, at one that it finds."""
    if tile:
        return TiledDetector(detector, tile)
    return ScaleFindingDetector(detector) if detector.family.is_ours else detector
