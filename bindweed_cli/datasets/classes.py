"""Renaming classes, and joining sets by class name."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.names import Names, are_numbered
from bindweed_cli.datasets.dataset import SOIL, UNKNOWN, Annotations, Dataset, Points

ClassMap = Mapping[str, str | None]
"""Old name to new name; None ignores the class."""


def _with_names(dataset: Dataset, old: Sequence[str | None], new: Names) -> Dataset:
    """Renumber the boxes, masks and points. In masks and points, a class that is dropped becomes soil."""
    numbers = {name: index for index, name in enumerate(new)}
    classes = np.array([numbers.get(name or "", SOIL) for name in (*old, None)])  # SOIL picks the last
    values = dict(enumerate((classes + 1).tolist(), 1)) | {UNKNOWN: UNKNOWN}
    photos = list(dataset.photos)
    for index, photo in enumerate(photos):
        if photo.mask:
            meanings = {code: values.get(value, 0) for code, value in photo.mask.values.items()}
            photos[index] = photo._replace(mask=photo.mask._replace(values=meanings))
    points = replace(dataset.points, classes=classes[dataset.points.classes])
    labels = replace(dataset.labels, classes=classes[dataset.labels.classes])
    return replace(dataset, names=new, photos=photos, labels=labels.where(labels.classes != SOIL), points=points)


def renamed(dataset: Dataset, class_map: ClassMap) -> Dataset:
    if are_numbered(dataset.names):  # a class without a name can be mapped by its number
        class_map = {f"class_{key}": name for key, name in class_map.items()} | dict(class_map)
    old = [class_map.get(name, name) for name in dataset.names]
    if tuple(old) == dataset.names:
        return dataset
    names = tuple(dict.fromkeys(filter(None, old)))
    if not names:
        raise BindweedError(f"--class-map ignores every class of {dataset.source}.")
    new_names = dict(zip(dataset.names, old, strict=True))
    written = {name: [before for before, after in new_names.items() if after == name] for name in names}
    category_ids = {key: new for key, name in dataset.category_ids.items() if (new := new_names.get(name))}
    return replace(_with_names(dataset, old, names), written_names=written, category_ids=category_ids)


def conformed(dataset: Dataset, names: Names, owner: str) -> Dataset:
    """Number a set's classes as `owner` does. Where either has no names, the numbers stand."""
    if are_numbered(dataset.names) or are_numbered(names):
        if len(dataset.names) > len(names):
            raise BindweedError(f"{dataset.source} has {len(dataset.names)} classes, but {owner} has {len(names)}.")
        return replace(dataset, names=dataset.names + names[len(dataset.names) :] if are_numbered(names) else names)
    if strange := [name for name in dataset.names if name not in names]:
        raise BindweedError(
            f"{dataset.source} has the class {some_of(strange)}, but {owner} has {some_of(names, 8)}. "
            + _advice(dataset, names)
        )
    return _with_names(dataset, dataset.names, names)


def _advice(dataset: Dataset, names: Names) -> str:
    """Give the --class-map options. Rename a class only where its name leaves no doubt."""
    targets = {name: _counterpart(name, names) for name in dataset.names if name not in names}
    start = "Add" if all(targets.values()) else "A class with nothing after its = is ignored; name one to keep it. Add"
    if len(targets) == len(dataset.names) and not any(targets.values()):  # ignoring them all would leave nothing
        target = next((name for name in names if "weed" in name.casefold()), names[0])
        start, targets = f"Only you can tell which is which. If all are {target}, add", dict.fromkeys(targets, target)
    pairs = [f"{old}={new}" for name, new in targets.items() for old in dataset.written_names.get(name, [name])]
    return " ".join([start, *(f"--class-map {shlex.quote(pair)}" for pair in pairs)])


def _counterpart(name: str, names: Names) -> str:
    """Return the one class that `name` must mean: another spelling of it, or what its words say that it is."""
    words = _words(name)
    if "weed" in name.casefold():
        kind = [other for other in names if _words(other) == ["weed"] and not {"no", "non", "not"} & set(words)]
    else:
        others = [other for other in names if "weed" not in other.casefold()]
        kind = [one for one in others if "crop" in words[:1] or _words(one)[-len(words) :] == words]
    same = [other for other in names if "".join(_words(other)) == "".join(words)]
    return next((found[0] for found in (same, kind) if len(found) == 1), "")


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"[^\W_]+", name.casefold())] or [name]


def aligned(sets: Sequence[Dataset]) -> list[Dataset]:
    """Number all the sets' classes as the first of those with the most classes does."""
    fullest = max(sets, key=lambda one: (not are_numbered(one.names), len(one.names)))
    return [conformed(one, fullest.names, fullest.source) for one in sets]


def joined(sets: Sequence[Dataset]) -> Dataset:
    if len(sets) == 1:
        return sets[0]
    sets = aligned(sets)
    placed = list(zip(sets, np.cumsum([0] + [len(one.photos) for one in sets]), strict=False))
    return Dataset(
        ", ".join(dict.fromkeys(one.source for one in sets)),
        sets[0].names,
        [photo for one in sets for photo in one.photos],
        Annotations.merge([replace(one.labels, photos=one.labels.photos + start) for one, start in placed]),
        [photo for one in sets for photo in one.unlabelled],
        [fault for one in sets for fault in one.faults],
        names_from=sets[0].names_from,
        written_names={name: old for one in sets for name, old in one.written_names.items()},
        split=sets[0].split if len({one.split for one in sets}) == 1 else "",
        points=Points.merge([replace(one.points, photos=one.points.photos + start) for one, start in placed]),
    )
