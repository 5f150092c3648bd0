"""Reading one folder or file of labels, whatever its format. A set that would be half read is refused."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import read_text
from bindweed_cli.core.names import names_files_among, numbered
from bindweed_cli.core.paths import PathIndex, mirrored, photo_key
from bindweed_cli.datasets.dataset import OUTLINED_BY, UNFINISHED, Dataset, Fault, Photo
from bindweed_cli.datasets.declarations import Declared, declared_near, label_folders
from bindweed_cli.datasets.formats.mask_files import TABLE_FILES, with_masks
from bindweed_cli.datasets.formats.points import POINTS_FILE, points_of, with_points, with_points_files
from bindweed_cli.datasets.formats.table import ARCHIVES, FORMATS, UNREAD, Format, format_of
from bindweed_cli.datasets.formats.yolo import read_listed
from bindweed_cli.datasets.layouts import SPLIT_NAMES, photo_of, read_list
from bindweed_cli.datasets.manifest import MANIFEST
from bindweed_cli.datasets.mask_search import find_masks, source_files
from bindweed_cli.datasets.vetting import FORMATS_READ, vetted
from bindweed_cli.imaging.photo_files import is_photo, note_unread_pictures, read_header

_READ_ELSEWHERE = (POINTS_FILE, MANIFEST, *TABLE_FILES)
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
_SPLIT_LISTS = tuple(f"{os.sep}{split}.txt" for split in ("train", "val", "valid", "validation"))


def read_place(place: Path, given: Declared, root: Path) -> Dataset:
    """Read a split, or a part of one, of the set in the folder `root`."""
    home = place if place.is_dir() else place.parent
    for folder in (home, *home.absolute().parents[:2]):
        if (folder / UNFINISHED).exists():
            raise BindweedError(f"{folder} is unfinished: the command that wrote it was stopped. Run it again.")
    files = _files_in(place) if place.is_dir() else []
    above = [home.absolute().parent] if home.name.lower() in (*SPLIT_NAMES, "images") else []
    near = [os.path.join(folder, POINTS_FILE) for folder in (home, root, *above)]
    inside = [path for path in files if path.lower().endswith(os.sep + POINTS_FILE)]
    points_files = [*filter(os.path.isfile, near), *inside]
    if place.is_dir():
        dataset = _read_folder(place, files, given, root)
        if dataset.has_photos or points_files or find_masks(photo.path for photo in dataset.unlabelled):
            dataset = _without_logs(dataset)
        dataset = _with_unread_named(with_masks(dataset), files)
    else:
        dataset = with_masks(_read_file(place, given, root))
    if len(dataset.points):
        dataset = with_points(dataset, [])  # LabelMe's reader has not seen the unlabelled photos
    return with_points_files(dataset, points_files)


def _read_file(path: Path, given: Declared, root: Path) -> Dataset:
    source, suffix = str(path), path.suffix.lower()
    if suffix not in UNREAD:
        photos = [source] if is_photo(source) else read_list(path)
        return replace(read_listed(photos, declared_near(path, [], given, root)), source=source)
    # A file that no format recognises is damaged, or of another kind. A reader can say what it lacks.
    form = format_of(source) or next((form for form in FORMATS if form.suffix == suffix), None)
    if not form:
        raise BindweedError(f"{path} is {UNREAD[suffix]}, which bindweed does not read. {FORMATS_READ}")
    declared = given if form.has_names else declared_near(path, [], given, root)
    return replace(form.read([source], [], declared), source=source)


def _files_in(folder: Path) -> Sequence[str]:
    mirrors = label_folders(folder)
    files = [path for one in (os.path.abspath(folder) if mirrors else folder, *mirrors) for path in source_files(one)]
    note_unread_pictures(files)
    return files


def _read_folder(folder: Path, files: Sequence[str], given: Declared, root: Path) -> Dataset:
    photos, others = list(filter(is_photo, files)), list(filterfalse(is_photo, files))
    names_files = names_files_among(others)
    not_labels = tuple(os.sep + name for name in (*TABLE_FILES, *(path.name for path in names_files)))
    label_files = [path for path in others if not path.endswith(not_labels)]
    readings = _readings(label_files, photos, declared_near(folder, names_files, given, root))
    # Take the first format that labels a photo. Failing that, take the one with the most label files.
    sizes = {title: len(one.photos) + len(one.faults) for title, one in readings.items()}
    title = next((title for title, one in readings.items() if one.has_photos), max(sizes, key=sizes.__getitem__))
    dataset = _with_unlabelled(readings.pop(title), photos)
    for other in filter(lambda one: one.has_photos, readings.values()):
        notes.info(f"{folder} has labels in several formats. Its {title} labels are read.")
        dataset = dataset.with_faults(_lost_boxes(dataset, other))
        if len(other.points):
            points = points_of(other.with_pixels(), [photo.path for photo in other.photos if photo.exists])
            dataset = with_points(dataset, [(point, other.photos[0].label_path, 0) for point in points])
    for mark in (path for path in others if path.endswith(OUTLINED_BY)):
        model = read_text(mark).strip()
        dataset = replace(dataset, photos=[photo._replace(outlined_by=model) for photo in dataset.photos])
    return replace(dataset, source=dataset.source or str(folder))


def _readings(files: Sequence[str], photos: Sequence[str], declared: Declared) -> dict[str, Dataset]:
    """Read the files of each format. A folder without any gives an empty set."""
    by_format: dict[Format | None, list[str]] = {FORMATS[0]: []}
    for path in files:
        by_format.setdefault(format_of(path), []).append(path)
    readings: dict[str, Dataset] = {}
    for form in filter(by_format.__contains__, FORMATS):
        try:
            readings[form.title] = form.read(by_format[form], photos, declared)
        except BindweedError:
            if not any(one.has_photos for one in readings.values()):  # else its files are named as unread
                raise
    if any(one.has_photos for one in readings.values()):
        return readings
    return {title: _with_found_photos(one, photos) for title, one in readings.items()}


def _with_found_photos(dataset: Dataset, paths: Sequence[str]) -> Dataset:
    """Look for each label file's photo by its name alone. Files with scores are predictions, and get none."""
    photos = list(dataset.photos)
    if photos and paths and (dataset.labels.scores == 1).all():
        index = PathIndex(paths)
        found = [index.closest(photo.path) for photo in photos]
        claims = Counter(path for matches in found for path in matches)
        for number, matches in enumerate(found):
            if len(matches) == 1 and claims[matches[0]] == 1:
                photos[number] = photos[number]._replace(path=matches[0], exists=True)
    return replace(dataset, photos=photos)


def _with_unlabelled(dataset: Dataset, paths: Sequence[str]) -> Dataset:
    others = set(paths).difference(photo.path for photo in dataset.photos)
    labelled = {os.path.abspath(photo.path) for photo in dataset.photos} if others else set()
    unlabelled = [
        Photo(path, "")
        for path in sorted(others)
        if os.path.abspath(path) not in labelled
        and not (path.endswith("preview.jpg") and read_header(path).is_annotated)  # synth's own sheet
    ]
    return replace(dataset, unlabelled=unlabelled)


def _without_logs(dataset: Dataset) -> Dataset:
    """Leave out the text files that have no photo and do not fit the other labels, such as a training log."""
    orphans = {one.label_path for one in dataset.photos if not one.exists and one.label_path.lower().endswith(".txt")}
    if orphans and dataset.has_photos:
        own = dataset.without_label_files(orphans)
        tried = vetted(replace(dataset, names=dataset.names or numbered(len(own.class_counts))), clip=False)
        orphans &= {fault.path for fault in tried.faults if fault.fatal}
    faults = [Fault("orphan labels", path, 0, "no photo has its name, so it is left out.", False) for path in orphans]
    return dataset.without_label_files(orphans).with_faults(faults)


def _lost_boxes(dataset: Dataset, other: Dataset) -> Iterator[Fault]:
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


def _with_unread_named(dataset: Dataset, files: Sequence[str]) -> Dataset:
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
        path = next((path for path in unread if photo_of(path) in wanting), unread[0])
        if suffix in _LOSSLESS:
            cause = "as a mask that is not read. A mask of classes must be a PNG in a folder called `masks`."
        elif format_of(path):
            cause = "but in another place or format than the other labels. Put them together, in one format."
        else:
            cause = f"as {UNREAD[suffix]}, which bindweed does not read."
        # Unknown files that labelled photos have too hold something else, such as a camera's settings.
        if photo_of(path) in wanting and (format_of(path) or labelled.isdisjoint(map(photo_of, unread))):
            yield Fault("unread labels", path, 0, f"it seems to label {wanting[photo_of(path)]}, {cause}")
        elif suffix in _LOSSLESS or (wanting and suffix != ".txt"):
            yield Fault("unread file", path, 0, f"it may hold labels, {cause}", fatal=False)
