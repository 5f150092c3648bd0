"""Telling which form a folder or a file is in, and reading it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.files import read_text
from bindweed_cli.core.inputs import input_files
from bindweed_cli.core.names import NAMES_ENDINGS, PREDICTED_NAMES, is_names_file
from bindweed_cli.datasets.dataset import OUTLINED_BY, Dataset
from bindweed_cli.datasets.declarations import declared_near, label_folders
from bindweed_cli.datasets.formats.coco import is_coco, read_coco
from bindweed_cli.datasets.formats.labelme import is_labelme, read_labelme
from bindweed_cli.datasets.formats.yolo import pair_files, pair_listed, read_yolo
from bindweed_cli.datasets.lists import Declared, read_list
from bindweed_cli.datasets.mask_search import without_masks
from bindweed_cli.datasets.mask_tables import TABLE_FILES
from bindweed_cli.datasets.vetting import FORMS_READ, UNREAD_FORMS
from bindweed_cli.imaging.photo_files import is_photo, note_unread_pictures

_SIDE_ENDINGS = (*NAMES_ENDINGS, OUTLINED_BY, *TABLE_FILES)


def read_place(place: Path, given: Declared) -> Dataset:
    """Read one split, or a part of one."""
    if place.is_dir():
        return _read_folder(place, given)
    suffix, source = place.suffix.lower(), str(place)
    if suffix == ".json" and (is_coco(source) or not is_labelme(source)):
        return read_coco(place)
    declared = declared_near(place, [], given)
    if suffix in (".json", ".xml"):
        dataset = _read_documents(source, [source], declared)
    elif suffix in UNREAD_FORMS:
        raise BindweedError(f"{place} is {UNREAD_FORMS[suffix]}, which bindweed does not read. {FORMS_READ}")
    else:
        photos = [source] if is_photo(source) else read_list(place)
        dataset = read_yolo(source, pair_listed(photos), declared.names, declared.keypoints or 0)
    return replace(dataset, names_from=declared.source)


def _read_folder(folder: Path, given: Declared) -> Dataset:
    files, side_files = _files_in(folder)
    declared = declared_near(folder, [path for path in side_files if is_names_file(path.name)], given)
    labelled, unlabelled = pair_files(files)
    dataset = None
    if not any(photo.exists for photo in labelled):
        documents = [path for path in files if path.lower().endswith(".json") and is_coco(path)]
        if len(documents) > 1:
            raise BindweedError(f"{folder} holds several COCO files ({some_of(documents)}). Name the one to use.")
        if documents:
            return read_coco(Path(documents[0]))
        dataset = _read_documents(str(folder), files, declared)
    if not dataset or not (dataset.photos or dataset.faults):
        dataset = read_yolo(str(folder), (labelled, unlabelled), declared.names, declared.keypoints or 0)
    for mark in (path for path in side_files if path.name == OUTLINED_BY):
        model = read_text(mark).strip()
        dataset = replace(dataset, photos=[photo._replace(outlined_by=model) for photo in dataset.photos])
    return replace(dataset, names_from=declared.source)


def _files_in(folder: Path) -> tuple[Sequence[str], list[Path]]:
    """List the photos and labels, without masks or predictions, and then the files that describe them."""
    mirrors = label_folders(folder)
    files = [path for one in (os.path.abspath(folder) if mirrors else folder, *mirrors) for path in input_files(one)]
    note_unread_pictures(files)
    side_files = [path for path in files if path.endswith(_SIDE_ENDINGS)]
    left_out = {path for path in side_files if os.path.basename(path) in TABLE_FILES}
    for results in (Path(path).parent for path in side_files if os.path.basename(path) == PREDICTED_NAMES):
        if not results.samefile(folder):  # a copy of predictions may have lost its ledger
            notes.warning(f"Left out {results}, which holds predictions.")
            left_out |= {path for path in files if Path(path).is_relative_to(results)}
    if left_out:
        files = [path for path in files if path not in left_out]
    return without_masks(files), [Path(path) for path in side_files if path not in left_out]


def _read_documents(source: str, files: Sequence[str], declared: Declared) -> Dataset:
    """Read VOC's XML or LabelMe's JSON, a file per photo."""
    if any(path.lower().endswith(".xml") for path in files):
        from bindweed_cli.datasets.formats.voc import read_voc  # other forms need not import the XML parsers

        dataset = read_voc(source, files, declared.names)
        if dataset.photos or dataset.faults:
            return dataset
    return read_labelme(source, files, declared.names)
