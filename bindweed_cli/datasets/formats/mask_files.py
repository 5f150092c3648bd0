"""A set's mask files: which class each value or colour means, and the plants that have no box."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import intersection
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import read_text
from bindweed_cli.core.names import Names, checked_names, numbered
from bindweed_cli.datasets.classes import renamed
from bindweed_cli.datasets.dataset import UNKNOWN, WHITE, Annotations, Dataset, Fault, MaskFile
from bindweed_cli.datasets.mask_search import VOC_MASKS, find_masks

TABLE_FILES = (
    "colours.txt", "colours.csv", "colors.txt", "colors.csv", "labelmap.txt", "label_colors.txt", "class_dict.csv",
    "_classes.csv",
)  # fmt: skip
_NOT_PLANTS = {
    **dict.fromkeys(("background", "bg", "soil", "bare soil", "ground"), 0),
    **dict.fromkeys(("void", "ignore", "unlabeled", "unlabelled"), UNKNOWN),
}
_GAP = r"""[\s,;:"()|]"""
_COLOUR = rf"(?:#(?P<hex>[0-9a-fA-F]{{6}})|(?P<r>\d{{1,3}}){_GAP}+(?P<g>\d{{1,3}}){_GAP}+(?P<b>\d{{1,3}}))"
_NAME = r"(?P<name>[^\W\d].*?)"
_COLOUR_ROWS = [re.compile(rf"{_GAP}*{row}{_GAP}*") for row in (f"{_NAME}{_GAP}+{_COLOUR}", f"{_COLOUR}{_GAP}+{_NAME}")]
_VALUE_ROW = re.compile(rf"(?P<value>\d{{1,5}}){_GAP}+{_NAME}{_GAP}*")
_COLUMNS = [{"name", "class", "class_name", "class_names", "label"}, {"r", "red"}, {"g", "green"}, {"b", "blue"}]
_LONGEST_ROW = 200


class _Table(NamedTuple):
    path: str  # empty where the class names stand for a table
    entries: dict[int, str]  # by value, or by colour as 0xRRGGBB
    by_colour: bool

    def values(self, names: Names) -> dict[int, int]:
        """Return what each code means in a set with these classes. Black is soil, unless the table says otherwise."""
        values = {0: 0} if self.by_colour else {0: 0, UNKNOWN: UNKNOWN}
        for code, name in self.entries.items():
            values[code] = names.index(name) + 1 if name in names else _NOT_PLANTS[_plain(name)]
        return values


def _plain(name: str) -> str:
    return re.sub(r"^[\W\d_]+|_+$", "", name).lower()  # also of `0: Background`


def _is_plant(name: str) -> bool:
    return _plain(name) not in _NOT_PLANTS


def first_class_value(names: Names) -> int:
    """Return the value of class 0 in a mask that has no table: 1, unless the names start with the background."""
    return 1 - next((index for index, name in enumerate(names) if _is_plant(name)), 0)


def with_masks(dataset: Dataset) -> Dataset:
    """Give each photo its mask file, and boxes for the plants that only the mask shows."""
    paths = find_masks(photo.path for photo in dataset.photos + dataset.unlabelled)
    if not paths:
        return dataset
    folder = Path(next(iter(paths.values()))).parent
    near = (home / name for home in (folder, *folder.parents[:2]) for name in TABLE_FILES)
    table = next(filter(None, map(_read_table, filter(os.path.isfile, near))), None) or _table_of_names(dataset)
    is_named = bool(dataset.names or table.path)
    boxed = {name for name, count in zip(dataset.names, dataset.class_counts, strict=False) if count}
    if len(dataset.class_counts) == len(dataset.names):  # else a class is beyond the names, which is reported later
        dataset = renamed(dataset, {name: None for name in set(dataset.names) - boxed if not _is_plant(name)})
    names = tuple(dict.fromkeys([*dataset.names, *filter(_is_plant, table.entries.values())]))
    values = table.values(names)
    if not table.path and len(dataset.names) <= 1:
        values[WHITE] = 1
    masked = [photo for photo in dataset.unlabelled if photo.path in paths]
    photos = [
        photo._replace(mask=MaskFile(paths[photo.path], values, table.by_colour)) if photo.path in paths else photo
        for photo in dataset.photos + [one._replace(label_path=paths[one.path], is_boxed=False) for one in masked]
    ]
    unlabelled = [photo for photo in dataset.unlabelled if photo.path not in paths]
    source = dataset.names_from or table.path
    dataset = replace(dataset, names=names, names_from=source, photos=photos, unlabelled=unlabelled)
    if not is_named:
        dataset = _with_plants(dataset, [])
        return replace(dataset, names=numbered(int(dataset.labels.classes.max(initial=0)) + 1))
    # In CVAT's VOC sets, each plant is either a box or in the mask. Elsewhere, a whole class is one or the other.
    unboxed = [index for index, name in enumerate(names) if folder.name == VOC_MASKS or name not in boxed]
    dataset = _with_plants(dataset, unboxed)
    if not (table.path or boxed or dataset.class_counts[-1]) and dataset.class_counts[:-1].all() and names[1:]:
        message = f"no mask has {names[-1]}. If {names[0]} is value 0 in the masks, rename it to `background`."
        return dataset.with_faults([Fault("unused class", source, 0, message, fatal=False)])
    return dataset


def _table_of_names(dataset: Dataset) -> _Table:
    names = dataset.names or numbered(len(dataset.class_counts) or UNKNOWN - 1)
    entries = {value: name for value, name in enumerate(names, first_class_value(names)) if 0 < value < UNKNOWN}
    misplaced = [name for name in entries.values() if _NOT_PLANTS.get(_plain(name)) == 0]
    if misplaced and not len(dataset.labels):
        raise BindweedError(
            f"{dataset.names_from} lists {misplaced[0]} after a plant, so the masks' values are unclear. "
            "Put a _classes.csv beside their folder, with a line such as `2, weed` for each value."
        )
    return _Table("", entries, by_colour=False)


def _with_plants(dataset: Dataset, classes: Sequence[int]) -> Dataset:
    """Box the masks' plants that touch no box of their class: those of `classes`, or all if a photo has no others."""
    wanted = {index: one.mask for index, one in enumerate(dataset.photos) if one.mask and (classes or not one.is_boxed)}
    if not wanted:
        return dataset
    from bindweed_cli.core.parallel import ordered_map  # work on boxes alone never waits for OpenCV
    from bindweed_cli.datasets.masks import plants_in, read_mask_file

    def read(index: int) -> Annotations | Fault:
        photo, drawn = dataset.photos[index], dataset.labels.of_photo(index)
        try:
            mask = read_mask_file(wanted[index], photo)
        except BindweedError as error:
            return Fault.of("bad mask", wanted[index].path, error)
        found = plants_in(mask, classes if photo.is_boxed else range(len(dataset.names)))
        touches = (intersection(found.xyxy[:, None], drawn.xyxy) > 0) & (found.classes[:, None] == drawn.classes)
        return replace(found, photos=np.full(len(found), index))[~touches.any(axis=1)]

    found = list(ordered_map(read, wanted))
    labels = Annotations.merge([dataset.labels, *(one for one in found if not isinstance(one, Fault))]).by_photo()
    if added := len(labels) - len(dataset.labels):
        notes.info(f"Took {plural(added, 'box')} from the masks of {dataset.source}, for plants that had none.")
    photos = [photo._replace(is_boxed=True) if photo.mask else photo for photo in dataset.photos]
    return replace(dataset, photos=photos, labels=labels).with_faults(one for one in found if isinstance(one, Fault))


def _read_table(path: Path) -> _Table | None:
    """Read rows of a name and its colour, or of a value and its name. Titles, headers and comments have neither."""
    entries: dict[int, str] = {}
    by_colour = path.name != "_classes.csv"  # elsewhere, a number before a name is the class's and not a pixel's
    for number, line in enumerate(_in_usual_order(read_text(path).splitlines()), 1):
        line = " ".join(line.split())[:_LONGEST_ROW]
        match = next(filter(None, (row.fullmatch(line) for row in (_COLOUR_ROWS if by_colour else [_VALUE_ROW]))), None)
        if not match:
            continue
        if not by_colour:
            code = int(match["value"])
        elif match["hex"]:
            code = int(match["hex"], 16)
        elif max(int(match[channel]) for channel in "rgb") < 256:
            code = int(match["r"]) << 16 | int(match["g"]) << 8 | int(match["b"])
        else:
            raise BindweedError(f"{path}:{number}: a colour's parts go from 0 to 255.")
        (name,) = checked_names([match["name"]], path)
        if entries.setdefault(code, name) != name:
            raise BindweedError(f"{path}:{number}: {name} and {entries[code]} cannot be told apart in a mask.")
    return _Table(str(path), entries, by_colour) if entries else None


def _in_usual_order(lines: list[str]) -> list[str]:
    """Where a header names the columns, keep only the name, red, green and blue."""
    rows = [[cell.strip(' "') for cell in re.split(r"[,;\t]", line)] for line in lines]
    for row in rows[:10]:
        places = [next((at for at, cell in enumerate(row) if cell.lower() in titles), -1) for titles in _COLUMNS]
        if min(places) >= 0:
            return [" ".join(one[at].removesuffix(".0") for at in places if at < len(one)) for one in rows]
    return lines
