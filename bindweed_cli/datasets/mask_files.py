"""A set's mask files: what their pixels mean, and the plants in them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import Names, numbered
from bindweed_cli.datasets.dataset import UNKNOWN, WHITE, Annotations, Dataset, Fault, MaskFile, Photo
from bindweed_cli.datasets.mask_search import find_masks
from bindweed_cli.datasets.mask_tables import TABLE_FILES, MaskTable, read_mask_table


def with_masks(dataset: Dataset) -> Dataset:
    """Give each photo its mask file. A set of masks alone gets its boxes from them."""
    is_alone = not dataset.faults and not any(photo.exists for photo in dataset.photos)
    paths = find_masks(photo.path for photo in (dataset.unlabelled if is_alone else dataset.photos))
    if not paths:
        return dataset
    table = _table_near(Path(next(iter(paths.values()))).parent)
    names = dataset.names
    if table:
        dataset = replace(dataset, names_from=dataset.names_from or str(table.path))
        names += tuple(name for name in table.names if name not in names)
    if is_alone:
        dataset = _with_plants(dataset, _given_masks(dataset.unlabelled, paths, table, names))
    names = names or numbered(int(dataset.labels.classes.max(initial=0)) + 1)
    return replace(dataset, names=names, photos=_given_masks(dataset.photos, paths, table, names))


def _table_near(folder: Path) -> MaskTable | None:
    files = (home / name for home in (folder, *folder.parents[:2]) for name in TABLE_FILES)
    return next(filter(None, map(read_mask_table, filter(os.path.isfile, files))), None)


def _given_masks(photos: Sequence[Photo], paths: dict[str, str], table: MaskTable | None, names: Names) -> list[Photo]:
    if table:
        values = table.values(names)
    else:
        values = {value: value for value in range(min(len(names) or UNKNOWN, UNKNOWN - 1) + 1)} | {UNKNOWN: UNKNOWN}
        if len(names) <= 1:
            values[WHITE] = 1
    by_colour = bool(table and table.by_colour)
    return [
        photo._replace(mask=MaskFile(paths[photo.path], values, by_colour)) if photo.path in paths else photo
        for photo in photos
    ]


def _with_plants(dataset: Dataset, photos: Sequence[Photo]) -> Dataset:
    from bindweed_cli.core.parallel import ordered_map  # work on boxes alone never waits for OpenCV
    from bindweed_cli.datasets.masks import plants_in, read_mask_file

    def read(photo: Photo) -> Annotations | Fault:
        try:
            return plants_in(read_mask_file(photo))
        except BindweedError as error:
            return Fault.of("bad mask", photo.label_path, error)

    masked = [photo._replace(label_path=photo.mask.path) for photo in photos if photo.mask]
    labelled: list[Photo] = []
    parts, faults = [Annotations.build(Boxes.of(), [])], []
    for photo, found in zip(masked, ordered_map(read, masked), strict=True):
        if isinstance(found, Fault):
            faults.append(found)
        else:
            parts.append(replace(found, photos=np.full(len(found), len(labelled))))
            labelled.append(photo)
    labels = Annotations.merge(parts)
    if labelled:
        notes.info(f"{dataset.source} has only masks, so its {plural(len(labels), 'box')} come from them.")
    unlabelled = [photo for photo in photos if not photo.mask]
    return replace(dataset, photos=labelled, labels=labels, unlabelled=unlabelled, faults=faults)
