"""Choosing a YOLO's network and working size from the data."""

import numpy as np

from bindweed_cli.core.errors import BindweedError, plural, some_of
from bindweed_cli.core.names import Names, are_numbered, numbered
from bindweed_cli.darknet.architectures import ARCHITECTURES, write_cfg
from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.datasets.anchors import box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.locating import locate_model
from bindweed_cli.model.record import Record, stamp_cfg
from bindweed_cli.training.settings import Settings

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
