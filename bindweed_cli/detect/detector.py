"""Detectors turn photos into boxes. This one shows a model the whole photo at once."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.masks import Leaves, Masks
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import batched, cores
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.decoding import scored_boxes
from bindweed_cli.model.fitting import Fitted
from bindweed_cli.model.locating import bundled_folder, fitting_names, is_onnx, locate_model, read_darknet_model
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Runner
from bindweed_cli.model.session import Device, has_nvidia_driver


class AnyDetector(ABC):
    """Call it on a photo; several threads may do so at once."""

    record: Record
    has_masks: bool
    batch_size = 1

    @property
    def names(self) -> Names:
        return self.record.names

    @property
    def needs_colour(self) -> bool:
        return not self.record.grey

    def __call__(self, image: Image | Picture, threshold: float | None = None) -> Boxes:
        """Find the objects in BGR or grey bytes, best first. The threshold defaults to the model's."""
        return self.batch([image], threshold)[0]

    def batch(self, images: Sequence[Image | Picture] | Image, threshold: float | None = None) -> list[Boxes]:
        """Do the same for a list of images of any sizes, or an array of (count, height, width, 3)."""
        threshold = self.record.threshold if threshold is None else threshold
        batches = batched(map(Picture.of, images), self.batch_size)
        return [boxes for pictures in batches for boxes in self._detect(pictures, threshold)]

    def segment(self, image: Image | Picture, threshold: float | None = None) -> Masks:
        """Find the plants with their leaves."""
        self.require_masks()
        return self._segment(Picture.of(image), self.record.threshold if threshold is None else threshold)

    def require_masks(self) -> None:
        if not self.has_masks:
            raise BindweedError("This model gives no masks. Those that `bindweed train` makes with `swift` do.")

    @abstractmethod
    def needed_size(self, photo: Size) -> Size:
        """Return the least size at which a photo must be decoded."""

    @abstractmethod
    def _detect(self, pictures: list[Picture], threshold: float) -> list[Boxes]: ...

    @abstractmethod
    def _segment(self, picture: Picture, threshold: float) -> Masks: ...


class Detector(AnyDetector):
    """A loaded model."""

    def __init__(self, onnx: bytes, source: str, device: Device = "auto", threads: int | None = None) -> None:
        runner = Runner(onnx, source, device, threads or cores())
        self._runner, self._asked_for = runner, device
        self._stretch_to: Size | None = None
        self.family, self.device, self.batch_size = runner.family, runner.device, runner.batch_size
        self.record = replace(runner.record, grey=True) if runner.channels == 1 else runner.record
        self.metadata, self.has_masks = runner.metadata, runner.has_masks

    @property
    def checksum(self) -> int:
        return zlib.crc32(self._runner.onnx)

    def at_size(self, size: ArrayLike) -> "Detector":
        """Return this detector with photos stretched to another (width, height)."""
        width, height = np.asarray(size).round().clip(1, self.record.size if self.record.fixed_input else None).tolist()
        return _variant(self, self.record, (int(width), int(height)))

    def needed_size(self, photo: Size) -> Size:
        if not self.family.is_ours:
            return photo
        return self._stretch_to or self.record.working_size(photo)

    def candidates(self, image: Image, threshold: float, *, objectness: bool = False) -> Boxes:
        """Return every box and class above the threshold, before any is suppressed or clipped.

        With `objectness`, return each box once, as class 0, scored by that alone.
        """
        fitted = self._fitted(Picture.of(image))
        slots = self.family.decode(self._runner([fitted.pixels])[0], self.record, size_of(fitted.pixels), threshold)
        scores = slots.objectness[:, None] if objectness else slots.scores
        return scored_boxes(fitted.to_photo(slots.corners), scores, threshold)

    def __reduce__(self) -> tuple[Callable[..., "Detector"], tuple[object, ...]]:
        """Travel to a cluster's worker as the model itself, which is opened there once."""
        return _on_worker, (self._runner.onnx, self._runner.source, self._asked_for, self.record, self._stretch_to)

    def _detect(self, pictures: list[Picture], threshold: float) -> list[Boxes]:
        found = []
        for _, same_shape in groupby(map(self._fitted, pictures), key=lambda one: one.pixels.shape):
            group = list(same_shape)
            outputs = self._runner([one.pixels for one in group])
            found += [self._boxes(own, one, threshold) for own, one in zip(outputs, group, strict=True)]
        return found

    def _segment(self, picture: Picture, threshold: float) -> Masks:
        fitted = self._fitted(picture)
        outputs, logits = self._runner.with_masks(fitted.pixels)
        stride = len(fitted.pixels) / logits.shape[1]
        leaves = Leaves.of(logits, (fitted.content[0] / stride, fitted.content[1] / stride))
        return Masks(self._boxes(outputs, fitted, threshold), leaves, picture.size, len(self.names))

    def _fitted(self, picture: Picture) -> Fitted:
        pixels = picture.pixels
        if self.record.grey:
            pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        return self.family.fit(pixels, self.record, self._stretch_to)

    def _boxes(self, outputs: Sequence[Floats], fitted: Fitted, threshold: float) -> Boxes:
        slots = self.family.decode(outputs, self.record, size_of(fitted.pixels), threshold)
        return self.family.select(fitted.to_photo(slots.corners), slots.scores, self.record, threshold)


def _variant(detector: Detector, record: Record, stretch_to: Size | None) -> Detector:
    other = object.__new__(Detector)
    vars(other).update(vars(detector), record=record, _stretch_to=stretch_to)
    return other


def _on_worker(onnx: bytes, source: str, device: Device, record: Record, stretch_to: Size | None) -> Detector:
    return _variant(_opened_once(onnx, source, device, 1), record, stretch_to)


_opened_once = lru_cache(1)(Detector)


def load(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: StrPath | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Detector:
    """Load an `.onnx` file, a Darknet `.cfg`, a training run's folder, or a bundled model by name.

    The default is the bundled sugar beet model.
    A cfg's `weights` and `names` default to the files with its stem. `threads` defaults to every core.
    """
    if model is None and not weights:
        return _bundled(names, device, threads)
    path = locate_model(model or bundled_folder() / f"{DEFAULT_MODEL}.cfg", ".cfg" if weights else ".onnx")
    if not is_onnx(path):
        return Detector(read_darknet_model(path, weights, names).to_onnx(), str(path), device, threads)
    if weights:
        raise BindweedError(f"{path} holds its own weights. Separate weights go with a .cfg.")
    detector = Detector(path.read_bytes(), str(path), device, threads)
    if names:
        detector.record = replace(detector.record, names=fitting_names(names, len(detector.names), path))
    return detector


def _bundled(names: StrPath | None, device: Device, threads: int | None) -> Detector:
    """8-bit arithmetic is the faster on a CPU, but not on a GPU."""
    if device != "cpu" and (device != "auto" or has_nvidia_driver()):
        detector = load(bundled_folder() / f"{DEFAULT_MODEL}.onnx", names=names, device=device, threads=threads)
        if detector.device != "cpu":
            return detector
    return load(bundled_folder() / f"{DEFAULT_MODEL}-int8.onnx", names=names, device="cpu", threads=threads)
