"""What a DATASET argument means."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.names import Names
from bindweed_cli.darknet.data_file import read_given_names
from bindweed_cli.datasets.classes import ClassMap, aligned, joined, renamed
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.points import POINTS_FILE, with_points_file
from bindweed_cli.datasets.formats.yolo import pair_listed, read_yolo
from bindweed_cli.datasets.forms import read_place
from bindweed_cli.datasets.layouts import WHOLE, index_of
from bindweed_cli.datasets.lists import Declared, Index, read_list
from bindweed_cli.datasets.mask_files import with_masks
from bindweed_cli.datasets.vetting import require_sound, vetted
from bindweed_cli.imaging.photo_files import stem_of


@dataclass(frozen=True)
class Reader:
    """Reads sets with one command's settings."""

    names_file: StrPath | None = None
    class_map: ClassMap = field(default_factory=dict)
    clip: bool = True  # Darknet and pycocotools score boxes as they were written
    missing_is_empty: bool = False  # Darknet takes a photo without a label file as having no objects
    crowds_as_plants: bool = False  # CVAT marks every brush mask as a crowd
    names: Names = ()  # in place of any that the set has
    keeps_points: bool = False  # and the photos that only points label; see `Photo.is_boxed`

    def load(self, paths: Sequence[StrPath], split: str | None = None) -> Dataset:
        """Read and join sets. Of one that has splits, take `split`, or all of them for None."""
        return self._joined([index_of(Path(path)) for path in paths], split)

    def train_and_valid(self, paths: Sequence[StrPath]) -> tuple[Dataset, Dataset | None]:
        """Read the sets for training, and the validation splits of those that have both."""
        indexes = [_without_repeat(index_of(Path(path))) for path in paths]
        with_both = [index for index in indexes if {"train", "valid"} <= set(index.splits)]
        return self._joined(indexes, "train"), self._joined(with_both, "valid") if with_both else None

    def splits(self, path: StrPath, wanted: str | None = None) -> dict[str, Dataset]:
        """Read a set's splits, or only the `wanted` one if it is there, with their faults unraised."""
        return self._splits(index_of(Path(path)), wanted)

    def side_by_side(self, paths: Sequence[StrPath]) -> dict[str, Dataset]:
        """Read every split of the sets, with one numbering of classes. Among several, a set is named by its path."""
        found = {}
        for path in paths:
            for name, dataset in self.splits(path).items():
                title = str(path) if name == WHOLE else f"{path} ({name})"
                found[title if len(paths) > 1 else name] = dataset
        return dict(zip(found, aligned(list(found.values())), strict=True))

    def _joined(self, indexes: Sequence[Index], split: str | None) -> Dataset:
        parts: list[Dataset] = []
        for index in indexes:
            splits = self._splits(index, split)
            if split and split not in splits and len(splits) > 1:
                raise BindweedError(
                    f"{index.path} has {some_of(list(splits))} but no {split} split. Name the folder to use."
                )
            if split and split not in splits and WHOLE not in splits:
                notes.warning(f"{index.path} has no {split} split, so its {next(iter(splits))} split is used.")
            parts += splits.values()
        for part in parts:
            require_sound(part)
        return joined(parts)

    def _splits(self, index: Index, wanted: str | None) -> dict[str, Dataset]:
        declared = index.declared._replace(names=self.names or index.declared.names)
        if self.names_file:
            declared = declared._replace(names=read_given_names(self.names_file), source=str(self.names_file))
        found, sources = {}, set()
        for split in [wanted] if wanted in index.splits else _without_repeat(index).splits:
            parts = [self._read(place, declared, index) for place in index.places(split)]
            difficult = index.difficult() if split == "valid" else None
            if difficult:
                parts[0] = _with_difficult(parts[0], difficult)
            sources |= {part.names_from for part in parts}
            found[split] = joined([renamed(self._finished(part), self.class_map) for part in parts])
        home = index.path if index.path.is_dir() else index.path.parent
        for source in sorted(sources - {"", declared.source}):
            if not Path(source).resolve().is_relative_to(home.resolve()):
                notes.info(f"The class names of {index.path} come from {source}.")
        return found

    def _read(self, place: Path, declared: Declared, index: Index) -> Dataset:
        dataset = with_masks(read_place(place, declared))
        homes = dict.fromkeys(path if path.is_dir() else path.parent for path in (place, index.path))
        for path in (home / POINTS_FILE for home in homes if (home / POINTS_FILE).is_file()):
            dataset = with_points_file(dataset, str(path))
        return dataset if self.keeps_points else dataset.boxed()

    def _finished(self, dataset: Dataset) -> Dataset:
        if self.crowds_as_plants:
            dataset = replace(dataset, labels=replace(dataset.labels, crowd=np.zeros_like(dataset.labels.crowd)))
        if self.missing_is_empty and dataset.unlabelled:
            paths = [photo.path for photo in dataset.unlabelled]
            notes.warning(f"Taken as empty, for want of a label file: {some_of(paths)}.")
            dataset = replace(dataset, photos=dataset.photos + dataset.unlabelled, unlabelled=[])
        return vetted(dataset, clip=self.clip)


def _without_repeat(index: Index) -> Index:
    if "train" not in index.splits or index.splits["train"] != index.splits.get("valid"):
        return index
    notes.warning(f"{index.path} names the same photos for training and validation, so it has no validation split.")
    return replace(index, splits={split: places for split, places in index.splits.items() if split != "valid"})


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
