"""Reading one folder or file of labels, whatever its format."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import read_text
from bindweed_cli.core.names import names_files_among
from bindweed_cli.core.paths import PathIndex
from bindweed_cli.datasets.accounting import lost_boxes, with_unread_named, without_logs
from bindweed_cli.datasets.dataset import OUTLINED_BY, UNFINISHED, Dataset, Photo
from bindweed_cli.datasets.declarations import Declared, declared_near, label_folders
from bindweed_cli.datasets.formats.mask_files import TABLE_FILES, with_masks
from bindweed_cli.datasets.formats.points import POINTS_FILE, points_of, with_points, with_points_files
from bindweed_cli.datasets.formats.table import FORMATS, UNREAD, Format, format_of
from bindweed_cli.datasets.formats.yolo import read_listed
from bindweed_cli.datasets.layouts import SPLIT_NAMES, read_list
from bindweed_cli.datasets.mask_search import find_masks, source_files
from bindweed_cli.datasets.vetting import FORMATS_READ
from bindweed_cli.imaging.photo_files import is_photo, note_unread_pictures, read_header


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
            dataset = without_logs(dataset)
        dataset = with_unread_named(with_masks(dataset), files)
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
        dataset = dataset.with_faults(lost_boxes(dataset, other))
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
