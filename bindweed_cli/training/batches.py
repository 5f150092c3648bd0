"""What a training step is fed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.imaging.images import Image
from bindweed_cli.synth.scene import Scene


class Batch(NamedTuple):
    pixels: Image  # (count, height, width, channels) RGB or grey bytes
    labels: Annotations
    masks: Image | None = None  # (count, height, width), as in a scene

    @staticmethod
    def of(scenes: Sequence[Scene], channels: int) -> "Batch":
        conversion = cv2.COLOR_BGR2GRAY if channels == 1 else cv2.COLOR_BGR2RGB
        pixels = np.stack([cv2.cvtColor(scene.pixels, conversion) for scene in scenes])
        labels = Annotations.gather([scene.boxes for scene in scenes])
        at_least_a_pixel = (labels.sizes * (pixels.shape[2], pixels.shape[1])).min(axis=1) >= 1
        masks = [scene.mask for scene in scenes if scene.mask is not None]
        return Batch(
            pixels.reshape(*pixels.shape[:3], channels), labels[at_least_a_pixel], np.stack(masks) if masks else None
        )

    def halves(self) -> list["Batch"]:
        halves = []
        for first in (0, 1):
            labels = self.labels[self.labels.photos % 2 == first]
            masks = None if self.masks is None else self.masks[first::2]
            halves.append(Batch(self.pixels[first::2], replace(labels, photos=labels.photos // 2), masks))
        return halves

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[2], self.pixels.shape[1]
