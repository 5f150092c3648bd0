"""What the files in and above a set say about its labels."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import read_ends, read_text
from bindweed_cli.core.names import Names, agreed_names, checked_names, names_files_in, read_names
from bindweed_cli.core.paths import mirrored

# How the lists that come with Darknet start: COCO's and VOC's.
_STOCK_STARTS = (("person", "bicycle"), ("aeroplane", "bicycle"))


class Declared(NamedTuple):
    """What is said about labels outside their own files."""

    names: Names = ()
    source: str = ""  # of the names
    keypoints: int | None = None  # how many values follow each box, if a YAML file was there to say


def declared_near(place: Path, names_files: Sequence[Path], given: Declared, root: Path) -> Declared:
    """Fill in what `given` lacks: from names files inside the set, then from its folder and the two above it."""
    home = (place if place.is_dir() else place.parent).resolve()
    own = [home, home / "labels", *label_folders(home)]
    found = given if given.names else _named_by(names_files, is_own=True)._replace(keypoints=given.keypoints)
    for folder in (*own, *home.parents[:2]):
        if not found.names:
            found = _named_by(names_files_in(folder), is_own=folder in own)._replace(keypoints=found.keypoints)
        settings = list(filter(os.path.isfile, (folder / "data.yaml", folder / "dataset.yaml")))[:1]
        if not settings and not found.names and folder == root.resolve():  # the set's own may have any name
            settings = [path for path in folder.glob("[!.]*.y*ml") if b"\nnames:" in b"\n" + read_ends(path, 2**16)]
        if len(settings) == 1 and found.keypoints is None:
            said = declared_in_yaml(read_yaml(settings[0]), settings[0])
            found = found._replace(keypoints=said.keypoints) if found.names else said
    return found


def _named_by(files: Sequence[Path], *, is_own: bool) -> Declared:
    """Darknet's own lists lie around in its folders, so one counts only as the set's sole list."""
    chosen = [path for path in files if read_names(path)[:2] not in _STOCK_STARTS]
    if files and not chosen and not is_own:
        notes.info(f"{files[0]} is one of Darknet's own lists, so it is not used. Give --names if it is this set's.")
    elif not chosen:
        chosen = list(files)
    return Declared(agreed_names(chosen) or (), str(chosen[0])) if chosen else Declared()


def label_folders(folder: Path) -> list[Path]:
    """Return the `labels` folder that mirrors a folder inside `images`, if there is one."""
    return list(filter(Path.is_dir, map(Path, mirrored(os.path.join(os.path.abspath(folder), ""), "labels"))))


def declared_in_yaml(settings: dict[str, object], path: Path) -> Declared:
    shape = settings.get("kpt_shape", ["0"])
    if not isinstance(shape, list) or not all(re.fullmatch("[0-9]{1,4}", str(side)) for side in shape):
        raise BindweedError(f"{path}: `kpt_shape` must be the number of keypoints and their values, such as [1, 3].")
    keypoints = math.prod(map(int, shape[:2]))
    names = settings.get("names")
    if names is None:
        return Declared(keypoints=keypoints)
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise BindweedError(f"{path}: `names` must be a list, or names numbered from 0 without gaps.")
    return Declared(checked_names(names, path), str(path), keypoints)


def read_yaml(path: Path) -> dict[str, object]:
    import yaml

    try:
        # BaseLoader builds only text, lists and dicts, so a class called `no` stays a name.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise BindweedError(f"{path}{line}: not valid YAML ({getattr(error, 'problem', 'unreadable')}).") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("path") or "", str):
        raise BindweedError(f"{path} is not a YOLO data.yaml: it needs `train` or `val`, and `names`.")
    return settings
