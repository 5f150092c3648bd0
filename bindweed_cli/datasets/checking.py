"""Finding everything that is wrong with a set, rather than the first thing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import UNKNOWN, Dataset, Fault, Photo
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.mask_checks import mask_file_faults, outline_faults
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.datasets.vetting import without_labels
from bindweed_cli.imaging.drawing import SHEET_CELL, SHEET_PICTURES, sheet, thumbnail, tinted
from bindweed_cli.imaging.images import Image, is_grey, read_reduced, read_small, size_of
from bindweed_cli.imaging.photo_files import Size, check_not_annotated

_SAME_BOX = 0.9
_SMALLEST_SIDE = 8  # network pixels: one cell of the finest grid


def check(splits: Mapping[str, Dataset], size: Size, *, decode: bool = True) -> list[Fault]:
    """Check each split, and the splits against each other; errors come first. Without `decode`, no photo is opened."""
    faults, readable = list(_missing_labels(splits)), {}
    for name, dataset in splits.items():
        faults += [*dataset.faults, *_unpaired(dataset), *_duplicate_boxes(dataset), *outline_faults(dataset)]
        sizes = np.ones((len(dataset.photos), 2))
        if decode:
            opened = list(in_streams(_opened, dataset.photos))
            faults += [fault for _, found in opened for fault in found] + mask_file_faults(dataset)
            sizes = np.reshape([photo_size or (1, 1) for photo_size, _ in opened], (-1, 2))
            readable[name] = [photo.path for photo, (known, _) in zip(dataset.photos, opened, strict=True) if known]
        faults += _small_boxes(dataset, sizes * (np.array(size) / sizes).min(axis=1, keepdims=True), size)
    if len(splits) > 1:
        faults += _synthetic_leaks(splits)
        faults += _near_duplicates(readable)
    return sorted(faults, key=lambda fault: (not fault.fatal, fault.kind, fault.path, fault.line))


def sample_sheet(splits: Mapping[str, Dataset], faults: Sequence[Fault]) -> bytes | None:
    """Draw readable photos from all through the splits, with their labels and masks."""
    unreadable = {fault.path for fault in faults if fault.kind == "unreadable photo"}
    usable = [
        (dataset, index)
        for dataset in splits.values()
        for index, photo in enumerate(dataset.photos)
        if photo.exists and photo.path not in unreadable
    ]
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


def _missing_labels(splits: Mapping[str, Dataset]) -> Iterator[Fault]:
    """A test split often comes without its labels, and training never reads it."""
    has_boxes = any(len(dataset.labels) for dataset in splits.values())
    for name, dataset in splits.items():
        if any(fault.fatal for fault in dataset.faults):
            continue
        if not dataset.photos:
            yield without_labels(dataset)._replace(fatal=name != "test" or not has_boxes)
        elif not has_boxes:
            yield Fault("no labels", dataset.source, 0, "it has label files, but not one box.")


def _unpaired(dataset: Dataset) -> Iterator[Fault]:
    for photo in dataset.unlabelled:
        yield Fault("unlabelled photo", photo.path, 0, "it has no label file, so it is left out.", False)
    for photo in dataset.photos:
        if not photo.exists:
            yield Fault("orphan labels", photo.label_path, 0, f"{os.path.basename(photo.path)} is missing.", False)


def _opened(photo: Photo) -> tuple[Size | None, list[Fault]]:
    """Return the size of a photo that can be used, and its faults."""
    if not photo.exists:
        return None, []
    kind = "unreadable photo"
    try:
        pixels, header = read_reduced(photo.path, lambda size: (1, 1))
        photo.check_upright(header.size)
        kind = "annotated picture"
        check_not_annotated(photo.path, header)
    except BindweedError as error:
        return None, [Fault.of(kind, photo.path, error)]
    faults = []
    if is_grey(pixels):
        faults.append(Fault("grey photo", photo.path, 0, "it has no colour, which a colour model needs.", False))
    if header.bits not in (8, 16):
        message = f"its 16-bit values fit in {header.bits} bits, so it is read as a photo of that depth."
        faults.append(Fault("bit depth", photo.path, 0, message, False))
    return header.size, faults


def _duplicate_boxes(dataset: Dataset) -> Iterator[Fault]:
    labels = dataset.labels.where(~dataset.labels.crowd)
    pairs = overlapping_pairs(labels, labels, _SAME_BOX, any_class=True)
    pairs = pairs.where(pairs.labels < pairs.detections)
    later, first = np.unique(pairs.detections, return_index=True)
    for row, twin in zip(later, pairs.labels[first], strict=True):
        which = f"line {labels.lines[twin]}" if labels.lines[twin] else "an earlier one"
        other_class = ", with another class" * bool(labels.classes[row] != labels.classes[twin])
        yield dataset.fault("duplicate box", labels, row, f"the box repeats {which}{other_class}.", fatal=False)


def _small_boxes(dataset: Dataset, fitted: Floats, size: Size) -> Iterator[Fault]:
    labels = dataset.labels
    sides = np.sqrt((labels.sizes * fitted[labels.photos]).prod(axis=1))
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


def _near_duplicates(readable: Mapping[str, list[str]]) -> Iterator[Fault]:
    """Of two photos of the same ground, report the one in the later split."""
    names = list(readable)
    photos = sorted((path, split) for split, paths in enumerate(readable.values()) for path in paths)
    reported = set()
    for pair in overlapping_photos([path for path, _ in photos]) if photos else ():
        (earlier, other), (later, path) = sorted(photos[index][::-1] for index in pair)
        if later != earlier and path not in reported:
            reported.add(path)
            message = f"this {names[later]} photo shows the same ground as {other}, in {names[earlier]}."
            yield Fault("near-duplicate", path, 0, message, False)
