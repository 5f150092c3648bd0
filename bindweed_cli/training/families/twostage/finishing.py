"""The last step of training: an ELM on the detector's features joins in the choice of class."""

import json
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.detect.box_classifier import BoxClassifier
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.model.graph import Nodes
from bindweed_cli.model.session import Device
from bindweed_cli.training.run import working_threshold
from bindweed_cli.twostage.elm import ELMClassifier
from bindweed_cli.twostage.tuning import Fitness, Settings, tune

MODEL = "best.onnx"
_PREFIX = "elm_"
_SHARPNESS = 8.0  # turns outputs near 0 and 1 into odds
_MOST_BOXES, _MOST_PHOTOS = 6000, 1500


class Finished(NamedTuple):
    settings: Settings
    seconds: float  # of tuning and fitting
    map: float
    threshold: float


def finish(
    out: OutputFolder, dataset: Dataset, valid: Dataset, fitness: Fitness, device: Device, seed: int
) -> Finished:
    """Add a tuned ELM to the run's best detector."""
    path, dataset = out.path / MODEL, _affordable(dataset, np.random.default_rng(seed))
    notes.info(f"Tuning the ELM on {plural(len(dataset.labels), 'box')}.")
    classifier, labels = BoxClassifier(trained := path.read_bytes(), str(path), device), dataset.labels
    features = classifier.examine(dataset).features
    before = time.monotonic()
    settings = tune(features, labels.classes, labels.photos, seed, fitness)
    elm, seconds = settings.fitted(features, labels.classes, seed), time.monotonic() - before
    add_elm(model := onnx.load_from_string(trained), elm, len(dataset.names))
    scores = score_model(model.SerializeToString(), valid, device)
    record = replace(classifier.record, threshold=working_threshold(scores))
    metadata = {one.key: one.value for one in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"bindweed": record.to_json(), "elm": json.dumps(settings._asdict())})
    out.write(MODEL, model.SerializeToString())
    return Finished(settings, seconds, scores.map, record.threshold)


def add_elm(model: onnx.ModelProto, elm: ELMClassifier, classes: int) -> None:
    """Put this ELM between the model's `features` and its `classes`, in place of any earlier one."""
    added, graph = Nodes(prefix=_PREFIX), model.graph
    op, constant = added.op, added.constant
    weights, bias = np.zeros((elm.units, classes)), np.full(classes, -1e4)  # a class never seen is never chosen
    weights[:, elm.classes_], bias[elm.classes_] = _SHARPNESS * elm.output_weights_, _SHARPNESS * elm.output_bias_
    hidden = op("Relu", op("Gemm", "features", constant(elm.hidden_weights_), constant(elm.hidden_bias_)))
    added.named(op("Softmax", op("Gemm", hidden, constant(weights), constant(bias))), "classes", ())
    kept = [node for node in graph.node if not node.name.startswith(_PREFIX)]
    nodes = [one for node in kept for one in (added.nodes if node.name == "classes" else [node])]
    constants = [one for one in graph.initializer if not one.name.startswith(_PREFIX)] + added.constants
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, constants, value_info=graph.value_info)
    )


def _affordable(dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Draw from a large set as many photos as the ELM needs, those with rare classes first."""
    labels, rarity = dataset.labels, np.zeros(len(dataset.photos))
    np.maximum.at(rarity, labels.photos, 1 / dataset.class_counts[labels.classes])
    order = np.argsort(-rarity / rng.exponential(size=len(rarity)))[:_MOST_PHOTOS]
    boxes = np.bincount(labels.photos, minlength=len(rarity))[order]
    return dataset.subset(np.isin(range(len(rarity)), order[np.cumsum(boxes) - boxes < _MOST_BOXES]))
