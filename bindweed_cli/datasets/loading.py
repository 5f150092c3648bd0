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
from bindweed_cli.datasets.dataset import WHOLE, Annotations, Dataset
from bindweed_cli.datasets.declarations import Declared
from bindweed_cli.datasets.formats.yolo import read_listed
from bindweed_cli.datasets.layouts import Index, index_of, read_list
from bindweed_cli.datasets.reading import read_place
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
        return joined([part for path in paths for part in _sound(self._chosen(index_of(Path(path)), split))])

    def train_and_valid(self, paths: Sequence[StrPath]) -> tuple[Dataset, Dataset | None]:
        """Read the sets for training, and the labelled validation splits of those that have both."""
        parts: list[Dataset] = []
        for index in (_without_repeat(index_of(Path(path))) for path in paths):
            found = self._chosen(index, "train")
            if {"train", "valid"} <= set(index.splits):
                found += self._chosen(index, "valid")
            else:
                found = [replace(part, split="train") for part in found]
            parts += _sound(found)
        parts = aligned(parts)
        valid = [part for part in parts if part.split == "valid"]
        return joined([part for part in parts if part.split == "train"]), joined(valid) if valid else None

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

    def _chosen(self, index: Index, split: str | None) -> list[Dataset]:
        splits = self._splits(index, split)
        if split and split not in splits and len(splits) > 1:
            raise BindweedError(f"{index.path} has {some_of(list(splits))} but no {split} split. Name one to use.")
        if split and split not in splits and WHOLE not in splits:
            notes.warning(f"{index.path} has no {split} split, so its {next(iter(splits))} split is used.")
        return list(splits.values())

    def _splits(self, index: Index, wanted: str | None) -> dict[str, Dataset]:
        declared = index.declared._replace(names=self.names or index.declared.names)
        if self.names_file:
            declared = declared._replace(names=read_given_names(self.names_file), source=str(self.names_file))
        found, root = {}, index.path if index.path.is_dir() else index.path.parent
        for split in [wanted] if wanted in index.splits else _without_repeat(index).splits:
            parts = [read_place(place, declared, root) for place in index.places(split)]
            if difficult := index.difficult() if split == "valid" else None:
                parts[0] = _with_difficult(parts[0], difficult)
            is_training = index.splits[split] == index.splits.get("train")
            found[split] = replace(joined(list(map(self._finished, parts))), split="train" if is_training else split)
        for source in sorted({one.names_from for one in found.values()} - {"", declared.source}):
            if not Path(source).resolve().is_relative_to(root.resolve()):
                notes.info(f"The class names of {index.path} come from {source}.")
        return found

    def _finished(self, dataset: Dataset) -> Dataset:
        if self.crowds_as_plants:
            dataset = replace(dataset, labels=replace(dataset.labels, crowd=np.zeros_like(dataset.labels.crowd)))
        if self.missing_is_empty and dataset.unlabelled:
            notes.warning(f"No label file; treated as empty: {some_of([photo.path for photo in dataset.unlabelled])}.")
            dataset = replace(dataset, photos=dataset.photos + dataset.unlabelled, unlabelled=[])
        if not self.keeps_points:
            dataset = dataset.boxed()
        return renamed(vetted(dataset, clip=self.clip), self.class_map)


def _sound(splits: Sequence[Dataset]) -> list[Dataset]:
    """Stop at the faults of one set's splits, and return the splits that have labels."""
    require_sound(*splits)
    return [dataset for dataset in splits if dataset.photos]


def _without_repeat(index: Index) -> Index:
    if "train" not in index.splits or index.splits["train"] != index.splits.get("valid"):
        return index
    notes.warning(f"{index.path} names the same photos for training and validation, so it has no validation split.")
    return index._replace(splits={split: places for split, places in index.splits.items() if split != "valid"})


def _with_difficult(dataset: Dataset, listing: Path) -> Dataset:
    """Add the boxes of Darknet's `difficult` list, whose entries are named after the photos' own."""
    hard = read_listed(read_list(listing), Declared(dataset.names))
    numbers = {stem_of(photo.path): index for index, photo in enumerate(dataset.photos)}
    owners = np.array([numbers.get(stem_of(one.path).removeprefix("difficult_"), -1) for one in hard.photos], int)
    extra = replace(hard.labels, photos=owners[hard.labels.photos], difficult=np.ones(len(hard.labels), bool))
    labels = Annotations.merge([dataset.labels, extra[extra.photos >= 0]]).by_photo()
    return replace(dataset, labels=labels).with_faults(hard.faults)
