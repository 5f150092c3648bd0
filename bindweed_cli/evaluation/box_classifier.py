"""A two-stage model's view of given boxes. This runs without torch."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx.utils import Extractor

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import read_labelled
from bindweed_cli.imaging.images import Image
from bindweed_cli.model.fitting import fit
from bindweed_cli.model.locating import is_onnx, locate_model
from bindweed_cli.model.session import Device, open_session


class Examined(NamedTuple):
    """A row for each box."""

    features: Floats  # each stage's mean over the box, at unit length
    softmax: Floats  # the detector's own probability of each class
    classes: Floats  # the ELM's, or the softmax's again in a model that has no ELM yet


class BoxClassifier:
    """The part of a two-stage model that follows its proposals, fed other boxes in their place."""

    def __init__(self, model: bytes, source: str, device: Device = "auto", threads: int = 1) -> None:
        whole = Detector(model, source, "cpu", 1)
        self.record, self.has_elm = whole.record, "elm" in whole.metadata
        if self.record.family != "twostage":
            raise _not_two_stage(source)
        part = Extractor(onnx.load_from_string(model)).extract_model(["image", "proposals"], list(Examined._fields))
        self._session = open_session(part.SerializeToString(), source, device, threads)

    @staticmethod
    def load(model: StrPath, device: Device = "auto", threads: int = 1) -> "BoxClassifier":
        path = locate_model(model)
        if not is_onnx(path):
            raise _not_two_stage(model)
        return BoxClassifier(path.read_bytes(), str(path), device, threads)

    def __call__(self, image: Image, boxes: Boxes) -> Examined:
        """Examine one or more boxes in BGR bytes."""
        fitted = fit(image, self.record)
        corners = boxes.pixels(*fitted.content).astype(np.float32)
        return Examined(*self._session.run(None, {"image": fitted.pixels[None], "proposals": corners}))

    def examine(self, dataset: Dataset) -> Examined:
        """Examine a set's labelled boxes, in their order."""

        def examine_photo(index: int) -> Examined:
            return self(read_labelled(dataset.photos[index], self.record.working_size), dataset.labels.of_photo(index))

        parts = in_streams(examine_photo, np.unique(dataset.labels.photos).tolist())
        return Examined(*map(np.concatenate, zip(*parts, strict=True)))


def _not_two_stage(model: StrPath) -> BindweedError:
    return BindweedError(f"{model} is not a two-stage model. Make one with `bindweed twostage train`.")
