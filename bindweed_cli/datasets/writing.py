"""Copying a set, or its splits, into a format."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import StrPath, distinct_stems, portable, write_whole
from bindweed_cli.core.names import format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.archives import as_given
from bindweed_cli.datasets.dataset import OUTLINED_BY, UNFINISHED, UNKNOWN, WHOLE, Dataset
from bindweed_cli.datasets.formats.mask_files import first_class_value
from bindweed_cli.datasets.formats.points import POINTS_FILE, format_points, points_of
from bindweed_cli.datasets.formats.table import WRITERS
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask, read_mask_file
from bindweed_cli.datasets.vetting import require_sound

FORMS = tuple(WRITERS)
Content = bytes | str | Callable[[], bytes]  # pictures are made only as they are written


def splits_to_copy(paths: Sequence[StrPath], reader: Reader) -> dict[str, Dataset]:
    """Read one set with its splits, or join several."""
    reader = replace(reader, keeps_points=True)
    if len(paths) > 1:
        splits = {WHOLE: reader.load(paths)}
    else:
        splits = reader.side_by_side(paths)
        require_sound(*splits.values())
    return {name: one.with_pixels() if one.has_photos else one for name, one in splits.items() if one.photos}


def write_splits(splits: Mapping[str, Dataset], form: str, out: OutputFolder) -> None:
    """Copy the photos and write their labels, with a folder for each split unless there is only `WHOLE`."""
    photos = [photo for dataset in splits.values() for photo in dataset.photos]
    for photo in photos:
        if photo.exists:
            photo.header()
    files = set_files(splits, form, out.path)
    _note_losses(splits.values(), form)
    with replacing(out, files, (path for photo in photos for path in (photo.path, photo.label_path) if path)):
        for name, content in files.items():
            out.write(name, content() if callable(content) else content)


@contextmanager
def replacing(out: OutputFolder, names: Iterable[str], reading: Iterable[StrPath]) -> Iterator[None]:
    """Replace a set. Until the new one is whole, a file in its folder keeps it from being read."""
    names, mark = list(names), out.path / UNFINISHED
    out.claim(names)
    out.hold()
    write_whole(mark, b"The command that wrote this set has not finished.\n")
    try:
        out.replace_all(names, reading)
    except BindweedError:  # before it has deleted anything
        mark.unlink()
        raise
    yield
    mark.unlink()


def set_files(splits: Mapping[str, Dataset], form: str, root: Path) -> dict[str, Content]:
    """Return all the files of a set that is to be written in `root`, by name."""
    writer, names = WRITERS[form], next(iter(splits.values())).names
    files: dict[str, Content] = {}
    copies, points = {}, []
    for split, dataset in splits.items():
        folder = "" if split == WHOLE else f"{split}/"
        paths = [portable(as_given(photo.path)) for photo in dataset.photos]
        stems = distinct_stems(paths, [Path(path).stem for path in paths], "_")
        photo_names = [stem + os.path.splitext(path)[1] for stem, path in zip(stems, paths, strict=True)]
        copies[split] = [folder + writer.photo_folder + name for name in photo_names]
        points += points_of(dataset, copies[split])
        keeps_outlines = writer.keeps_outlines(dataset)
        for index, photo in enumerate(dataset.photos):
            if photo.exists:
                files[copies[split][index]] = Path(photo.path).read_bytes
            has_outlines = dataset.has_masks and any(dataset.labels.of_photo(index).outlines)
            if photo.mask or (has_outlines and not keeps_outlines and photo.size()):
                files[f"{folder}masks/{stems[index]}.png"] = partial(_mask_file, dataset, index)
        is_boxed = np.array([photo.is_boxed for photo in dataset.photos], bool)
        labels = dict(writer.label_files(dataset.subset(is_boxed), list(compress(photo_names, is_boxed))))
        models = sorted({photo.outlined_by for photo in dataset.photos} - {""})
        if models and form != "coco":  # which marks each photo
            labels[OUTLINED_BY] = ", ".join(models) + "\n"
        files |= {folder + writer.label_folder + name: text for name, text in labels.items() if is_boxed.any()}
    if points:
        files[POINTS_FILE] = format_points(points)
    return {**files, "obj.names": format_names(names), **writer.index_files(copies, names, root)}


def _mask_file(dataset: Dataset, index: int) -> bytes:
    photo = dataset.photos[index]
    mask = read_mask_file(photo.mask, photo) if photo.mask else read_mask(dataset, index, photo.size() or (1, 1))
    values = (np.arange(UNKNOWN + 1) - 1 + first_class_value(dataset.names)).clip(0).astype(np.uint8)
    values[UNKNOWN] = UNKNOWN
    return cv2.imencode(".png", values[mask])[1].tobytes()


def _note_losses(splits: Iterable[Dataset], form: str) -> None:
    writer, flagged, outlines = WRITERS[form], 0, 0
    for dataset in splits:
        if not writer.keeps_flags:
            flagged += int((dataset.labels.difficult | dataset.labels.crowd).sum())
        if not writer.keeps_outlines(dataset):
            outlines += int(dataset.labels.outlines.astype(bool).sum())
    if flagged:
        notes.warning(f"{form} labels cannot mark difficult boxes or crowds, so {plural(flagged, 'box')} became plain.")
    if outlines:
        notes.warning(
            f"These {form} labels cannot hold {plural(outlines, 'polygon')}. The pixels are in masks/, "
            "which does not tell touching plants apart; the coco format keeps all."
        )
