"""A Darknet model as one ONNX file, and what INT8 costs it."""

import statistics
import timeit
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import StrPath
from bindweed_cli.darknet.cfg import with_values
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.locating import DarknetModel, is_onnx, locate_model, read_darknet_model
from bindweed_cli.model.provenance import already_learned


class Measures(NamedTuple):
    map: float | None
    ms: float  # a photo, on the CPU


def model_to_export(
    model: StrPath,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    size: Size | None = None,
    crops: Sequence[str] = (),
) -> DarknetModel:
    cfg = locate_model(model, ".cfg")
    if is_onnx(cfg):
        raise BindweedError(f"{model} is already an export. Give the .cfg that it was made from.")
    found = read_darknet_model(cfg, weights, names)
    found = replace(found, record=found.record.with_crops(crops))
    if not size or size == found.record.size:
        return found
    text = with_values(found.network.text, [(found.network.net, {"width": size[0], "height": size[1]})])
    resized = parse_network(text, found.network.source)
    # Its accuracy was measured at the other size.
    return replace(found, network=resized, record=replace(found.record, size=size, accuracy=None))


def to_int8(model: DarknetModel, dataset: StrPath, *, symmetric: bool = False) -> tuple[bytes, dict[str, Measures]]:
    """Calibrate on the set's training photos, and score on its validation ones, or else on all, if the labels fit."""
    from bindweed_cli.model.export.quantisation import quantise

    model.network.require_heads()
    parts = Reader().splits(dataset, "train").values()
    photos = [photo.path for part in parts for photo in part.photos + part.unlabelled if photo.exists]
    if not photos:
        raise BindweedError(f"{dataset} has no photos to calibrate on.")
    forms = {"float": model.to_onnx(), "int8": quantise(model, photos, symmetric=symmetric)}
    try:
        valid = conformed(Reader().load([dataset], "valid").with_pixels(), model.record.names, model.network.source)
    except BindweedError:
        valid = None
        notes.warning(f"mAP is not measured: `bindweed map` finds no sound labels for this model in {dataset}.")
    if valid and (learned := already_learned(model.record, [photo.path for photo in valid.photos])):
        notes.warning(f"The model was trained on {plural(len(learned), 'scored photo')}. New ones will score less.")
    return forms["int8"], {name: _measure(onnx, photos[0], valid) for name, onnx in forms.items()}


def _measure(onnx: bytes, photo: str, valid: Dataset | None) -> Measures:
    detector = Detector(onnx, "the export", "cpu")
    scores = valid and score_model(onnx, valid, "cpu")
    picture = Picture.read(photo, detector.needed_size)
    seconds = timeit.repeat(lambda: detector(picture), number=1, repeat=15)
    return Measures(scores.map if scores else None, 1000 * statistics.median(seconds))
