"""The class of every pixel of a photo, from its mask file or its outlines."""

import numpy as np

from bindweed_cli.core.boxes import area
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import UNKNOWN, Annotations, Dataset, MaskFile
from bindweed_cli.datasets.outlines import filled
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size


def read_mask(dataset: Dataset, photo_index: int, size: Size) -> Image | None:
    """Return (height, width) bytes: 0 for soil, a plant's class + 1, or UNKNOWN in a box without an outline.

    A photo with neither a mask nor outlines gives None, unless it is bare soil in a set that has them.
    """
    if not dataset.has_masks:
        return None
    if len(dataset.names) >= UNKNOWN:
        raise BindweedError(f"{dataset.source} has {len(dataset.names)} classes, but a mask holds {UNKNOWN - 1}.")
    file, labels = dataset.photos[photo_index].mask, dataset.labels.of_photo(photo_index)
    if file:
        return _sampled(_decoded(file), size)
    if len(labels) and not any(labels.outlines):
        return None
    return _drawn(labels, size)


def _decoded(file: MaskFile) -> Image:
    import PIL.Image

    with PIL.Image.open(file.path) as picture:
        codes = np.asarray(picture)
    table = np.full(256, UNKNOWN, np.uint8)
    table[list(file.values)] = list(file.values.values())
    return table[codes]


def _sampled(mask: Image, size: Size) -> Image:
    """Resize by each new pixel's centre, since classes cannot be averaged."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size[::-1], mask.shape, strict=True)
    )
    return mask.take(rows, axis=0).take(columns, axis=1)


def _drawn(labels: Annotations, size: Size) -> Image:
    """Where outlines overlap, the smaller plant is on top."""
    mask = np.zeros(size[::-1], np.uint8)
    has_outline = labels.outlines.astype(bool)
    for left, top, right, bottom in labels[~has_outline].clipped().pixels(*size):
        mask[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = UNKNOWN
    outlined = labels[has_outline]
    for row in np.argsort(-area(outlined.xyxy), kind="stable"):
        window, inside = filled(outlined.outlines[row], size)
        mask[window][inside] = outlined.classes[row] + 1
    return mask
