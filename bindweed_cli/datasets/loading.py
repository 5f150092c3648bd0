"""What a DATASET argument means: its form, its splits and its class names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.files import StrPath, walk
from bindweed_cli.core.names import PREDICTED_NAMES, Names, agreed_names, names_in
from bindweed_cli.darknet.data_file import read_given_names
from bindweed_cli.datasets.classes import ClassMap, joined, renamed
from bindweed_cli.datasets.coco import is_coco, read_coco
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.lists import SPLIT_NAMES, Index, read_data_file, read_list, read_yaml, yaml_names
from bindweed_cli.datasets.mask_files import with_masks
from bindweed_cli.datasets.vetting import require_sound, vetted
from bindweed_cli.datasets.yolo import pair_files, pair_listed, read_yolo
from bindweed_cli.imaging.photo_files import is_photo, stem_of

WHOLE = "all"
"""The one split of a set that has none."""


@dataclass(frozen=True)
class Reader:
    """Reads sets with one command's settings."""

    names_file: StrPath | None = None
    class_map: ClassMap = field(default_factory=dict)
    clip: bool = True  # Darknet and pycocotools score boxes as they were written
    missing_is_empty: bool = False  # Darknet takes a photo without a label file as having no objects

    def load(self, paths: Sequence[StrPath], split: str | None = None) -> Dataset:
        """Read and join sets. Of one that has splits, take `split`, or all of them for None."""
        parts: list[Dataset] = []
        for path in paths:
            splits = self.splits(path, split)
            if split and split not in splits and len(splits) > 1:
                raise BindweedError(f"{path} has {some_of(list(splits))} but no {split} split. Name the folder to use.")
            if split and split not in splits and WHOLE not in splits:
                notes.warning(f"{path} has no {split} split, so its {next(iter(splits))} split is used.")
            parts += splits.values()
        for part in parts:
            require_sound(part)
        return joined(parts)

    def splits(self, path: StrPath, wanted: str | None = None) -> dict[str, Dataset]:
        """Read a set's splits, or only the `wanted` one if it is there, with their faults unraised."""
        index = _index(Path(path), wanted)
        given = read_given_names(self.names_file) if self.names_file else ()
        chosen = [wanted] if wanted in index.splits else index.splits
        found = {}
        for split in chosen:
            parts = [_read(place, given or index.names) for place in index.splits[split]]
            if index.difficult and split == "valid":
                parts[0] = _with_difficult(parts[0], index.difficult)
            found[split] = joined(
                [renamed(with_masks(vetted(self._filled(part), clip=self.clip)), self.class_map) for part in parts]
            )
        return found

    def _filled(self, dataset: Dataset) -> Dataset:
        if not self.missing_is_empty or not dataset.unlabelled:
            return dataset
        notes.warning(
            f"Taken as empty, for want of a label file: {some_of([photo.path for photo in dataset.unlabelled])}."
        )
        return replace(dataset, photos=dataset.photos + dataset.unlabelled, unlabelled=[])


def split_names(path: StrPath) -> list[str]:
    return list(_index(Path(path), None).splits)


def _index(path: Path, wanted: str | None) -> Index:
    if not path.exists():
        raise BindweedError(f"{path}: no such file or folder.")
    if path.is_dir():
        return Index(_split_folders(path) or {WHOLE: [path]}, ())
    reader = {".data": read_data_file, ".yaml": read_yaml, ".yml": read_yaml}.get(path.suffix.lower())
    index = reader(path, wanted) if reader else Index({WHOLE: [path]}, ())
    if not index.splits:
        raise BindweedError(f"{path} names no training or validation photos.")
    if "train" in index.splits and index.splits["train"] == index.splits.get("valid"):
        notes.warning(f"{path} names the same photos for training and validation, so it has no validation split.")
        del index.splits["valid"]
    return index


def _split_folders(folder: Path) -> dict[str, list[Path]]:
    """Find `train` and `valid` sub-folders, so that the two are never mixed by accident."""
    for parent in (folder, folder / "images", folder / "labels"):
        names = os.listdir(parent) if parent.is_dir() else []
        found = {
            name.lower(): parent / name for name in names if name.lower() in SPLIT_NAMES and (parent / name).is_dir()
        }
        if found and not any(map(is_photo, names)):
            return {split: [found[name]] for name, split in SPLIT_NAMES.items() if name in found}
    return {}


def _names_near(place: Path) -> Names:
    """Look in the set's folder, in its `labels`, and in the two folders above it."""
    home = (place if place.is_dir() else place.parent).resolve()
    for folder in (home, home / "labels", *_label_folders(home), *home.parents[:2]):
        if names := names_in(folder):
            return names
        for name in ("data.yaml", "dataset.yaml"):
            if (folder / name).is_file() and (names := yaml_names(folder / name)):
                return names
    return ()


def _label_folders(folder: Path) -> list[Path]:
    """Return the `labels` folder that mirrors a folder inside `images`, if there is one."""
    parts = Path(os.path.abspath(folder)).parts
    inside = [index for index, part in enumerate(parts) if part in ("images", "JPEGImages")]
    mirrored = [Path(*parts[:index], "labels", *parts[index + 1 :]) for index in inside[-1:]]
    return [folder for folder in mirrored if folder.is_dir()]


def _read(place: Path, names: Names) -> Dataset:
    suffix = place.suffix.lower()
    if place.is_dir():
        return _read_folder(place, names)
    names = names or _names_near(place)
    if suffix == ".json":
        return read_coco(place)
    if suffix == ".xml":
        return _read_voc(place, [str(place)], names)
    if is_photo(place.name):
        return read_yolo(str(place), pair_listed([str(place)]), names)
    return read_yolo(str(place), pair_listed(read_list(place)), names)


def _read_folder(folder: Path, names: Names) -> Dataset:
    mirrors = _label_folders(folder)
    files = [path for one in (os.path.abspath(folder) if mirrors else folder, *mirrors) for path in walk(one)]
    names_files = [path for path in files if path.endswith((".names", os.sep + "classes.txt"))]
    for results in (Path(path).parent for path in names_files if os.path.basename(path) == PREDICTED_NAMES):
        if not results.samefile(folder):
            notes.warning(f"Left out {results}, which holds predictions.")
            files = [path for path in files if not Path(path).is_relative_to(results)]
    names = names or agreed_names([Path(path) for path in names_files if path in files]) or _names_near(folder)
    paired = pair_files(files)
    if not any(photo.exists for photo in paired[0]):
        if documents := [path for path in files if path.lower().endswith(".json") and is_coco(path)]:
            if len(documents) > 1:
                raise BindweedError(f"{folder} holds several COCO files ({some_of(documents)}). Name the one to use.")
            return read_coco(Path(documents[0]))
        if any(path.lower().endswith(".xml") for path in files):
            voc = _read_voc(folder, files, names)
            if voc.photos or voc.faults:
                return voc
    return read_yolo(str(folder), paired, names)


def _read_voc(source: Path, files: Sequence[str], names: Names) -> Dataset:
    from bindweed_cli.datasets.voc import read_voc  # other forms need not import the XML parsers

    return read_voc(str(source), files, names)


def _with_difficult(dataset: Dataset, listing: Path) -> Dataset:
    """Add the boxes of Darknet's `difficult` list, whose entries are named after the photos' own."""
    hard = read_yolo(str(listing), pair_listed(read_list(listing)), dataset.names)
    numbers = {stem_of(photo.path): index for index, photo in enumerate(dataset.photos)}
    owners = np.array(
        [numbers.get(stem_of(photo.path).removeprefix("difficult_"), -1) for photo in hard.photos], np.int64
    )
    extra = replace(hard.labels, photos=owners[hard.labels.photos], difficult=np.ones(len(hard.labels), bool))
    labels = Annotations.merge([dataset.labels, extra[extra.photos >= 0]]).by_photo()
    return replace(dataset, labels=labels, faults=dataset.faults + hard.faults)
