"""The class of every pixel of a photo, from its mask file or its outlines."""

from collections.abc import Iterable

import numpy as np
import PIL.Image

from bindweed_cli.core.boxes import Boxes, area
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import UNKNOWN, WHITE, Annotations, Dataset, MaskFile, Photo
from bindweed_cli.datasets.outlines import column_of, extent, filled, traced
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.imaging.photo_files import Size, read_header
from bindweed_cli.imaging.vegetation import pixel_boxes

_SHAPE_TOLERANCE = 0.02  # a mask may be a reduced copy, but not of another shape


def read_mask(dataset: Dataset, photo_index: int, size: Size) -> Image | None:
    """Return (height, width) bytes: 0 for soil, a plant's class + 1, or UNKNOWN in a box without an outline.

    A photo with neither a mask nor outlines gives None, unless it is bare soil in a set that has them.
    """
    if not dataset.has_masks:
        return None
    if len(dataset.names) >= UNKNOWN:
        raise BindweedError(f"{dataset.source} has {len(dataset.names)} classes, but a mask holds {UNKNOWN - 1}.")
    photo, labels = dataset.photos[photo_index], dataset.labels.of_photo(photo_index)
    if photo.mask:
        mask = PIL.Image.fromarray(_with_unmasked(read_mask_file(photo.mask, photo), labels))
        return np.array(mask.resize(size, PIL.Image.Resampling.NEAREST))  # by pixel centres, as OpenCV's is not
    if len(labels) and not any(labels.outlines):
        return None
    return _drawn(labels, size)


def read_mask_file(file: MaskFile, photo: Photo) -> Image:
    """Return a photo's mask file in the form of `read_mask`, at its own size."""
    width, height = read_header(file.path).size
    wanted = photo.size() or (width, height)
    if abs(width * wanted[1] - height * wanted[0]) > _SHAPE_TOLERANCE * width * wanted[1]:
        raise BindweedError(f"{file.path} is {width}x{height}, but its photo is {wanted[0]}x{wanted[1]} when upright.")
    codes = _codes(file)
    values = dict(file.values)
    white = values.pop(WHITE, None)
    if white is not None and not ((codes > 0) & (codes != 255)).any():
        values[255] = white
    table = np.zeros(max(int(codes.max()), *values) + 1, np.uint16)  # 0 for a code that means nothing
    table[list(values)] = np.array(list(values.values())) + 1
    mask = table[codes]
    if not mask.all():
        code = int(codes[mask == 0][0])
        if file.by_colour:
            raise BindweedError(f"{file.path} has the colour #{code:06x}, which is not in the set's table of colours.")
        raise BindweedError(f"{file.path} has the value {code}, which is no class. Soil is 0, and the first class 1.")
    return (mask - 1).astype(np.uint8)


def _codes(file: MaskFile) -> Image:
    """Return each pixel's colour as 0xRRGGBB if a table goes by colour, and else its grey or its place in a palette."""
    try:
        with PIL.Image.open(file.path) as picture:
            if not file.by_colour and picture.mode in ("L", "I", "I;16"):
                return np.asarray(picture)
            places = np.asarray(picture) if picture.mode == "P" else None
            red, green, blue = np.moveaxis(np.asarray(picture.convert("RGB"), np.int32), 2, 0)
    except (OSError, SyntaxError):
        raise BindweedError(f"{file.path} is cut short or damaged. Copy it again from its source.") from None
    if file.by_colour:
        return red << 16 | green << 8 | blue
    if (red == green).all() and (red == blue).all():
        return red
    if places is None:
        raise BindweedError(
            f"{file.path} is in colours. Put a colours.txt beside its folder, with a line such as "
            "`weed 255 0 0` for each class."
        )
    return places


def plants_in(mask: Image, classes: Iterable[int]) -> Annotations:
    """Return a mask's plants of these classes, with their outlines."""
    size, counts = size_of(mask), np.bincount(mask.ravel(), minlength=UNKNOWN)
    kinds, outlines = [], []
    for class_id in (one for one in classes if one + 1 < UNKNOWN and counts[one + 1]):
        clumps = find_clumps(mask == class_id + 1)
        for number, (left, top, right, bottom) in enumerate((clumps.xyxy * (size * 2)).round().astype(int).tolist(), 1):
            outlines.append(traced(clumps.numbers[top:bottom, left:right] == number, (left, top), size))
            kinds.append(class_id)
    boxes = Boxes.of([extent(outline) for outline in outlines], kinds)
    return Annotations.build(boxes, np.zeros(len(boxes)), outlines=column_of(outlines))


def _with_unmasked(mask: Image, labels: Annotations) -> Image:
    """A box with none of its class in the mask holds a plant all the same, so its soil is unknown."""
    for class_id, (left, top, right, bottom) in zip(labels.classes, pixel_boxes(labels, mask), strict=True):
        window = mask[top:bottom, left:right]
        if not (window == class_id + 1).any():
            window[window == 0] = UNKNOWN
    return mask


def _drawn(labels: Annotations, size: Size) -> Image:
    """Where outlines overlap, the smaller plant is on top."""
    mask = np.zeros(size[::-1], np.uint8)
    has_outline = labels.outlines.astype(bool)
    for window in labels[~has_outline].windows(*size):
        mask[window] = UNKNOWN
    outlined = labels[has_outline]
    for row in np.argsort(-area(outlined.xyxy), kind="stable"):
        window, inside = filled(outlined.outlines[row], size)
        mask[window][inside] = outlined.classes[row] + 1
    return mask
