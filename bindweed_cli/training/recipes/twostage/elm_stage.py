"""The last step of training: an ELM on the detector's features joins in the choice of class."""

import json
import time

import numpy as np
import onnx

from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.evaluation.box_classifier import BoxClassifier
from bindweed_cli.model.export.graph import Nodes
from bindweed_cli.model.session import Device
from bindweed_cli.training.data import Data
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.validation import measure
from bindweed_cli.twostage.kernel_elm import KernelELM, tune

_MODEL, _PREFIX = "best.onnx", "elm_"
_SHARPNESS = 8.0  # turns outputs near 0 and 1 into logits
_MOST_BOXES, _MOST_PHOTOS = 6000, 1500


def fit_elm(out: OutputFolder, data: Data, settings: Settings, device: Device) -> dict[str, float]:
    """Add a tuned ELM to a run's best detector. Return its settings, and the seconds of tuning and fitting."""
    path, dataset = out.path / _MODEL, _affordable(data.train, np.random.default_rng(settings.seed))
    notes.info(f"Tuning the ELM on {plural(len(dataset.labels), 'box')}.")
    trained, labels = path.read_bytes(), dataset.labels
    classifier = BoxClassifier(trained, str(path), device)
    features = classifier.examine(dataset).features
    before = time.monotonic()
    tuned = tune(features, labels.classes, labels.photos, settings.seed, settings.fitness)
    elm, seconds = tuned.fitted(features, labels.classes), time.monotonic() - before
    model, summary = onnx.load_from_string(trained), {"units": len(elm.centres), **tuned._asdict()}
    add_elm(model, elm, len(dataset.names))
    record, _ = measure(model.SerializeToString(), data.train, data.valid, device)
    metadata = {one.key: one.value for one in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"bindweed": record.to_json(), "elm": json.dumps(summary)})
    out.write(_MODEL, model.SerializeToString())
    return summary | {"seconds": seconds}


def add_elm(model: onnx.ModelProto, elm: KernelELM, classes: int) -> None:
    """Put this ELM between the model's `features` and its `classes`, in place of any earlier one."""
    added, graph = Nodes(prefix=_PREFIX), model.graph
    op, constant = added.op, added.constant
    points = op("Mul", op("Sub", "features", constant(elm.origin)), constant(elm.scale))
    products = op("Gemm", points, constant(elm.centres), constant(np.square(elm.centres).sum(axis=1) / -2), transB=1)
    hidden = op("Exp", op("Sub", products, op("Mul", op("ReduceSumSquare", points, axes=[1]), constant(0.5))))
    seen = np.flatnonzero(elm.bias)
    weights, bias = np.zeros((len(elm.centres), classes)), np.full(classes, -1e4)  # a class never seen is never chosen
    weights[:, seen], bias[seen] = _SHARPNESS * elm.weights[:, seen], _SHARPNESS * elm.bias[seen]
    added.named(op("Softmax", op("Gemm", hidden, constant(weights), constant(bias))), "classes", ())
    kept = [node for node in graph.node if not node.name.startswith(_PREFIX)]
    place = [node.name for node in kept].index("classes")
    nodes = [*kept[:place], *added.nodes, *kept[place + 1 :]]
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
