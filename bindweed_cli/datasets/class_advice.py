"""The --class-map options that would make one set's classes fit another's."""

import re
import shlex

from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import Dataset

_CROP = re.compile(r"\b(crops?|(sugar)?beets?|soy(bean|a)?|maize|corn|wheat|rice|cotton|sesame|lettuce|carrots?)\b")


def class_map_advice(dataset: Dataset, names: Names) -> str:
    """Rename a class only where its name leaves no doubt: a guess could turn a weed into the crop."""
    targets = {name: _counterpart(name, names) for name in dataset.names if name not in names}
    if len(targets) == len(dataset.names) and not any(targets.values()):  # ignoring them all would leave nothing
        target = next(filter(_is_weed, names), names[0])
        options = _options(dataset, dict.fromkeys(targets, target))
        return f"Only you can tell which is which. If all are {target}, add {options}"
    doubt = (
        "" if all(targets.values()) else "A class with nothing after its = is ignored; put a name there to keep it. "
    )
    return f"{doubt}Add {_options(dataset, targets)}"


def _options(dataset: Dataset, targets: dict[str, str]) -> str:
    pairs = [f"{old}={new}" for name, new in targets.items() for old in dataset.written_names.get(name, [name])]
    return " ".join(f"--class-map {shlex.quote(pair)}" for pair in pairs)


def _counterpart(name: str, names: Names) -> str:
    """Return the one class that `name` must mean, or nothing."""
    words = _words(name)
    same = [other for other in names if _spelling(other) == _spelling(name)]
    if _is_weed(name):
        kind = [other for other in names if _spelling(other) == "weed"]
    elif "volunteer" in words or "wild" in words:  # a crop out of place
        kind = []
    else:
        crops = [other for other in names if not _is_weed(other)]
        kind = [other for other in crops if _is_same_crop(words, _words(other))]
    return next((found[0] for found in (same, kind) if len(found) == 1), "")


def _is_same_crop(first: list[str], second: list[str]) -> bool:
    kinds = [{match[1] for match in _CROP.finditer(" ".join(words))} for words in (first, second)]
    return all(kinds) and bool(kinds[0] & kinds[1] or (kinds[0] | kinds[1]) & {"crop", "crops"})


def _is_weed(name: str) -> bool:
    return "weed" in name.casefold() and not {"no", "non", "not"} & set(_words(name))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _spelling(name: str) -> str:
    return "".join(_words(name)).removesuffix("s") or name
