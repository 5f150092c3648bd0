"""The photos to label, the labels that they came with, and the split that each belongs to."""

import os
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import composed, portable
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import joined
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.layouts import SPLIT_NAMES
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.vetting import require_sound
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.labelling.labels import PhotoLabels, PointLabel, box_labels

_HELD_OUT_EVERY, _MOST_HELD_OUT = 4, 30
_LAYOUT_FOLDERS = {*SPLIT_NAMES, "images", "labels"}  # readers give these a meaning


class GivenPhoto(NamedTuple):
    path: str
    key: str  # its path inside the given folder, and its size: cameras reuse names, and folders move
    earlier: PhotoLabels = PhotoLabels()
    split: str = "train"  # in the set that it came from

    @property
    def name(self) -> str:
        return os.fsdecode(unquote_to_bytes(self.key.rpartition(":")[0]))


def find_photos(given: Path, out: Path, reader: Reader) -> tuple[list[GivenPhoto], Names]:
    """List a folder or a labelled set in the order of work, and return the set's class names, if any."""
    if given.resolve().is_relative_to(out.resolve()):
        raise BindweedError(f"{out} holds the photos, which are never changed. Give a new folder as --out.")
    splits = replace(reader, keeps_points=True).splits(given)
    if not any(one.exists for part in splits.values() for one in part.photos):
        return _in_order(dict.fromkeys(list_sources([str(given)], out), PhotoLabels()), given, {}), ()
    if out.resolve().is_relative_to(given.resolve()):
        raise BindweedError(f"{out} is inside the set, which would then hold its photos twice. Choose another --out.")
    dataset = joined(list(splits.values()))
    labels = labels_in(dataset)
    held_out: dict[str, str] = {
        one.path: name for name in ("valid", "test") if name in splits for one in splits[name].photos
    }
    return _in_order(labels, given, held_out if len(held_out) < len(labels) else {}), dataset.names


def labels_in(dataset: Dataset) -> dict[str, PhotoLabels]:
    """Return each photo's labels by its path, without the boxes that a model made."""
    require_sound(replace(dataset, unlabelled=[]))  # those are not left out here
    dataset = dataset.with_pixels()
    found = {photo.path: PhotoLabels() for photo in dataset.unlabelled if photo.exists}
    prelabelled = OutputFolder(Path(dataset.photos[0].label_path).absolute().parent.parent, "prelabel")
    for index, photo in enumerate(dataset.photos):
        boxes, own = dataset.labels.of_photo(index), dataset.points.of_photo(index)
        drawn, points = (
            box_labels(boxes[boxes.scores >= 1]),
            tuple(map(PointLabel, *own.xy.T.tolist(), own.classes.tolist())),
        )
        is_suggested = (len(boxes) and not drawn) or prelabelled.owns(f"photos/{Path(photo.label_path).name}")
        is_finished = photo.is_boxed and not is_suggested
        found[photo.path] = PhotoLabels(drawn, points, stage="earlier") if is_finished else PhotoLabels(points=points)
    if suggested := int((dataset.labels.scores < 1).sum()):
        notes.info(f"Left out {plural(suggested, 'box')} with a score: a model's boxes are not labels.")
    if dataset.has_masks or dataset.labels.crowd.any() or dataset.labels.difficult.any():
        notes.info(f"The new set holds plain boxes. Outlines and other marks stay in {dataset.source}.")
    return found


def _in_order(labels: dict[str, PhotoLabels], given: Path, splits: dict[str, str]) -> list[GivenPhoto]:
    # A set's photos may lie outside the folder of its index.
    folders = {os.path.dirname(os.path.abspath(path)) for path in labels}
    root = os.path.commonpath([*folders, os.path.abspath(given)] if given.is_dir() else list(folders))
    photos = []
    for path, earlier in labels.items():
        name = composed(Path(os.path.relpath(path, root)).as_posix())
        key = f"{quote(os.fsencode(name))}:{os.path.getsize(path) if os.path.exists(path) else 0}"
        photos.append(GivenPhoto(path, key, earlier, splits.get(path, "train")))
    # Shuffled, so that the first photos are from all over the field, and by key, so that the order stays.
    return sorted(photos, key=lambda photo: zlib.crc32(photo.key.encode()))


def place_copies(photos: Sequence[GivenPhoto], copies: dict[str, str], must_train: Collection[str] = ()) -> None:
    """Add the new photos to `copies`, which fixes their split for good.

    A set keeps its own splits. Where it has none, every fourth photo that came without labels is held out.
    """
    new = [photo for photo in photos if photo.key not in copies]
    has_splits = any(photo.split != "train" for photo in photos)
    room = _MOST_HELD_OUT - sum(not copy.startswith("train/") for copy in copies.values())
    unlabelled = [photo.key for photo in new if photo.earlier == PhotoLabels()]
    held_out = [] if has_splits else unlabelled[1::_HELD_OUT_EVERY][: max(room, 0)]
    taken = {os.path.splitext(copy)[0].lower() for copy in copies.values()}
    for photo in new:
        split = "train" if photo.key in must_train else "valid" if photo.key in held_out else photo.split
        name = PurePosixPath(photo.name)
        folders = [folder for folder in name.parts[:-1] if folder.lower() not in _LAYOUT_FOLDERS]
        stem = wanted = portable("/".join([split, *folders, name.stem]))
        number = 1
        while stem.lower() in taken or stem.lower().endswith("/classes"):
            number += 1
            stem = f"{wanted}~{number}"
        taken.add(stem.lower())
        copies[photo.key] = stem + name.suffix


def label_file(copy: str) -> str:
    return f"{os.path.splitext(copy)[0]}.txt"
