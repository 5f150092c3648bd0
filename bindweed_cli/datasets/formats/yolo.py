"""Darknet's label files: a `.txt` per photo, with `class cx cy w h` in fractions."""

import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes, corners_from_centres
from bindweed_cli.core.files import composed, read_bytes
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import Annotations, Dataset, Fault, Photo
from bindweed_cli.datasets.outlines import bridged
from bindweed_cli.datasets.rows import Rows, read_rows
from bindweed_cli.imaging.photo_files import is_photo, read_header

_PHOTO_FOLDER = re.compile(r"(.*(?:^|[/\\]))(?:images|JPEGImages)(?=[/\\])", re.DOTALL)
_ENDS_IN_NUMBERS = re.compile(rb"[ \t][-+.,\deE]+[ \t]+[-+.,\deE]+[ \t]*$")
_FORM = "`class cx cy w h`, or a class and a polygon's points"


def label_candidates(photo: str) -> Iterator[str]:
    """Yield where a photo's labels may be, usual places first: beside it, or in a `labels` folder."""
    beside = photo.rpartition(".")[0] + ".txt"
    yield beside
    match = _PHOTO_FOLDER.match(beside)
    if match:
        yield f"{match[1]}labels{beside[match.end() :]}"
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
    if os.path.getsize(path) > limits.LABEL_BYTES:
        return False
    lines = read_bytes(path, limits.LABEL_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\0", b"").split(b"\n", 20)[:20]
    written = [line.rstrip() for line in lines if line.strip()]
    return not written or any(_ENDS_IN_NUMBERS.search(line[-80:]) for line in written)


def pair_files(files: Sequence[str]) -> tuple[list[Photo], list[Photo]]:
    """Return the labelled and the unlabelled photos among the files.

    A label file without a photo counts as a labelled photo that does not exist.
    """
    texts = {composed(path[:-4]) + ".txt": path for path in files if path[-4:].lower() == ".txt"}
    labelled, unlabelled = [], []
    for path in filter(is_photo, files):
        # The usual place is tried before the rest are worked out, which counts in large sets.
        key = composed(path)
        found = texts.get(key.rpartition(".")[0] + ".txt") or texts.get(key + ".txt")
        if not found:
            found = next(filter(None, map(texts.get, label_candidates(key))), None)
        if found:
            labelled.append(Photo(path, found))
        elif not (path.endswith("preview.jpg") and read_header(path).is_annotated):  # synth's own sheet
            unlabelled.append(Photo(path, ""))
    paired = {photo.label_path for photo in labelled}
    orphans = (path for path in texts.values() if path not in paired and not path.endswith(os.sep + "classes.txt"))
    return labelled + [Photo(path[:-4] + ".jpg", path, exists=False) for path in orphans], unlabelled


def pair_listed(paths: Sequence[str]) -> tuple[list[Photo], list[Photo]]:
    """Return the labelled and the unlabelled photos of a list."""
    labelled: list[Photo] = []
    unlabelled: list[Photo] = []
    for path in paths:
        found = next(filter(os.path.isfile, label_candidates(os.path.abspath(path))), None)
        (labelled if found else unlabelled).append(Photo(path, found or "", os.path.exists(path)))
    return labelled, unlabelled


def read_yolo(source: str, photos: tuple[list[Photo], list[Photo]], names: Names, keypoints: int = 0) -> Dataset:
    labelled, unlabelled = photos
    labels, faults = boxes_in(read_rows([photo.label_path for photo in labelled], names), keypoints)
    orphans = {photo.label_path for photo in labelled if not photo.exists} if faults else set()
    other_text = {path for path in orphans.intersection(fault.path for fault in faults) if not _looks_like_labels(path)}
    dataset = Dataset(
        source, names, labelled, labels, unlabelled, [fault for fault in faults if fault.path not in other_text]
    )
    if not other_text:
        return dataset
    return dataset.subset(np.array([photo.label_path not in other_text for photo in labelled]))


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
        (
            (classes != classes.round()) | (classes < 0) | (classes >= limits.CLASSES),
            "the class must be a whole number from 0.",
        ),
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


def format_polygons(labels: Annotations) -> str:
    """Write a class and one polygon a line, as YOLO's segmentation sets have them."""
    lines = []
    for class_id, outline in zip(labels.classes, labels.outlines, strict=True):
        points = bridged(outline).clip(0, 1).ravel().tolist()
        lines.append(f"{class_id}" + " %.6f" * len(points) % tuple(points) + "\n")
    return "".join(lines)
