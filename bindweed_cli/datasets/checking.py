"""Finding everything that is wrong with a set, rather than the first thing."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from bindweed_cli.core.boxes import area, intersection
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.anchors import box_sizes
from bindweed_cli.datasets.dataset import UNKNOWN, Dataset, Fault
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.masks import read_mask, read_mask_file
from bindweed_cli.datasets.outlines import extent
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.datasets.vetting import faults_of
from bindweed_cli.imaging.drawing import SHEET_CELL, SHEET_PICTURES, sheet, thumbnail, tinted
from bindweed_cli.imaging.images import Image, read_reduced, read_small, shrunk, size_of
from bindweed_cli.imaging.photo_files import Size, check_not_annotated
from bindweed_cli.imaging.usable import NO_COLOUR, why_unusable
from bindweed_cli.imaging.vegetation import pixel_boxes

_SAME_BOX = 0.9
_JUDGED_SIDE = 512  # about what `detect` decodes; with fewer pixels, blur cannot be told from ground
_SMALLEST_SIDE = 8  # network pixels: one cell of the finest grid
_STRAY_SHARE = 0.25  # boxes are drawn loosely, so a few leaf tips outside them are no fault


def check(splits: Mapping[str, Dataset], size: Size | None = None, *, decode: bool = True) -> list[Fault]:
    """Check each split, and the splits against each other; errors come first.

    With a network's `size`, report the boxes that are too small for it. Without `decode`, open no photo.
    """
    faults = faults_of(list(splits.values()))
    if not any(len(one.labels) or len(one.points) for one in splits.values()) and not any(one.fatal for one in faults):
        faults.append(Fault("no labels", next(iter(splits.values())).source, 0, "it has not one box or point."))
    faults += _alike_classes(next(iter(splits.values())))
    for dataset in splits.values():
        faults += [*_unpaired(dataset), *_duplicate_boxes(dataset), *_outline_faults(dataset)]
        if decode:
            faults += chain.from_iterable(in_streams(partial(_photo_faults, dataset), range(len(dataset.photos))))
        if decode and dataset.photos and not dataset.has_photos:
            faults.append(Fault("no photos", dataset.source, 0, "it has labels, but none of their photos."))
    readable = _readable(splits, faults) if decode else splits
    if size:
        faults += [fault for one in readable.values() for fault in _small_boxes(one, size, letterbox=decode)]
    if len(splits) > 1:
        faults += [*_synthetic_leaks(splits), *_near_duplicates(readable if decode else {})]
    return sorted(set(faults), key=lambda fault: (not fault.fatal, fault.kind, fault.path, fault.line, fault.message))


def _readable(splits: Mapping[str, Dataset], faults: Sequence[Fault]) -> dict[str, Dataset]:
    """Leave out the photos that are missing, or cannot be used."""
    bad = {fault.path for fault in faults if fault.kind in ("unreadable photo", "annotated picture")}
    return {
        name: one.subset(np.array([photo.exists and photo.path not in bad for photo in one.photos], bool))
        for name, one in splits.items()
    }


def sample_sheet(splits: Mapping[str, Dataset], faults: Sequence[Fault]) -> bytes | None:
    """Draw readable photos from all through the splits, with their labels and masks."""
    usable = [(one, index) for one in _readable(splits, faults).values() for index in range(len(one.photos))]
    if not usable:
        return None
    places = np.unique(np.linspace(0, len(usable) - 1, SHEET_PICTURES).astype(int))
    return sheet([_sample(*usable[place]) for place in places])


def _sample(dataset: Dataset, index: int) -> Image:
    image = read_small(dataset.photos[index].path, SHEET_CELL)
    with suppress(BindweedError):  # a bad mask is among the faults
        mask = read_mask(dataset, index, size_of(image))
        if mask is not None:
            image = tinted(image, mask * (mask != UNKNOWN))
    return thumbnail(image, dataset.labels.of_photo(index), dataset.names)


def _alike_classes(dataset: Dataset) -> Iterator[Fault]:
    first: dict[str, str] = {}
    for name in dataset.names:
        if (other := first.setdefault(re.sub("[ _-]", "", name.casefold()), name)) != name:
            message = f"{name} and {other} are two classes. If they are one, join them with --class-map."
            yield Fault("alike classes", dataset.source, 0, message, False)


def _unpaired(dataset: Dataset) -> Iterator[Fault]:
    for photo in dataset.unlabelled if dataset.photos else ():  # else one fault says that the set has no labels
        yield Fault("unlabelled photo", photo.path, 0, "it has no label file, so it is left out.", False)
    for photo in dataset.photos:
        if not photo.exists:
            yield Fault("orphan labels", photo.label_path, 0, f"{os.path.basename(photo.path)} is missing.", False)


def _photo_faults(dataset: Dataset, index: int) -> list[Fault]:
    photo = dataset.photos[index]
    if not photo.exists:
        return []
    kind = "unreadable photo"
    try:
        pixels, header = read_reduced(photo.path, partial(shrunk, longest=_JUDGED_SIDE))
        photo.check_upright(header.size)
        kind = "annotated picture"
        check_not_annotated(photo.path, header)
    except BindweedError as error:
        return [Fault.of(kind, photo.path, error)]
    faults = list(_mask_faults(dataset, index))
    if (why := why_unusable(pixels)) == NO_COLOUR:
        faults.append(Fault("grey photo", photo.path, 0, "it has no colour, so a colour model refuses it.", False))
    elif why:
        faults.append(Fault("unusable photo", photo.path, 0, f"it {why}, so `detect` refuses it.", False))
    if header.bits not in (8, 16):
        message = f"its 16-bit values fit in {header.bits} bits, so it is read as a photo of that depth."
        faults.append(Fault("bit depth", photo.path, 0, message, False))
    return faults


def _duplicate_boxes(dataset: Dataset) -> Iterator[Fault]:
    labels = dataset.labels.where(~dataset.labels.crowd)
    pairs = overlapping_pairs(labels, labels, _SAME_BOX, any_class=True)
    pairs = pairs.where(pairs.labels < pairs.detections)
    later, first = np.unique(pairs.detections, return_index=True)
    for row, twin in zip(later, pairs.labels[first], strict=True):
        which = f"line {labels.lines[twin]}" if labels.lines[twin] else "an earlier one"
        other_class = ", with another class" * bool(labels.classes[row] != labels.classes[twin])
        yield dataset.fault("duplicate box", labels, row, f"the box repeats {which}{other_class}.", fatal=False)


def _outline_faults(dataset: Dataset) -> Iterator[Fault]:
    labels = dataset.labels
    outlined = labels[labels.outlines.astype(bool)]
    extents = np.reshape([extent(outline) for outline in outlined.outlines], (-1, 4)).clip(0, 1)
    is_astray = intersection(extents, outlined.xyxy) < (1 - _STRAY_SHARE) * area(extents)
    for row in np.flatnonzero(is_astray | (area(extents) <= 0)).tolist():
        yield dataset.fault("mask and box differ", outlined, row, "an outline does not lie in its box.", fatal=False)
    if dataset.has_masks:
        bare = np.bincount(labels.photos[~labels.outlines.astype(bool)], minlength=len(dataset.photos))
        for photo, count in zip(dataset.photos, bare.tolist(), strict=True):
            if count and not photo.mask:
                message = f"it has no mask, and {plural(count, 'box')} without an outline."
                yield Fault("no mask", photo.path, 0, message, False)


def _mask_faults(dataset: Dataset, index: int) -> Iterator[Fault]:
    photo, labels = dataset.photos[index], dataset.labels.of_photo(index)
    if not photo.mask:
        return
    path = photo.mask.path
    try:
        mask = read_mask_file(photo.mask, photo)
    except BindweedError as error:
        yield Fault.of("bad mask", path, error)
        return
    unboxed = mask.copy()
    for row, (left, top, right, bottom) in enumerate(pixel_boxes(labels, mask)):
        is_own = mask[top:bottom, left:right] == labels.classes[row] + 1
        unboxed[top:bottom, left:right][is_own] = 0
        if not is_own.any():
            message = f"{path} has no {dataset.names[labels.classes[row]]} in this box."
            yield dataset.fault("mask and box differ", labels, row, message, fatal=False)
    whole, stray = (np.bincount(one[one > 0], minlength=UNKNOWN + 1)[1:UNKNOWN] for one in (mask, unboxed))
    for class_id in np.flatnonzero(stray > _STRAY_SHARE * whole):
        message = f"{stray[class_id] / whole[class_id]:.0%} of its {dataset.names[class_id]} is in no box of its class."
        yield Fault("mask and box differ", path, 0, message, False)


def _small_boxes(dataset: Dataset, size: Size, *, letterbox: bool) -> Iterator[Fault]:
    labels = dataset.labels.where(~dataset.labels.crowd)
    sides = np.sqrt(box_sizes(dataset, size, letterbox=letterbox).prod(axis=1))
    for row in np.flatnonzero(sides < _SMALLEST_SIDE).tolist():
        message = f"the box is {sides[row]:.1f} px across at {size[0]}x{size[1]}. Use a larger --size."
        yield dataset.fault("too small", labels, row, message, fatal=False)


def _synthetic_leaks(splits: Mapping[str, Dataset]) -> Iterator[Fault]:
    shown = {name: photos_shown(dataset) for name, dataset in splits.items()}
    homes = {paths[0]: name for name, photos in shown.items() for paths in photos}
    for name, photos in shown.items():
        for photo, (_, *sources) in zip(splits[name].photos, photos, strict=True):
            source = next((path for path in sources if homes.get(path, name) != name), None)
            if source:
                message = f"this {name} image was made from {source}, which is in {homes[source]}."
                yield Fault("leak", photo.path, 0, message)


def _near_duplicates(splits: Mapping[str, Dataset]) -> Iterator[Fault]:
    """Of two photos of the same ground, report the one in the later split."""
    names = list(splits)
    photos = sorted((photo.path, split) for split, one in enumerate(splits.values()) for photo in one.photos)
    reported = set()
    for pair in overlapping_photos([path for path, _ in photos]) if photos else ():
        (earlier, other), (later, path) = sorted(photos[index][::-1] for index in pair)
        if later != earlier and path not in reported:
            reported.add(path)
            message = f"this {names[later]} photo shows the same ground as {other}, in {names[earlier]}."
            yield Fault("near-duplicate", path, 0, message, False)
