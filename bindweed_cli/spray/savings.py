"""The herbicide that opening for leaves saves, judged by a set's true outlines."""

from collections.abc import Sequence

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import labelled_picture
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.vegetation import pixel_boxes
from bindweed_cli.scoring.coverage import COVERED, NOZZLES, ROWS, Saving, labelled_weeds, open_lanes
from bindweed_cli.spray.planner import leaf_pieces

_LANES = max(NOZZLES)
_SIZE = 32 * _LANES, ROWS


def leaf_savings(detector: Detector, dataset: Dataset, sprayed: Sequence[int], threshold: float) -> list[Saving]:
    """Compare leaves above `threshold` with boxes at the highest threshold that covers as many weeds."""
    detector.require_masks()
    if not dataset.has_masks:
        raise BindweedError(f"{dataset.source} has no masks or outlines, so it cannot tell which leaves are sprayed.")
    weeds = labelled_weeds(dataset.labels, sprayed)
    thresholds = np.linspace(threshold, 1, 50).tolist()

    def examine(index: int) -> Floats:
        masks = detector.segment(labelled_picture(dataset.photos[index], detector.needed_size), threshold)
        found = masks.boxes[np.isin(masks.boxes.classes, sprayed)].clipped()
        targets = _leaf_shares(weeds.of_photo(index), read_mask(dataset, index, _SIZE))
        by_leaves = _sprayed(leaf_pieces(masks, found), [threshold], targets)
        return np.concatenate([by_leaves, _sprayed(found, thresholds, targets)], axis=2)

    totals = np.sum(list(in_streams(examine, range(len(dataset.photos)))), axis=0)
    savings = []
    for nozzles, (covered, ground) in zip(NOZZLES, totals / [[len(weeds)], [len(dataset.photos)]], strict=True):
        by_boxes = ground[1:][covered[1:] >= covered[0]].min(initial=ground[1])
        saved = 1 - ground[0] / by_boxes if by_boxes else 0.0
        savings.append(Saving(nozzles, covered[0], by_boxes, ground[0], saved))
    return savings


def _leaf_shares(weeds: Boxes, mask: Image | None) -> Floats:
    """Return how each weed's leaves spread over (ROWS, lanes). One with no outline fills its box."""
    mask = np.zeros(_SIZE[::-1], np.uint8) if mask is None else mask
    shares = np.zeros((len(weeds), ROWS, _LANES), np.float32)
    for own, class_id, (left, top, right, bottom) in zip(shares, weeds.classes, pixel_boxes(weeds, mask), strict=True):
        leaves = mask[top:bottom, left:right] == class_id + 1
        strip = np.zeros((bottom - top, _SIZE[0]))
        strip[:, left:right] = leaves if leaves.any() else 1
        own[top:bottom] = strip.reshape(bottom - top, _LANES, -1).sum(axis=2) / strip.sum()
    return shares


def _sprayed(found: Boxes, thresholds: Sequence[float], targets: Floats) -> Floats:
    """Return (NOZZLES, 2, thresholds): the weeds covered, and the share of the ground."""
    rows = []
    for is_open in open_lanes(found, thresholds):
        finest = is_open.repeat(_LANES // is_open.shape[2], axis=2).astype(np.float32)
        hit = np.tensordot(finest, targets, axes=((1, 2), (1, 2)))
        rows.append([(hit >= COVERED).sum(axis=1), is_open.mean(axis=(1, 2))])
    return np.array(rows)
