"""The photos to label, with any labels that they came with. Nothing here is ever written."""

import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import composed, portable
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import joined
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.lists import SPLIT_NAMES
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.vetting import require_sound
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.labelling.decisions import Sheet, plants_in

_HELD_OUT = range(1, 120, 4)  # places in the order of work: every fourth photo, until there are thirty


@dataclass(frozen=True, eq=False)
class Source:
    """A photo as it was given."""

    path: str
    name: str  # its path inside the given folder
    key: str  # its name and size: cameras reuse names, and folders move
    stem: str  # for its copy in the new set
    earlier: Sheet
    is_held_out: bool  # from training, so that it can score the model


def find_sources(photos: Path, out: Path, reader: Reader) -> tuple[list[Source], Names]:
    """List a folder or a labelled set in the order of work, and return the set's class names, if any."""
    if photos.resolve().is_relative_to(out.resolve()):
        raise BindweedError(f"{out} holds the photos, which are never changed. Give a new folder as --out.")
    splits = reader.splits(photos)
    if not any(one.exists for part in splits.values() for one in part.photos):
        return _in_order(dict.fromkeys(list_sources([str(photos)], out), Sheet()), photos, {}), ()
    if out.resolve().is_relative_to(photos.resolve()):
        raise BindweedError(f"{out} is inside the set, which would then hold its photos twice. Choose another --out.")
    dataset = joined(list(splits.values()))
    require_sound(replace(dataset, unlabelled=[]))  # those are not left out here
    return _in_order(_sheets(dataset.with_pixels()), photos, splits), dataset.names


def _in_order(sheets: dict[str, Sheet], given: Path, splits: dict[str, Dataset]) -> list[Source]:
    # A set's photos may lie outside the folder of its index.
    folders = {os.path.dirname(os.path.abspath(path)) for path in sheets}
    root = os.path.commonpath([*folders, os.path.abspath(given)] if given.is_dir() else list(folders))
    own_held_out = {one.path for split in ("valid", "test") if split in splits for one in splits[split].photos}
    sources = []
    for path, sheet in sheets.items():
        name = PurePosixPath(Path(os.path.relpath(path, root)).as_posix())
        size = os.path.getsize(path) if os.path.exists(path) else 0
        key = f"{quote(os.fsencode(composed(str(name))))}:{size}"
        # A folder that only happens to be called `test` would hide the others from readers of the new set.
        parts = [f"{part}_" if part.lower() in SPLIT_NAMES and len(splits) < 2 else part for part in name.parts[:-1]]
        sources.append(
            Source(path, str(name), key, portable("/".join([*parts, name.stem])), sheet, path in own_held_out)
        )
    # Shuffled, so that the first photos are from all over the field, and by key, so that the order stays.
    sources.sort(key=lambda source: zlib.crc32(source.key.encode()))
    if 0 < len(own_held_out) < len(sources):
        return sources
    return [replace(source, is_held_out=place in _HELD_OUT) for place, source in enumerate(sources)]


def _sheets(dataset: Dataset) -> dict[str, Sheet]:
    sheets = {photo.path: Sheet() for photo in dataset.unlabelled if photo.exists}
    prelabelled = OutputFolder(Path(dataset.photos[0].label_path).absolute().parents[1], "prelabel")
    drafted = 0
    for index, photo in enumerate(dataset.photos):
        labels = dataset.labels.of_photo(index)
        is_drafted = (labels.scores < 1).any() or prelabelled.owns(f"photos/{os.path.basename(photo.label_path)}")
        sheets[photo.path] = Sheet() if is_drafted else Sheet.of_earlier(plants_in(labels))
        drafted += bool(is_drafted)
    if drafted:
        notes.info(f"A model made the boxes of {plural(drafted, 'photo')}, so they are not taken as labels.")
    if dataset.has_masks or dataset.labels.crowd.any() or dataset.labels.difficult.any():
        notes.info(f"The new set holds plain boxes. Outlines and other marks stay in {dataset.source}.")
    return sheets
