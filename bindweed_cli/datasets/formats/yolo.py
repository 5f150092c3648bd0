"""Darknet's label files: a `.txt` per photo, with `class cx cy w h` in fractions."""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes, corners_from_centres
from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.files import composed, read_ends
from bindweed_cli.core.names import Names
from bindweed_cli.core.paths import mirrored
from bindweed_cli.datasets.dataset import WHOLE, Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.declarations import Declared
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.outlines import bridged, extent
from bindweed_cli.datasets.rows import Rows, read_rows
from bindweed_cli.imaging.photo_files import stem_of

_ENDS_IN_NUMBERS = re.compile(rb"[ \t][-+.,\deE]+[ \t]+[-+.,\deE]+[ \t]*$")
_SAME_EDGE = 0.005  # of the photo
_FORM = "`class cx cy w h`, or a class and a polygon's points"


def label_candidates(photo: str) -> Iterator[str]:
    """Yield where a photo's labels may be, usual places first: beside it, or in a `labels` folder."""
    beside = photo.rpartition(".")[0] + ".txt"
    yield beside
    yield from mirrored(beside, "labels")
    folder, separator, name = beside.rpartition(os.sep)
    yield f"{folder}{separator}labels{os.sep}{name}"
    yield darknet_label_path(photo)


def darknet_label_path(photo: str) -> str:
    """Return the one place where Darknet itself looks. It does not know plain `images` folders."""
    path = re.sub(r"([/\\])JPEGImages\1", r"\1labels\1", photo.strip(), count=1)
    path = re.sub(r"([/\\])images\1(?=(?:train|val)201[47]\1)", r"\1labels\1", path, count=1)
    return os.path.splitext(path)[0] + ".txt"


def _looks_like_labels(path: str) -> bool:
    """Tell a label file that has no photo from a list, a README or other text."""
    written = [line.rstrip() for line in read_ends(path, 1024).removeprefix(BOM_UTF8).splitlines()[:20] if line.strip()]
    return not written or any(_ENDS_IN_NUMBERS.search(line[-80:]) for line in written)


def paired(labels: Sequence[str], photos: Sequence[str]) -> list[Photo]:
    """Return the photos that have a label file, then a photo that does not exist for each other label file."""
    texts = {composed(path[:-4]) + ".txt": path for path in labels if path[-4:].lower() == ".txt"}
    # The places are worked out once for each folder, which counts in large sets.
    places = cache(lambda folder: [path.removesuffix("_.txt") for path in label_candidates(folder + "_.jpg")])
    labelled = []
    for path in photos if texts else ():
        folder, separator, name = composed(path).rpartition(os.sep)
        stem = name.rpartition(".")[0]
        for place in places(folder + separator):
            if found := texts.get(f"{place}{stem}.txt") or texts.get(f"{place}{name}.txt"):
                labelled.append(Photo(path, found))
                break
    used = {photo.label_path for photo in labelled}
    return labelled + [Photo(path[:-4] + ".jpg", path, exists=False) for path in texts.values() if path not in used]


def read_listed(paths: Sequence[str], declared: Declared) -> Dataset:
    """Read the labels of a list's photos."""
    labels = (next(filter(os.path.isfile, label_candidates(os.path.abspath(path))), "") for path in paths)
    photos = [Photo(path, label, os.path.exists(path)) for path, label in zip(paths, labels, strict=True)]
    dataset = _read([photo for photo in photos if photo.label_path], declared)
    return replace(dataset, unlabelled=[photo for photo in photos if not photo.label_path])


def read_yolo(labels: Sequence[str], photos: Sequence[str], declared: Declared) -> Dataset:
    dataset = _read(paired(labels, photos), declared)
    faulty = {fault.path for fault in dataset.faults}
    orphans = {photo.label_path for photo in dataset.photos if not photo.exists and photo.label_path in faulty}
    return dataset.without_label_files({path for path in orphans if not _looks_like_labels(path)})


def _read(photos: list[Photo], declared: Declared) -> Dataset:
    rows = read_rows([photo.label_path for photo in photos], declared.names)
    labels, faults = boxes_in(rows, declared.keypoints or 0)
    return Dataset("", declared.names, photos, labels, faults=faults, names_from=declared.source)


def boxes_in(rows: Rows, keypoints: int = 0) -> tuple[Annotations, list[Fault]]:
    """Read rows as boxes or polygons, with or without a score at the end. A box may have `keypoints` values more."""
    counts = rows.counts
    if keypoints:
        counts = np.where(np.isin(counts - keypoints, (5, 6)), counts - keypoints, counts)
    classes, has_score = rows.column(0), counts % 2 == 0
    scores = np.where(has_score, rows.column(rows.counts - 1), 1.0)
    checks = [
        (rows.not_numbers(), f"this line holds something that is not a number. Write {_FORM}."),
        (counts < 5, f"this line has too few values. Write {_FORM}."),
        ((counts > 6) & bool(keypoints), f"`kpt_shape` asks for {keypoints} values after the box."),
        (classes != classes.round().clip(0, limits.CLASSES - 1), "the class must be a whole number from 0."),
        ((scores < 0) | (scores > 1), "the value after the box must be a score from 0 to 1."),
    ]
    faults, good = list(rows.unreadable), np.ones(len(classes), bool)
    for failed, message in checks:
        faults += rows.faults(failed & good, message)
        good &= ~failed
    with np.errstate(invalid="ignore", over="ignore"):
        xyxy = corners_from_centres(rows.columns(1, 4))
    outlines = np.empty(len(xyxy), object)
    for row in np.flatnonzero(good & (counts > 6)):
        start = rows.starts[row] + 1
        points = rows.values[start : start + (rows.counts[row] - 1) // 2 * 2].reshape(-1, 2)
        xyxy[row], outlines[row] = (*points.min(axis=0), *points.max(axis=0)), [points]
    boxes = Boxes(xyxy, np.where(good, classes, 0).astype(np.int64), scores)
    return Annotations.build(boxes, rows.files, lines=rows.lines, outlines=outlines).where(good), faults


def is_outlined(dataset: Dataset) -> bool:
    """Tell whether every plant has an outline. YOLO's own tools misread a mix of boxes and polygons."""
    return all(dataset.labels.outlines)


def box_files(dataset: Dataset, photos: Sequence[str], form: Callable[..., str] = format_labels) -> dict[str, str]:
    return {f"{stem_of(name)}.txt": form(dataset.labels.of_photo(index)) for index, name in enumerate(photos)}


def yolo_files(dataset: Dataset, photos: Sequence[str]) -> dict[str, str]:
    if not is_outlined(dataset):
        return box_files(dataset, photos)
    extents = np.reshape([extent(outline) for outline in dataset.labels.outlines], (-1, 4)).clip(0, 1)
    if moved := int((np.abs(extents - dataset.labels.xyxy) > _SAME_EDGE).any(axis=1).sum()):
        notes.warning(f"A yolo polygon has no box of its own, so {plural(moved, 'box')} took the outline's extent.")
    return box_files(dataset, photos, _format_polygons)


def _format_polygons(labels: Annotations) -> str:
    lines = []
    for class_id, outline in zip(labels.classes, labels.outlines, strict=True):
        points = bridged(outline).clip(0, 1).ravel().tolist()
        lines.append(f"{class_id}" + " %.6f" * len(points) % tuple(points) + "\n")
    return "".join(lines)


def darknet_index(splits: Mapping[str, Sequence[str]], names: Names, root: Path) -> dict[str, bytes]:
    lists = {"train" if split == WHOLE else split: root / f"{split}.txt" for split in splits}
    settings = {"classes": len(names), **lists, "names": root / "obj.names", "backup": root / "backup"}
    files = {f"{split}.txt": "".join(f"{root / photo}\n" for photo in photos) for split, photos in splits.items()}
    files["obj.data"] = "".join(f"{key} = {value}\n" for key, value in settings.items())
    return {name: os.fsencode(text) for name, text in files.items()}


def yolo_index(splits: Mapping[str, Sequence[str]], names: Names, root: Path) -> dict[str, bytes]:
    keys = {WHOLE: "train", "valid": "val"}
    places = {keys.get(split, split): "images" if split == WHOLE else f"{split}/images" for split in splits}
    settings = places | {"nc": len(names), "names": list(names)}
    text = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    return {"data.yaml": text.encode()}
