"""Finding the photos that a VOC or COCO file names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli.core.files import composed
from bindweed_cli.imaging.photo_files import is_photo

_PHOTO_FOLDERS = ("images", "JPEGImages", "img", "imgs", "photos", "data")


def find_photos(labels: Path, written: Sequence[str]) -> list[tuple[str, bool]]:
    """Return each photo's path and whether it exists. `labels` is the label file or folder.

    Photos may be beside the labels, in a folder with a usual name, or in one whose name is part of
    the labels' own, as `val2017` is of `instances_val2017.json`. The suffix may have changed.
    """
    home = labels if labels.is_dir() else labels.parent
    own_name = labels.resolve().stem.lower()
    if re.search("(?<![a-z])val(id)?(?![a-z])", own_name):
        own_name += " validation"

    def may_hold_photos(name: str) -> bool:
        return name in _PHOTO_FOLDERS or (len(name) > 2 and name.lower() in own_name)

    def inside(folder: Path) -> list[Path]:
        names = filter(may_hold_photos, os.listdir(folder))
        return sorted(folder / name for name in names if (folder / name).is_dir())

    near = [*inside(home), *inside(Path(os.path.normpath(home / "..")))]
    folders = [home, *near, *(deeper for folder in near for deeper in inside(folder))]
    listings: dict[str, dict[str, str]] = {}

    def look(folder: str, name: str) -> str | None:
        if folder not in listings:
            files = sorted(filter(is_photo, os.listdir(folder))) if os.path.isdir(folder) else []
            listings[folder] = {composed(file.rpartition(".")[0]): file for file in files}
            listings[folder] |= {composed(file): file for file in files}
        name = composed(name)
        file = listings[folder].get(name) or listings[folder].get(name.rpartition(".")[0])
        return file and os.path.join(folder, file)

    roots, found = list(dict.fromkeys(map(str, folders))), []
    for path in written:
        below, _, name = path.replace("\\", "/").rpartition("/")
        places = [os.path.normpath(os.path.join(root, below)) for root in roots] + roots if below else roots
        photo = next(filter(None, (look(place, name) for place in places)), None)
        found.append((photo or os.path.join(places[0], name), photo is not None))
    return found
