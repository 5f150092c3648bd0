"""How far counts, pixels and cover are from the labels'."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.datasets.dataset import UNKNOWN, Annotations


class Errors(NamedTuple):
    """Means over photos, for each class."""

    error: Floats  # mean absolute error
    bias: Floats  # mean of found minus true


class MaskScores(NamedTuple):
    photos: int
    iou: list[float | None]  # over all photos' pixels; None for a class that neither side has
    cover: Errors  # as shares of the photo


def count_errors(labels: Annotations, found: Annotations, photos: int, classes: int) -> Errors:
    # Only the pairs of photo and class that occur are counted, since both may run to thousands.
    keys = np.concatenate([boxes.photos * classes + boxes.classes for boxes in (found, labels)])
    pairs, pair_of = np.unique(keys, return_inverse=True)
    difference = np.bincount(pair_of, np.repeat([1, -1], [len(found), len(labels)]), len(pairs))
    return Errors(*(np.bincount(pairs % classes, one, classes) / photos for one in (np.abs(difference), difference)))


def pixel_counts(truth: NDArray[Any], found: NDArray[Any], renumbering: Ints, classes: int) -> Ints:
    """Count each value's true, found and shared pixels, as (3, 1 + classes), leaving out those of unknown truth.

    `renumbering` turns the values of `found` into those of `truth`.
    """
    either = ((truth | found) > 0) & (truth != UNKNOWN)  # most pixels are soil on both sides
    true, called = truth[either], renumbering[found[either]]
    counts = np.array([np.bincount(values, minlength=1 + classes) for values in (true, called, true[true == called])])
    counts[:, 0] += np.count_nonzero(truth != UNKNOWN) - len(true)
    return counts


def score_masks(pixels: Iterable[Ints | None]) -> MaskScores | None:
    """Take each photo's `pixel_counts`, or None for a photo without a mask."""
    per_photo = [counts for counts in pixels if counts is not None]
    if not per_photo:
        return None
    true, found, shared = np.moveaxis(np.array(per_photo), 1, 0)
    unions = (true + found - shared).sum(axis=0)
    iou = [float(both / union) if union else None for both, union in zip(shared.sum(axis=0), unions, strict=True)]
    known = np.maximum(1, true.sum(axis=1, keepdims=True))
    difference = ((found - true) / known)[:, 1:]
    return MaskScores(len(per_photo), iou[1:], Errors(np.abs(difference).mean(axis=0), difference.mean(axis=0)))
