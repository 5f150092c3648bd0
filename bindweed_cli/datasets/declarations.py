"""What the files in and above a set say about its labels."""

import os
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli.core.errors import notes
from bindweed_cli.core.names import agreed_names, names_files_in, read_names
from bindweed_cli.datasets.lists import Declared, declared_in_yaml

# How the lists that come with Darknet start: COCO's and VOC's.
_STOCK_STARTS = (("person", "bicycle"), ("aeroplane", "bicycle"))


def declared_near(place: Path, names_files: Sequence[Path], given: Declared) -> Declared:
    """Fill in what `given` lacks: from names files inside the set, then from its folder and the two above it."""
    home = (place if place.is_dir() else place.parent).resolve()
    own = [home, home / "labels", *label_folders(home)]
    found = given if given.names else _named_by(names_files, is_own=True)._replace(keypoints=given.keypoints)
    for folder in (*own, *home.parents[:2]):
        if not found.names:
            found = _named_by(names_files_in(folder), is_own=folder in own)._replace(keypoints=found.keypoints)
        settings = next(filter(os.path.isfile, (folder / "data.yaml", folder / "dataset.yaml")), None)
        if settings and found.keypoints is None:
            said = declared_in_yaml(settings)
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
    parts = Path(os.path.abspath(folder)).parts
    inside = [index for index, part in enumerate(parts) if part in ("images", "JPEGImages")]
    mirrored = [Path(*parts[:index], "labels", *parts[index + 1 :]) for index in inside[-1:]]
    return [folder for folder in mirrored if folder.is_dir()]
