"""The weights that a new YOLO starts from."""

from pathlib import Path

import numpy as np

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.names import Names, are_numbered
from bindweed_cli.darknet.network import Network, read_network
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights, read_weights
from bindweed_cli.model.locating import bundled_folder, class_names, is_onnx, locate_model, names_file_of
from bindweed_cli.model.record import Record
from bindweed_cli.training.settings import Settings

IMAGENET, SCRATCH = "imagenet", "none"
_DEFAULTS = {"swift": str(bundled_folder() / f"{DEFAULT_MODEL}.cfg"), "resnet18": IMAGENET}


def starting_weights(settings: Settings, network: Network, names: Names) -> Weights:
    """Read a whole or backbone file for this network, another model, or ImageNet's weights."""
    init = start_of(settings)
    if init == SCRATCH:
        return Weights({})
    if init == IMAGENET:
        from bindweed_cli.training.imagenet import resnet18_weights  # only this start needs the hub

        return resnet18_weights(network)
    cfg, weights = _files(init)
    return _from_model(cfg, weights, network, names) if cfg.is_file() else read_weights(weights, network, backbone=True)


def start_record(settings: Settings) -> Record | None:
    """Return the record of the model that a run starts from, if it starts from one."""
    init = start_of(settings)
    if init in (SCRATCH, IMAGENET) or not (cfg := _files(init)[0]).is_file():
        return None
    network = read_network(cfg)
    return Record.of(network, class_names(network, names_file_of(cfg, network.classes))) if network.heads else None


def start_of(settings: Settings) -> str:
    if settings.init or settings.recipe == "twostage":
        return settings.init or SCRATCH
    if not settings.model:
        return _DEFAULTS.get(settings.arch, SCRATCH)
    return settings.model if locate_model(settings.model, ".cfg").with_suffix(".weights").is_file() else SCRATCH


def _files(init: str) -> tuple[Path, Path]:
    """Return a start's cfg, which need not exist, and its weights."""
    path = Path(init)
    if path.is_file() and path.suffix.lower() not in (".cfg", ".onnx"):
        return path.with_suffix(".cfg"), path
    cfg = locate_model(init, ".cfg")
    if is_onnx(cfg):
        raise BindweedError(f"{init} is an export, and cannot be trained. Start from its .weights file.")
    return cfg, cfg.with_suffix(".weights")


def _from_model(cfg: Path, weights: Path, network: Network, names: Names) -> Weights:
    """Take every layer of the same shape. The last ones are made to fit, so finding plants is not learned again."""
    start, own = read_network(cfg), network.convolutions
    parts = dict(read_weights(weights, start, backbone=True).convolutions)
    if start.heads:
        blend = _class_blend(names, class_names(start, names_file_of(cfg, start.classes)))
        # How many values come before the classes', in each slot.
        leading = {head.sources[0]: 5 for head in start.heads.values() if not head.decoding.gaussian}
        leading |= {} if start.mask_layer is None else {start.mask_layer: 1}
        for index in leading.keys() & parts.keys():
            bias, norm, kernel = parts[index]
            if norm is None:
                bias, kernel = (_with_classes(one, leading[index], blend) for one in (bias, kernel))
                parts[index] = ConvolutionWeights(bias, None, kernel)
    fitting = {
        index: part
        for index, part in parts.items()
        if index in own and part.kernel.shape == own[index].kernel and (part.norm is not None) == own[index].batch_norm
    }
    if not fitting:
        raise BindweedError(
            f"No layer of {weights} fits {network.source}. Start from weights of the same network, or use --init none."
        )
    notes.info(f"Starting from {len(fitting)} of {len(own)} convolutions of {weights.name}.")
    return Weights(fitting)


def _class_blend(names: Names, start: Names) -> Floats:
    """Return each class as a blend of the start's classes: the one of the same name, or else their mean."""
    if len(names) == len(start) and (are_numbered(names) or are_numbered(start)):
        return np.eye(len(names))
    is_same = np.array(names)[:, None] == np.array(start)
    return np.where(is_same.any(axis=1, keepdims=True), is_same, 1 / len(start))


def _with_classes(filters: Floats, leading: int, blend: Floats) -> Floats:
    slots = filters.reshape(-1, leading + blend.shape[1], filters[0].size)
    changed = np.concatenate([slots[:, :leading], blend @ slots[:, leading:]], axis=1)
    return changed.reshape(-1, *filters.shape[1:]).astype(np.float32)
