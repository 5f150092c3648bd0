"""Anchors by k-means on box sizes."""

from typing import Literal

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints, size_iou
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.darknet.architectures import Anchors, format_anchors, share_anchors
from bindweed_cli.darknet.cfg import Section, with_values
from bindweed_cli.darknet.network import Network, parse_network
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.photo_files import Size

Distance = Literal["iou", "euclidean"]
_SAMPLE = 2_000  # starts are compared on this many boxes, and the best is finished on more
_FINISHING_SAMPLE = 20_000
_ROUNDS = 40
_NUDGES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)])


def box_sizes(dataset: Dataset, size: Size, *, letterbox: bool) -> Floats:
    """Return the labels' widths and heights in the pixels of a network of this size."""
    labels = dataset.labels.where(~dataset.labels.crowd)
    if not letterbox:
        return labels.sizes * np.array(size)
    photos = dataset.pixel_sizes()
    fitted: Floats = photos * (np.array(size) / photos).min(axis=1, keepdims=True)
    return labels.sizes * fitted[labels.photos]


def average_iou(sizes: Floats, anchors: Floats | Anchors) -> float:
    """Return the mean, over boxes, of the best IoU with any anchor."""
    best = np.zeros(len(sizes))
    for anchor in np.asarray(anchors):
        np.maximum(best, size_iou(sizes, anchor), out=best)
    return float(best.mean())


def find_anchors(sizes: Floats, count: int, distance: Distance = "iou", starts: int = 24, seed: int = 0) -> Floats:
    """Return the best (count, 2) centres of several seeded starts, smallest first."""
    rng = np.random.default_rng(seed)
    many = sizes[rng.choice(len(sizes), min(len(sizes), _FINISHING_SAMPLE), replace=False)]
    distinct = np.unique(many.round(4), axis=0)
    if len(distinct) < count:
        raise BindweedError(
            f"{count} anchors need {count} different box sizes, but the labels have {len(distinct)}. "
            "Ask for fewer, or label more."
        )
    if distance == "euclidean":
        from sklearn.cluster import KMeans  # takes a second to import

        centres: Floats = KMeans(count, n_init=starts, random_state=seed).fit(many).cluster_centers_
    else:
        few = many[:_SAMPLE] if len(np.unique(many[:_SAMPLE], axis=0)) >= count else many
        tries = [_k_means(few, _spread_start(few, count, rng)) for _ in range(starts)]
        centres = _climb(many, max(tries, key=lambda centres: average_iou(few, centres)))
    return centres[np.argsort(centres.prod(axis=1), kind="stable")]


def _nearest(sizes: Floats, centres: Floats) -> Ints:
    nearest: Ints = size_iou(centres[:, None], sizes).argmax(axis=0)
    return nearest


def _spread_start(sizes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Choose centres as k-means++ does: far from those already chosen."""
    centres, distances = [], np.ones(len(sizes))
    for _ in range(count):
        centres.append(sizes[rng.choice(len(sizes), p=distances**2 / (distances**2).sum())])
        distances = np.minimum(distances, 1 - size_iou(sizes, centres[-1]))
    return np.array(centres)


def _k_means(sizes: Floats, centres: Floats) -> Floats:
    for _ in range(_ROUNDS):
        nearest = _nearest(sizes, centres)
        members = np.bincount(nearest, minlength=len(centres))[:, None]
        sums = np.stack([np.bincount(nearest, side, len(centres)) for side in sizes.T], axis=1)
        centres, earlier = np.where(members > 0, sums / np.maximum(members, 1), centres), centres
        if np.allclose(centres, earlier, rtol=1e-3):
            break
    return centres


def _climb(sizes: Floats, centres: Floats) -> Floats:
    """Move each centre to where its boxes' IoU is highest, which is not at their mean."""
    centres, step = centres.copy(), 0.08
    for _ in range(_ROUNDS):
        nearest, moved = _nearest(sizes, centres), False
        for index, centre in enumerate(centres):
            choices = np.vstack([centre, centre * np.exp(step * _NUDGES)])
            best = size_iou(choices[:, None], sizes[nearest == index]).sum(axis=1).argmax()
            centres[index], moved = choices[best], moved or bool(best)
        if not moved:
            step /= 2
        if step < 0.004:
            break
    return centres


def whole_pixels(anchors: Floats) -> list[tuple[int, int]]:
    rounded = [(max(1, round(width)), max(1, round(height))) for width, height in anchors.tolist()]
    return sorted(rounded, key=lambda anchor: anchor[0] * anchor[1])


def with_anchors(network: Network, anchors: Anchors) -> str:
    """Return the cfg with these anchors, dealt smallest first to the finest head, and all else as it was."""
    heads = sorted(network.heads.items(), key=lambda item: -item[1].shape.width)
    if len(anchors) < len(heads):
        raise BindweedError(
            f"{network.source} has {plural(len(heads), 'head')}, and needs at least one anchor for each."
        )
    changes: list[tuple[Section, dict[str, object]]] = []
    for (index, head), mask in zip(heads, share_anchors(len(anchors), len(heads)), strict=True):
        section = network.sections[index]
        values: dict[str, object] = {
            "anchors": format_anchors(anchors),
            "num": len(anchors),
            "mask": ",".join(map(str, mask)),
        }
        if section.kind == "region":  # its anchors are in grid cells
            across, down = head.shape.width / network.input.width, head.shape.height / network.input.height
            values = {"anchors": format_anchors([(w * across, h * down) for w, h in anchors]), "num": len(anchors)}
        changes.append((section, values))
        if len(mask) != len(head.mask):
            changes.append((network.sections[head.sources[0]], {"filters": len(mask) * (5 + head.classes)}))
    return parse_network(with_values(network.text, changes), network.source).text
