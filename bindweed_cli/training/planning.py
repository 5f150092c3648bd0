"""Choosing a run's network, working size and starting weights from the data."""

from pathlib import Path

import numpy as np

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.darknet.architectures import ARCHITECTURES, write_cfg
from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.darknet.weights import Weights, read_weights
from bindweed_cli.datasets.anchors import box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.locating import is_onnx, locate_model

IMAGENET = "imagenet"
DEFAULT_STARTS = {"swift": DEFAULT_MODEL, "resnet18": IMAGENET}
_PLANT_SIDES = (20, 400)  # of small and large plants, in network pixels
_SIDES = (320, 1536)
_MOST_ENLARGEMENT = 1.25


def working_side(dataset: Dataset, plant_sides: tuple[int, int] = _PLANT_SIDES) -> int:
    """Return the longer side at which small plants are still seen, and large ones seen whole."""
    fractions = np.sqrt(box_sizes(dataset, (1, 1), letterbox=True).prod(axis=1))
    wanted = (np.array(plant_sides) / np.quantile(fractions, [0.2, 0.95])).min()
    photo_side = float(np.median(dataset.pixel_sizes().max(axis=1)))
    side = min(np.clip(wanted, *_SIDES), _MOST_ENLARGEMENT * photo_side)
    return max(64, 32 * round(float(side) / 32))


def design_network(dataset: Dataset, architecture: str, size: Size | None, seed: int) -> Network:
    """Return an architecture with the set's classes, a working size and its own anchors."""
    size = size or (working_side(dataset),) * 2
    sizes, count = box_sizes(dataset, size, letterbox=True), len(ARCHITECTURES[architecture].anchors)
    # Too few boxes to cluster leave the architecture's own anchors in place.
    anchors = (
        whole_pixels(find_anchors(sizes, count, seed=seed))
        if len(np.unique(sizes.round(), axis=0)) >= 2 * count
        else None
    )
    return parse_network(write_cfg(architecture, len(dataset.names), size, anchors, letterbox=True), architecture)


def starting_weights(init: str | Path, network: Network) -> Weights:
    """Read weights to start from: a whole or backbone file for this network, another model, or ImageNet's.

    From a model with a cfg of its own, every layer of the same shape is taken, so its class count may differ.
    """
    if init == IMAGENET:
        from bindweed_cli.training.imagenet import resnet18_weights  # only this start needs the hub

        return resnet18_weights(network)
    path = Path(init)
    if path.is_file() and path.suffix.lower() not in (".cfg", ".onnx"):
        weights, cfg = path, path.with_suffix(".cfg")
    else:
        cfg = locate_model(init, ".cfg")
        weights = cfg.with_suffix(".weights")
    if is_onnx(cfg):
        raise BindweedError(f"{init} is an export, and cannot be trained. Start from its .weights file.")
    if not cfg.is_file():
        return read_weights(weights, network, backbone=True)
    donor = read_network(cfg)
    own = network.convolutions
    parts = {
        index: part
        for index, part in read_weights(weights, donor, backbone=True).convolutions.items()
        if index in own and part.kernel.shape == own[index].kernel and (part.norm is not None) == own[index].batch_norm
    }
    if not parts:
        raise BindweedError(
            f"No layer of {weights} fits {network.source}. Start from weights of the same network, or use --init none."
        )
    notes.info(f"Starting from {len(parts)} of {len(own)} convolutions of {weights.name}.")
    return Weights(parts)
