"""Finding everything that is wrong with a set, rather than the first thing."""

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset, Fault, Photo
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.imaging.drawing import SHEET_CELL, SHEET_PICTURES, sheet, thumbnail
from bindweed_cli.imaging.images import read_reduced, read_small
from bindweed_cli.imaging.photo_files import Size

_SAME_BOX = 0.9
_SMALLEST_SIDE = 8  # network pixels: one cell of the finest grid


def check(splits: Mapping[str, Dataset], size: Size, *, decode: bool = True) -> list[Fault]:
    """Check each split, and the splits against each other. Without `decode`, no photo is opened."""
    faults, readable = [], {}
    for name, dataset in splits.items():
        faults += dataset.faults
        faults += [
            Fault("unlabelled photo", photo.path, 0, "it has no label file, so it is left out.", False)
            for photo in dataset.unlabelled
        ]
        faults += [
            Fault("orphan labels", one.label_path, 0, f"{os.path.basename(one.path)} is missing.", False)
            for one in dataset.photos
            if not one.exists
        ]
        faults += _duplicate_boxes(dataset)
        sizes = np.ones((len(dataset.photos), 2))
        if decode:
            opened = list(in_streams(_opened, dataset.photos))
            faults += [one for one in opened if isinstance(one, Fault)]
            sizes = np.array([(1, 1) if isinstance(one, Fault) or not one else one for one in opened]).reshape(-1, 2)
            readable[name] = [
                photo.path
                for photo, one in zip(dataset.photos, opened, strict=True)
                if one and not isinstance(one, Fault)
            ]
        faults += _small_boxes(dataset, sizes * (np.array(size) / sizes).min(axis=1, keepdims=True), size)
    if len(splits) > 1:
        faults += _synthetic_leaks(splits)
        faults += _near_duplicates(readable)
    return faults


def sample_sheet(splits: Mapping[str, Dataset], faults: Sequence[Fault]) -> bytes | None:
    """Draw readable photos from all through the splits, with their labels."""
    unreadable = {fault.path for fault in faults if fault.kind == "unreadable photo"}
    usable = [
        (one, index)
        for one in splits.values()
        for index, photo in enumerate(one.photos)
        if photo.exists and photo.path not in unreadable
    ]
    chosen = (
        [usable[place] for place in np.unique(np.linspace(0, len(usable) - 1, SHEET_PICTURES).astype(int))]
        if usable
        else []
    )
    pictures = [
        thumbnail(
            read_small(one.photos[index].path, SHEET_CELL),
            one.labels.of_photo(index),
            one.names,
        )
        for one, index in chosen
    ]
    return sheet(pictures) if pictures else None


def _opened(photo: Photo) -> Size | Fault | None:
    if not photo.exists:
        return None
    try:
        header = read_reduced(photo.path, lambda size: (1, 1))[1]
        if header.is_annotated:
            return Fault(
                "annotated picture", photo.path, 0, "it has boxes drawn on it by bindweed. Use the original photo."
            )
        photo.check_upright(header.size)
    except BindweedError as error:
        return Fault.of("unreadable photo", photo.path, error)
    return header.size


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
        yield dataset.fault(
            "too small",
            labels,
            row,
            f"the box is {sides[row]:.1f} px across at {size[0]}x{size[1]}. Use a larger --size.",
            fatal=False,
        )


def _synthetic_leaks(splits: Mapping[str, Dataset]) -> Iterator[Fault]:
    shown = {name: photos_shown(dataset) for name, dataset in splits.items()}
    homes = {paths[0]: name for name, photos in shown.items() for paths in photos}
    for name, photos in shown.items():
        for photo, (_, *sources) in zip(splits[name].photos, photos, strict=True):
            if source := next((path for path in sources if homes.get(path, name) != name), None):
                yield Fault(
                    "leak", photo.path, 0, f"this {name} image was made from {source}, which is in {homes[source]}."
                )


def _near_duplicates(readable: Mapping[str, list[str]]) -> Iterator[Fault]:
    photos = sorted((path, order, name) for order, (name, paths) in enumerate(readable.items()) for path in paths)
    reported = set()
    for pair in overlapping_photos([path for path, _, _ in photos]) if photos else ():
        (other, _, other_split), (path, _, split) = sorted(
            (photos[index] for index in pair), key=lambda photo: photo[1]
        )
        if split != other_split and path not in reported:
            reported.add(path)
            yield Fault(
                "near-duplicate",
                path,
                0,
                f"this {split} photo shows the same ground as {other}, in {other_split}.",
                False,
            )
