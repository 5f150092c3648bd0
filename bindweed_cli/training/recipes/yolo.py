"""A new YOLO: its network, working size and anchors, and the weights that it starts from."""

from pathlib import Path

import numpy as np

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names, are_numbered, numbered
from bindweed_cli.darknet.architectures import ARCHITECTURES, write_cfg
from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights, read_weights
from bindweed_cli.datasets.anchors import box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.locating import bundled_folder, class_names, is_onnx, locate_model, names_file_of
from bindweed_cli.model.record import Record, stamp_cfg
from bindweed_cli.training.settings import Settings

_PLANT_SIDES = (20, 400)  # of small and large plants, in network pixels
_SIDES = (320, 1536)
_MOST_ENLARGEMENT = 1.25
IMAGENET, SCRATCH = "imagenet", "none"
_DEFAULTS = {"swift": str(bundled_folder() / f"{DEFAULT_MODEL}.cfg"), "resnet18": IMAGENET}


def working_side(dataset: Dataset, plant_sides: tuple[int, int] = _PLANT_SIDES) -> int:
    """Return the longer side at which small plants are still seen, and large ones seen whole."""
    fractions = np.sqrt(box_sizes(dataset, (1, 1), letterbox=True).prod(axis=1))
    wanted = (np.array(plant_sides) / np.quantile(fractions, [0.2, 0.95])).min()
    photo_side = float(np.median(dataset.pixel_sizes().max(axis=1)))
    side = min(np.clip(wanted, *_SIDES), _MOST_ENLARGEMENT * photo_side)
    return max(64, 32 * round(float(side) / 32))


def design_for(dataset: Dataset, settings: Settings) -> tuple[str, Names]:
    """Return the cfg that a run trains, and the names of its classes."""
    network = read_network(locate_model(settings.model, ".cfg")) if settings.model else _fitted(dataset, settings)
    require_trainable(network)
    names = dataset.names
    if are_numbered(names) and len(names) < network.classes:
        names = numbered(network.classes)
    if len(names) != network.classes:
        raise BindweedError(
            f"{dataset.source} has {plural(len(names), 'class')} ({some_of(names)}), but "
            f"{network.source} has classes={network.classes}."
        )
    # Nothing that was recorded of the cfg's earlier weights holds for the new ones.
    return stamp_cfg(network.text, Record(names, (0, 0), network.letterbox, "bindweed", network.stride)), names


def require_trainable(network: Network) -> None:
    network.require_heads()
    for index, head in network.heads.items():
        if head.decoding.gaussian:
            filters = len(head.mask) * (5 + head.classes)
            raise network.sections[index].error(
                None, f"[Gaussian_yolo] runs, but cannot be trained. Use [yolo], with filters={filters} before it."
            )


def _fitted(dataset: Dataset, settings: Settings) -> Network:
    """Return an architecture with the set's classes, a working size and its own anchors."""
    size = settings.size or (working_side(dataset),) * 2
    sizes, count = box_sizes(dataset, size, letterbox=True), len(ARCHITECTURES[settings.arch].anchors)
    anchors = None  # too few boxes to cluster leave the architecture's own in place
    if len(np.unique(sizes.round(), axis=0)) >= 2 * count:
        anchors = whole_pixels(find_anchors(sizes, count, seed=settings.seed))
    return parse_network(write_cfg(settings.arch, len(dataset.names), size, anchors, letterbox=True), settings.arch)


def starting_weights(settings: Settings, network: Network, names: Names) -> Weights:
    """Read a whole or backbone file for this network, another model, or ImageNet's weights."""
    init = _start_of(settings)
    if init == SCRATCH:
        return Weights({})
    if init == IMAGENET:
        from bindweed_cli.training.imagenet import resnet18_weights  # only this start needs the hub

        return resnet18_weights(network)
    cfg, weights = _files(init)
    return _from_model(cfg, weights, network, names) if cfg.is_file() else read_weights(weights, network, backbone=True)


def start_record(settings: Settings) -> Record | None:
    """Return the record of the model that a run starts from, if it starts from one."""
    init = _start_of(settings)
    if init in (SCRATCH, IMAGENET) or not (cfg := _files(init)[0]).is_file():
        return None
    network = read_network(cfg)
    return Record.of(network, class_names(network, names_file_of(cfg, network.classes))) if network.heads else None


def _start_of(settings: Settings) -> str:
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
