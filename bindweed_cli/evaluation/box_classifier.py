"""Classifying labelled boxes with a two-stage model, and the second paper's five measures. This needs no torch."""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx.utils import Extractor

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import read_labelled
from bindweed_cli.model.fitting import fit
from bindweed_cli.model.locating import is_onnx, locate_model
from bindweed_cli.model.session import Device, open_session


class Examined(NamedTuple):
    """A row for each box."""

    features: Floats  # each stage's mean over the box, at unit length
    classes: Floats  # the ELM's probabilities, or the softmax's in a model that has no ELM yet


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

    def examine(self, dataset: Dataset) -> Examined:
        """Examine a set's labelled boxes, in their order."""

        def examine_photo(index: int) -> Examined:
            fitted = fit(read_labelled(dataset.photos[index], self.record.working_size), self.record)
            corners = dataset.labels.of_photo(index).pixels(*fitted.content).astype(np.float32)
            return Examined(*self._session.run(None, {"image": fitted.pixels[None], "proposals": corners}))

        parts = in_streams(examine_photo, np.unique(dataset.labels.photos).tolist())
        return Examined(*map(np.concatenate, zip(*parts, strict=True)))


def _not_two_stage(model: StrPath) -> BindweedError:
    return BindweedError(f"{model} is not a two-stage model. Make one with `bindweed twostage train`.")


class Measures(NamedTuple):
    """Fractions, or None where there is nothing to divide by."""

    sensitivity: float | None
    specificity: float | None
    accuracy: float | None
    f_score: float | None
    mcc: float  # Matthews' correlation: 0 for any constant answer

    @staticmethod
    def of(truth: Flags, predicted: Flags) -> "Measures":
        spared, false_alarms, missed, found = np.bincount(2 * truth + predicted, minlength=4).tolist()
        margins = (found + missed) * (found + false_alarms) * (spared + missed) * (spared + false_alarms)
        return Measures(
            _share(found, missed),
            _share(spared, false_alarms),
            _share(found + spared, missed + false_alarms),
            _share(2 * found, missed + false_alarms),
            (found * spared - missed * false_alarms) / (math.sqrt(margins) or 1),
        )


def _share(right: int, wrong: int) -> float | None:
    return right / (right + wrong) if right + wrong else None
