"""What a folder holds, against what was read from it. A set that would be half read is refused."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.names import numbered
from bindweed_cli.core.paths import mirrored, photo_key
from bindweed_cli.datasets.dataset import Dataset, Fault
from bindweed_cli.datasets.formats.mask_files import TABLE_FILES
from bindweed_cli.datasets.formats.points import POINTS_FILE
from bindweed_cli.datasets.formats.table import ARCHIVES, UNREAD, format_of
from bindweed_cli.datasets.manifest import MANIFEST
from bindweed_cli.datasets.mask_search import source_files
from bindweed_cli.datasets.vetting import vetted
from bindweed_cli.imaging.photo_files import is_photo

_READ_ELSEWHERE = (POINTS_FILE, MANIFEST, *TABLE_FILES)
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
_SPLIT_LISTS = tuple(f"{os.sep}{split}.txt" for split in ("train", "val", "valid", "validation"))


def refuse_labels_outside(folder: Path, splits: Sequence[Path]) -> None:
    """Labelled photos beside the split folders would be lost, unless they are copies of those inside."""
    files, starts = source_files(folder), tuple(os.path.join(folder, one.relative_to(folder), "") for one in splits)
    outside = [path for path in files if not path.startswith(starts)]
    photos = {photo_key(path): path for path in outside if is_photo(path)}
    for path in files if photos else ():
        if path.startswith(starts) and is_photo(path):
            photos.pop(photo_key(path), None)
    homes = set(map(os.path.dirname, photos.values()))
    beside = (path for path in outside if os.path.dirname(path) in homes - {str(folder)} and path.endswith(".json"))
    if lost := list(filter(format_of, {*beside, *(path for path in outside if _photo_of(path) in photos)})):
        raise BindweedError(
            f"{folder} has labels outside its split folders: {some_of(sorted(lost))}. "
            "Move them into a split, or name the folders to use."
        )
    if photos:
        notes.warning(f"Left out the photos outside the split folders: {some_of(list(photos.values()))}.")


def without_logs(dataset: Dataset) -> Dataset:
    """Leave out the text files that have no photo and do not fit the other labels, such as a training log."""
    orphans = {one.label_path for one in dataset.photos if not one.exists and one.label_path.lower().endswith(".txt")}
    if orphans and dataset.has_photos:
        own = dataset.without_label_files(orphans)
        tried = vetted(replace(dataset, names=dataset.names or numbered(len(own.class_counts))), clip=False)
        orphans &= {fault.path for fault in tried.faults if fault.fatal}
    faults = [Fault("orphan labels", path, 0, "no photo has its name, so it is left out.", False) for path in orphans]
    return dataset.without_label_files(orphans).with_faults(faults)


def lost_boxes(dataset: Dataset, other: Dataset) -> Iterator[Fault]:
    """Count each photo's boxes in a second format against those that were read."""
    read = Counter(os.path.abspath(dataset.photos[index].path) for index in dataset.labels.photos.tolist())
    plain = other.labels.where(~other.labels.crowd & ~other.labels.difficult)  # converters leave the others out
    for index, count in Counter(plain.photos.tolist()).items():
        photo = other.photos[index]
        if photo.exists and count > (kept := read[os.path.abspath(photo.path)]):
            message = (
                f"it marks {count} plants in {photo.path}, but the set's other labels mark {kept}. "
                "Keep the labels in one format, or give each format as a set of its own."
            )
            yield Fault("unread labels", photo.label_path, 0, message)


def with_unread_named(dataset: Dataset, files: Sequence[str]) -> Dataset:
    """Add a fault for the unread files that may label the photos which are left without labels."""
    archives = [path for path in files if path.lower().endswith(ARCHIVES)]
    faults = [Fault("unread file", path, 0, "it is an archive, which is not opened here.", False) for path in archives]
    lists = [path for path in files if path.lower().endswith(_SPLIT_LISTS)]
    if len(lists) > 1:
        message = "it lists a split, but the folder is read as one set. To keep the splits, give their .data file."
        faults += [Fault("unread file", path, 0, message, fatal=False) for path in lists]
    if dataset.unlabelled:
        # A lossless picture outside `images` that is named after a photo inside it is some kind of mask.
        in_images = {photo_key(path) for path in files if is_photo(path) and mirrored(path, "masks")}
        outside = (photo.path for photo in dataset.unlabelled if not mirrored(photo.path, "masks"))
        masks = {path for path in outside if path.lower().endswith(_LOSSLESS) and photo_key(path) in in_images}
        dataset = replace(dataset, unlabelled=[photo for photo in dataset.unlabelled if photo.path not in masks])
        suspects = {path for path in files if path.lower().endswith((*UNREAD, ".txt"))}.difference(archives)
        suspects = {path for path in suspects if os.path.basename(path).lower() not in _READ_ELSEWHERE}
        faults += _unread(dataset, sorted(suspects | masks))
    return dataset.with_faults(faults)


def _unread(dataset: Dataset, suspects: Sequence[str]) -> Iterator[Fault]:
    """Judge the files of each folder and suffix together."""
    wanting = {photo_key(photo.path): photo.path for photo in dataset.unlabelled}
    labelled = {photo_key(photo.path) for photo in dataset.photos if photo.exists}
    read = {os.path.abspath(photo.label_path) for photo in dataset.photos if photo.exists}
    read |= {os.path.abspath(fault.path) for fault in dataset.faults if fault.fatal}
    groups: dict[tuple[str, str], list[str]] = {}
    for path in suspects:
        groups.setdefault((os.path.dirname(path), os.path.splitext(path)[1].lower()), []).append(path)
    for (_, suffix), paths in groups.items():
        unread = [path for path in paths if os.path.abspath(path) not in read]
        # Among label files that were read, an unread one has lost its photo, and another may have the same name.
        if not unread or (unread != paths and all(map(format_of, unread))):
            continue
        path = next((path for path in unread if _photo_of(path) in wanting), unread[0])
        if suffix in _LOSSLESS:
            cause = "as a mask that is not read. A mask of classes must be a PNG in a folder called `masks`."
        elif format_of(path):
            cause = "but in another place or format than the other labels. Put them together, in one format."
        else:
            cause = f"as {UNREAD[suffix]}, which bindweed does not read."
        # Unknown files that labelled photos have too hold something else, such as a camera's settings.
        if _photo_of(path) in wanting and (format_of(path) or labelled.isdisjoint(map(_photo_of, unread))):
            yield Fault("unread labels", path, 0, f"it seems to label {wanting[_photo_of(path)]}, {cause}")
        elif suffix in _LOSSLESS or (wanting and suffix != ".txt"):
            yield Fault("unread file", path, 0, f"it may hold labels, {cause}", fatal=False)


def _photo_of(label_file: str) -> str:
    return photo_key(os.path.splitext(label_file)[0])
