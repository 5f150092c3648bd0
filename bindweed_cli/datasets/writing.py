"""Writing a set, or its splits, in any of the four forms."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.files import StrPath, distinct_stems, portable
from bindweed_cli.core.names import Names, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import OUTLINED_BY, UNKNOWN, Dataset
from bindweed_cli.datasets.formats.coco import format_coco
from bindweed_cli.datasets.formats.voc import format_voc
from bindweed_cli.datasets.formats.yolo import format_polygons
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.layouts import WHOLE
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.outlines import extent
from bindweed_cli.datasets.vetting import require_sound
from bindweed_cli.imaging.photo_files import read_header

FORMS = ("darknet", "yolo", "voc", "coco")
Entry = tuple[str, Callable[[], bytes | str]]
"""A file's name, and what makes its content."""

_FOLDERS = {"yolo": ("images/", "labels/"), "voc": ("JPEGImages/", "Annotations/")}
_SAME_EDGE = 0.005  # of the photo


def splits_to_copy(paths: Sequence[StrPath], reader: Reader) -> dict[str, Dataset]:
    """Read one set with its splits, or join several."""
    if len(paths) > 1:
        return {WHOLE: reader.load(paths)}
    splits = reader.side_by_side(paths)
    for dataset in splits.values():
        require_sound(dataset)
    return splits


def write_splits(splits: Mapping[str, Dataset], form: str, out: OutputFolder) -> None:
    """Copy the photos and write their labels, with a folder for each split unless there is only `WHOLE`."""
    entries = _all_entries(splits, form, out.path)
    _note_losses(list(splits.values()), form)
    photos = [photo for dataset in splits.values() for photo in dataset.photos]
    inputs = (path for photo in photos for path in (photo.path, photo.label_path))
    out.replace_all([name for name, _ in entries], reading=inputs)
    for name, content in entries:
        out.write(name, content())


def claim_names(splits: Mapping[str, Dataset], form: str, out: OutputFolder) -> None:
    """Fail now if one of the user's files would be in the way of `write_splits`."""
    out.claim(name for name, _ in _all_entries(splits, form, out.path))


def _all_entries(splits: Mapping[str, Dataset], form: str, root: Path) -> list[Entry]:
    names = next(iter(splits.values())).names
    entries = [entry for split, dataset in splits.items() for entry in _entries(dataset, form, split, root)]
    entries.append(("obj.names", partial(format_names, names)))
    if form == "darknet":
        entries.append(("obj.data", partial(_data_file, list(splits), names, root)))
    if form == "yolo":
        entries.append(("data.yaml", partial(_yaml_file, list(splits), names)))
    return entries


def _folder_of(split: str) -> str:
    return "" if split == WHOLE else f"{split}/"


def _data_file(splits: Sequence[str], names: Names, root: Path) -> bytes:
    lists = {"train" if split == WHOLE else split: root / f"{split}.txt" for split in splits}
    settings = {"classes": len(names), **lists, "names": root / "obj.names", "backup": root / "backup"}
    return os.fsencode("".join(f"{key} = {value}\n" for key, value in settings.items()))


def _yaml_file(splits: Sequence[str], names: Names) -> str:
    keys = {WHOLE: "train", "valid": "val"}
    places = {keys.get(split, split): f"{_folder_of(split)}images" for split in splits}
    settings = places | {"nc": len(names), "names": list(names)}
    return "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())


def _keeps_outlines(dataset: Dataset, form: str) -> bool:
    """YOLO's own tools misread a file that mixes boxes and polygons."""
    return form == "coco" or (form == "yolo" and all(dataset.labels.outlines))


def _entries(dataset: Dataset, form: str, split: str, root: Path) -> Iterator[Entry]:
    folder = _folder_of(split)
    photo_folder, label_folder = (folder + name for name in _FOLDERS.get(form, ("", "")))
    paths = [portable(photo.path) for photo in dataset.photos]
    stems = distinct_stems(paths, [Path(path).stem for path in paths], "_")
    files = [stem + Path(path).suffix for stem, path in zip(stems, paths, strict=True)]
    sizes = [(width, height) for width, height in dataset.pixel_sizes().tolist()] if form in ("voc", "coco") else []
    keeps_outlines = _keeps_outlines(dataset, form)
    for index, photo in enumerate(dataset.photos):
        labels, label = dataset.labels.of_photo(index), label_folder + stems[index]
        if photo.exists:
            yield photo_folder + files[index], Path(photo.path).read_bytes
        if form == "voc":
            yield f"{label}.xml", partial(format_voc, labels, dataset.names, files[index], sizes[index])
        elif form != "coco":
            yield f"{label}.txt", partial(format_polygons if keeps_outlines else format_labels, labels)
        if photo.mask or (not keeps_outlines and any(labels.outlines) and photo.size()):
            yield f"{folder}masks/{stems[index]}.png", partial(_mask_file, dataset, index)
    models = sorted({photo.outlined_by for photo in dataset.photos} - {""})
    if form == "coco":
        yield f"{folder}_annotations.coco.json", partial(format_coco, dataset, files, sizes)
    elif models:
        yield label_folder + OUTLINED_BY, lambda: ", ".join(models) + "\n"
    if form == "darknet":
        yield f"{split}.txt", lambda: b"".join(os.fsencode(root / folder / file) + b"\n" for file in files)


def _mask_file(dataset: Dataset, index: int) -> bytes:
    photo = dataset.photos[index]
    size = photo.size() or read_header(photo.mask.path if photo.mask else photo.path).size
    mask = read_mask(dataset, index, size)
    return cv2.imencode(".png", np.full(size[::-1], UNKNOWN, np.uint8) if mask is None else mask)[1].tobytes()


def _note_losses(sets: Sequence[Dataset], form: str) -> None:
    flagged = outlines = moved = 0
    for dataset in sets:
        labels = dataset.labels
        if form in ("darknet", "yolo"):
            flagged += int((labels.difficult | labels.crowd).sum())
        if not _keeps_outlines(dataset, form):
            outlines += int(labels.outlines.astype(bool).sum())
        elif form == "yolo":
            extents = np.reshape([extent(outline) for outline in labels.outlines], (-1, 4)).clip(0, 1)
            moved += int((np.abs(extents - labels.xyxy) > _SAME_EDGE).any(axis=1).sum())
    if flagged:
        notes.warning(
            f"{form} labels have no mark for difficult or crowd, so {plural(flagged, 'such box')} became plain."
        )
    if outlines:
        notes.warning(
            f"These {form} labels cannot hold {plural(outlines, 'polygon')}. The pixels are in masks/, "
            "which does not tell touching plants apart; the coco form keeps all."
        )
    if moved:
        notes.warning(f"A yolo polygon has no box of its own, so {plural(moved, 'box')} took the outline's extent.")
