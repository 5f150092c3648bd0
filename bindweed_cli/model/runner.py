"""A loaded model: a way to prepare pixels, a session and a way to decode, all chosen here, once."""

import base64
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image
from bindweed_cli.model.decoding import decode_columns, decode_rows
from bindweed_cli.model.families import FAMILIES, without_suppression
from bindweed_cli.model.metadata import MASK_BRANCH, is_end_to_end, record_of
from bindweed_cli.model.session import Device, device_of, open_session, run

_CUDA_BATCH = 8  # a CPU gains nothing from batches, and TensorRT would reserve memory for a batch of windows


class Runner:
    def __init__(self, onnx: bytes, source: str, device: Device, threads: int) -> None:
        _keep_freed_memory()
        self.onnx, self.source = onnx, source
        self._session = open_session(onnx, source, device, threads)
        self.device = device_of(self._session)
        self._open_with_masks = partial(open_session, source=source, device=self.device, threads=threads)
        self._mask_session: Any = None
        self._opening = threading.Lock()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.has_masks = MASK_BRANCH in self.metadata
        self.record = record_of(self._session, source)
        self.family = FAMILIES[self.record.family]
        self._input, output = self._session.get_inputs()[0], self._session.get_outputs()[0]
        if self._input.name == "image":
            self._arranged, self.channels = self._as_stored, self._input.shape[-1]
            has_boxes = bool(self.record.heads) or output.name == "boxes"
        elif is_end_to_end(self.metadata):
            self._arranged, self.channels = self._as_planes, self._input.shape[1]
            self.family = self.family._replace(decode=decode_rows, select=without_suppression)
            has_boxes = _fits(output.shape, 2, 6)
        else:
            self._arranged, self.channels = self._as_planes, self._input.shape[1]
            self.family = self.family._replace(decode=decode_columns)
            has_boxes = _fits(output.shape, 1, 4 + len(self.record.names))
        if not has_boxes or self.channels not in (1, 3):
            raise BindweedError(f"{source} is not a detector for photos: it needs a head, and 1 or 3 channels.")
        self.batch_size = _CUDA_BATCH if self.device == "cuda" and isinstance(output.shape[0], str) else 1

    def __call__(self, pixels: Sequence[Image]) -> list[Sequence[Floats]]:
        """Return the outputs for each of some fitted pictures of one size."""
        outputs = run(self._session, {self._input.name: self._arranged(pixels)})
        return [[output[index] for output in outputs] for index in range(len(pixels))]

    def with_masks(self, pixels: Image) -> tuple[Sequence[Floats], Floats]:
        """Return one picture's outputs, and its (1 + classes, rows, columns) logits."""
        with self._opening:
            if self._mask_session is None:
                # Protocol buffers that follow one another merge, so the branch joins the graph as it is read.
                self._mask_session = self._open_with_masks(self.onnx + base64.b64decode(self.metadata[MASK_BRANCH]))
        *outputs, logits = run(self._mask_session, {self._input.name: self._arranged([pixels])})
        return [output[0] for output in outputs], logits[0]

    def _as_stored(self, pixels: Sequence[Image]) -> Image:
        batch = np.stack(pixels) if len(pixels) > 1 else pixels[0][None]
        return np.ascontiguousarray(batch[..., : self.channels])

    def _as_planes(self, pixels: Sequence[Image]) -> Image:
        """Give RGB planes from 0 to 1. A network whose batch is fixed gets copies to fill it."""
        planes = cv2.dnn.blobFromImages(pixels, 1 / 255, swapRB=True)[:, : self.channels]
        if isinstance(self._input.shape[0], int):
            planes = np.broadcast_to(planes, self._input.shape)
        return np.ascontiguousarray(planes, np.float16 if "float16" in self._input.type else np.float32)


def _keep_freed_memory() -> None:
    """glibc hands back, and faults in again, each photo's buffers until it has seen a larger block freed."""
    np.empty(2**24, np.uint8)


def _fits(shape: Sequence[int | str], axis: int, length: int) -> bool:
    return len(shape) == 3 and (shape[axis] == length or not isinstance(shape[axis], int))
