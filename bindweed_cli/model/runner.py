"""A loaded model: a way to prepare pixels, a session and a way to decode, all chosen here, once."""

import base64
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.masks import Leaves
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.decoding import scored_boxes
from bindweed_cli.model.families import FAMILIES, has_nms, with_layout
from bindweed_cli.model.fitting import Fitted
from bindweed_cli.model.metadata import MASK_BRANCH, record_of, score_floor, stored_value
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import Device, device_of, open_session, run

_CUDA_BATCH = 8  # a CPU gains nothing from batches, and TensorRT would reserve memory for a batch of windows


class Look(NamedTuple):
    """What the network found in a picture at one size."""

    boxes: Boxes
    leaves: Leaves | None


class Runner:
    def __init__(self, onnx: bytes, source: str, device: Device, threads: int, *, zooms: bool = True) -> None:
        """Without `zooms`, the caller expects to look once. That only decides which session is opened first."""
        _keep_freed_memory()
        self.onnx, self._source, self._asked_for, self._threads = onnx, source, device, threads
        self.device, self._opening = device, threading.Lock()
        self._sessions: dict[bool, Any] = {}
        own_record = stored_value(onnx, "bindweed").decode(errors="replace")
        self._mask_branch = stored_value(onnx, MASK_BRANCH) if own_record else b""
        self.has_masks = bool(self._mask_branch)
        # A ladder that starts below zoom 1 always needs the leaves.
        session = self._session(zooms and self.has_masks and Record.from_json(own_record, source).min_zoom < 1)
        self.device, self.record = device_of(session), record_of(session, source)
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self._input, output = session.get_inputs()[0], session.get_outputs()[0]
        own = FAMILIES[self.record.family]
        if self._input.name == "image":
            self._arranged, self._channels = self._as_stored, self._input.shape[-1]
            family = own if self.record.heads or output.name == "boxes" else None
        else:
            self._arranged, self._channels = self._as_planes, self._input.shape[1]
            shape = output.shape[1:]
            if not all(isinstance(length, int) for length in shape):  # only a run shows a free output's layout
                shape = self([np.zeros((*self.record.size[::-1], 3), np.uint8)])[0][0].shape
            family = with_layout(own, shape, len(self.record.names), self.metadata)
        if not family or self._channels not in (1, 3):
            raise BindweedError(
                f"{source} is not a detector for photos: it turns {self._input.shape} into {output.shape}."
            )
        self.family = family
        if self._channels == 1:
            self.record = replace(self.record, grey=True)
        if has_nms(self.metadata):
            self.record = replace(self.record, score_floor=score_floor(onnx))
        self.batch_size = _CUDA_BATCH if self.device == "cuda" and isinstance(output.shape[0], str) else 1

    def look(self, images: Sequence[Image], size: Size | None, threshold: float, with_leaves: bool) -> list[Look]:
        """Run images of one size, stretched to `size` or else fitted to the input."""
        fitted = [self._fitted(image, size) for image in images]
        looks = []
        for one, outputs in zip(fitted, self([one.pixels for one in fitted], with_leaves), strict=True):
            leaves = None
            if with_leaves:
                logits = outputs.pop()
                stride = len(one.pixels) / logits.shape[1]
                leaves = Leaves.of(logits, (one.content[0] / stride, one.content[1] / stride))
            slots = self.family.decode(outputs, self.record, size_of(one.pixels), threshold)
            boxes = self.family.select(one.to_photo(slots.corners), slots.scores, self.record, threshold)
            np.minimum(boxes.scores, 1, out=boxes.scores)  # INT8 can round past 1
            looks.append(Look(boxes, leaves))
        return looks

    def candidates(self, image: Image, threshold: float, objectness: bool) -> Boxes:
        fitted = self._fitted(image, None)
        slots = self.family.decode(self([fitted.pixels])[0], self.record, size_of(fitted.pixels), threshold)
        scores = slots.objectness[:, None] if objectness else slots.scores
        return scored_boxes(fitted.to_photo(slots.corners), scores, threshold)

    def __call__(self, pixels: Sequence[Image], with_leaves: bool = False) -> list[list[Floats]]:
        """Return the outputs for each of some fitted pictures. `with_leaves` adds the class map's logits."""
        outputs = run(self._session(with_leaves), {self._input.name: self._arranged(pixels)})
        return [[output[index] for output in outputs] for index in range(len(pixels))]

    def __reduce__(self) -> tuple[Callable[..., "Runner"], tuple[object, ...]]:
        """Travel to a cluster's worker as the model itself, which is opened there once."""
        return _on_worker, (self.onnx, self._source, self._asked_for)

    def _session(self, with_leaves: bool) -> Any:
        with self._opening:
            if with_leaves not in self._sessions:
                # Protocol buffers that follow one another merge, so the branch joins the graph as it is read.
                model = self.onnx + base64.b64decode(self._mask_branch) if with_leaves else self.onnx
                self._sessions[with_leaves] = open_session(model, self._source, self.device, self._threads)
        return self._sessions[with_leaves]

    def _fitted(self, image: Image, size: Size | None) -> Fitted:
        if self.record.grey:
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        return self.family.fit(image, self.record, size)

    def _as_stored(self, pixels: Sequence[Image]) -> Image:
        batch = np.stack(pixels) if len(pixels) > 1 else pixels[0][None]
        return np.ascontiguousarray(batch[..., : self._channels])

    def _as_planes(self, pixels: Sequence[Image]) -> Image:
        """Give RGB planes from 0 to 1. A network whose batch is fixed gets copies to fill it."""
        planes = cv2.dnn.blobFromImages(pixels, 1 / 255, swapRB=True)[:, : self._channels]
        if isinstance(self._input.shape[0], int):
            planes = np.broadcast_to(planes, self._input.shape)
        return np.ascontiguousarray(planes, np.float16 if "float16" in self._input.type else np.float32)


@lru_cache(1)
def _on_worker(onnx: bytes, source: str, device: Device) -> Runner:
    return Runner(onnx, source, device, threads=1)


def _keep_freed_memory() -> None:
    """glibc hands back, and faults in again, each photo's buffers until it has seen a larger block freed."""
    np.empty(2**24, np.uint8)
