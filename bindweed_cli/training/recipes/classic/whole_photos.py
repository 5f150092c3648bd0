"""Whole training photos, augmented as a Darknet cfg asks."""

import cv2
import numpy as np

from bindweed_cli.darknet.network import Network
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.scene import Scene, collage, view

_STEPS_PER_SIZE = 10


class WholePhotos:
    def __init__(self, store: PhotoStore, network: Network) -> None:
        self._store, self._network, self._originals = store, network, Originals(store)
        net, head = network.net, network.sections[network.outputs[-1]]
        self.hue, self.saturation, self.exposure = (
            net.number("hue", 0),
            net.number("saturation", 1),
            net.number("exposure", 1),
        )
        self._flips, self._makes_mosaics = net.switch("flip", True), net.switch("mosaic")
        self._jitter, self._zoom = head.number("jitter", 0.2), head.number("resize", 1)
        if not 0 <= self._jitter < 0.5:
            raise head.error("jitter", "jitter must be at least 0 and below 0.5.")
        self._most_labels, random = head.integer("max", 200), head.number("random", 0)
        self.size_factor, self._size_step = 1.4 if random == 1 else random or 1, net.integer("resize_step", 32)

    def size_at(self, step: int) -> Size:
        """Return the input size, which `random` changes every ten steps."""
        _, height, width = self._network.input
        if self.size_factor == 1:
            return width, height
        factor = _either_way(np.random.default_rng(step // _STEPS_PER_SIZE), self.size_factor)
        unit = int(np.lcm(self._size_step, self._network.stride))
        return max(1, round(width * factor / unit)) * unit, max(1, round(height * factor / unit)) * unit

    def batch(self, rng: np.random.Generator, count: int, size: Size) -> list[Scene]:
        make = self._mosaic if self._makes_mosaics and rng.random() < 0.5 else self._frame
        return [make(rng, size) for _ in range(count)]

    def _frame(self, rng: np.random.Generator, size: Size) -> Scene:
        photo = int(rng.integers(len(self._store)))
        original = self._originals.scene(photo, self._network.mask_layer is not None)
        image, labels = original.pixels, original.boxes
        whole = np.array(size_of(image))
        before, after = rng.uniform(-self._jitter, self._jitter, (2, 2)) * whole
        window = (whole - before - after) * _either_way(rng, self._zoom)
        if self._network.letterbox:
            window = window / whole * size * (whole / size).max()
        zoom = size / window
        corner = ((whole + before - after) / 2 - window / 2) * zoom
        kept = Scene(image, labels[rng.permutation(len(labels))[: self._most_labels]], mask=original.mask)
        scene = view(kept, size, corner, zoom, self._flips and int(rng.integers(2)))
        scene.pixels = self._recoloured(scene.pixels, rng)
        return scene

    def _mosaic(self, rng: np.random.Generator, size: Size) -> Scene:
        x, y = (rng.uniform(0.2, 0.8, 2) * size).astype(int)
        quarters = ((0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size))
        return collage([(self._frame(rng, size), quarter) for quarter in quarters])

    def _recoloured(self, image: Image, rng: np.random.Generator) -> Image:
        levels = np.arange(256)
        if (self.hue, self.saturation, self.exposure) == (0, 1, 1):
            return image
        hue = (levels + round(180 * rng.uniform(-1, 1) * self.hue)) % 180
        gains = [(levels * _either_way(rng, most)).clip(0, 255) for most in (self.saturation, self.exposure)]
        table = np.stack([hue, *gains], axis=1).astype(np.uint8)[:, None]
        return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR)


def _either_way(rng: np.random.Generator, most: float) -> float:
    """Return a factor between 1 and `most`, or its inverse."""
    return float((1 + rng.random() * (max(most, 0.01) - 1)) ** rng.choice([-1, 1]))
