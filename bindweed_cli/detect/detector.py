"""A model that turns arrays into boxes."""

import zlib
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
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import batched, cores
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.decoding import decode, decode_proposals
from bindweed_cli.model.fitting import Fitted, fit
from bindweed_cli.model.locating import fitting_names, is_onnx, locate_model, read_darknet_model
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import PROVIDERS, Device, has_nvidia_driver, open_session
from bindweed_cli.model.suppression import suppress

_GPU_BATCH = 8


class Detector:
    """A loaded model. Call it on a photo's pixels; several threads may do so at once."""

    def __init__(self, onnx: bytes, source: str, device: Device = "auto", threads: int | None = None) -> None:
        self._opened_from = onnx, source, device
        self._session = open_session(onnx, source, device, threads or cores())
        self.checksum = zlib.crc32(onnx)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if "bindweed" not in self.metadata:
            raise BindweedError(f"{source} was not written by bindweed. Make it with `bindweed export MODEL.cfg`.")
        self.record = Record.from_json(self.metadata["bindweed"], source)
        self._channels = self._session.get_inputs()[0].shape[3]
        if not (self.record.heads or self.record.two_stage) or self._channels not in (1, 3):
            raise BindweedError(f"{source} is not a detector for photos: it needs a head, and 1 or 3 channels.")
        self.device = next(name for name, used in PROVIDERS.items() if used == self._session.get_providers()[0])

    @property
    def names(self) -> Names:
        return self.record.names

    @property
    def batch_size(self) -> int:
        return 1 if self.device == "cpu" or self.record.two_stage else _GPU_BATCH  # a CPU gains nothing from batches

    def __call__(self, image: Image, threshold: float | None = None) -> Boxes:
        """Find the objects in BGR or grey bytes, best first. The threshold defaults to the model's."""
        return self.batch([image], threshold)[0]

    def batch(self, images: Sequence[Image] | Image, threshold: float | None = None) -> list[Boxes]:
        """Do the same for a list of images of any sizes, or an array of (count, height, width, 3)."""
        threshold = self.record.threshold if threshold is None else threshold
        found = []
        for some in batched(images, self.batch_size):
            fitted = [fit(self._prepared(image), self.record) for image in some]
            for _, same_shape in groupby(fitted, key=lambda one: one.pixels.shape):
                group = list(same_shape)
                pixels = np.stack([one.pixels for one in group]) if len(group) > 1 else group[0].pixels[None]
                outputs = self._session.run(None, {"image": np.ascontiguousarray(pixels[..., : self._channels])})
                found += [self._boxes(heads, one, threshold) for one, *heads in zip(group, *outputs, strict=True)]
        return found

    def at_size(self, size: ArrayLike) -> "Detector":
        """Return this detector with photos stretched to another (width, height)."""
        unit = self.record.stride if self.record.as_darknet else 1  # the fast path pads to the stride itself
        width, height = (max(1, round(side / unit)) * unit for side in np.asarray(size).tolist())
        return _with_record(self, replace(self.record, size=(width, height), letterbox=False))

    def __reduce__(self) -> tuple[Callable[..., "Detector"], tuple[object, ...]]:
        """Travel to a cluster's worker as the model itself, which is opened there once."""
        return _on_worker, (*self._opened_from, self.record)

    def needed_size(self, photo: Size) -> Size:
        """Return the least size at which a photo must be decoded."""
        return photo if self.record.as_darknet else self.record.working_size(photo)

    def _prepared(self, image: Image) -> Image:
        is_array = isinstance(image, np.ndarray)
        if (
            not is_array
            or image.dtype != np.uint8
            or image.ndim < 2
            or not image.size
            or image.shape[2:] not in _DEPTHS
        ):
            given = f"{image.dtype} of shape {image.shape}" if is_array else type(image).__name__
            raise BindweedError(f"An image must be a uint8 array of (height, width, 3) in BGR order, not {given}.")
        if (conversion := _DEPTHS[image.shape[2:]]) is not None:
            image = cv2.cvtColor(image, conversion)
        if self._channels == 1:
            return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        return image

    def _boxes(self, outputs: list[Floats], fitted: Fitted, threshold: float) -> Boxes:
        if self.record.two_stage:
            candidates = decode_proposals(outputs[0], outputs[1], threshold)
        else:
            candidates = decode(outputs, self.record.heads, size_of(fitted.pixels), threshold)
        boxes = suppress(replace(candidates, xyxy=fitted.to_photo(candidates.xyxy)), self.record.nms_beta)
        return boxes if self.record.as_darknet else boxes.clipped()


def _with_record(detector: Detector, record: Record) -> Detector:
    other = object.__new__(Detector)
    vars(other).update(vars(detector), record=record)
    return other


def _on_worker(onnx: bytes, source: str, device: Device, record: Record) -> Detector:
    return _with_record(_opened_once(onnx, source, device, 1), record)


_opened_once = lru_cache(1)(Detector)
_DEPTHS = {(): cv2.COLOR_GRAY2BGR, (1,): cv2.COLOR_GRAY2BGR, (3,): None, (4,): cv2.COLOR_BGRA2BGR}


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
    if model is None:  # 8-bit arithmetic is the faster on a CPU, but not on a GPU
        on_cpu = device == "cpu" or not has_nvidia_driver()
        model = f"{DEFAULT_MODEL}-int8" if on_cpu and not weights else DEFAULT_MODEL
    path = locate_model(model, ".cfg" if weights else ".onnx")
    if not is_onnx(path):
        return Detector(read_darknet_model(path, weights, names).to_onnx(), str(path), device, threads)
    if weights:
        raise BindweedError(f"{path} holds its own weights. Separate weights go with a .cfg.")
    detector = Detector(path.read_bytes(), str(path), device, threads)
    if names:
        detector.record = replace(detector.record, names=fitting_names(names, len(detector.names), path))
    return detector
