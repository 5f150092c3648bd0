"""Telling a folder's photos from their masks, copies and bindweed's results, and finding each one's mask."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from bindweed_cli.core.errors import notes, some_of
from bindweed_cli.core.files import StrPath, composed, walk
from bindweed_cli.core.ledger import Ledger
from bindweed_cli.core.names import PREDICTED_NAMES
from bindweed_cli.core.paths import mirrored
from bindweed_cli.imaging.photo_files import is_photo, stem_of

VOC_MASKS = "SegmentationClass"
_MASK_FOLDERS = ("masks", VOC_MASKS)
_PLANT_NUMBERS = "SegmentationObject"  # VOC's other masks, which tell no class
_BESIDE = "_mask.png"
_LIKE_A_MASK = re.compile(rf"(?:^|[/\\])(?:{'|'.join(_MASK_FOLDERS)}|{_PLANT_NUMBERS})[/\\]|{_BESIDE}$")
_CACHES = ("darkmark_image_cache" + os.sep, "@eaDir" + os.sep)  # DarkMark's and Synology's copies of the photos
_LEDGER = ".bindweed-"
_LIKE_INPUT = (".jpg", ".png", ".tif", ".txt", ".xml", ".json")


def source_files(folder: StrPath) -> Sequence[str]:
    """List a folder's files, without masks, other tools' caches, or sub-folders of predictions."""
    top, files = os.path.join(folder, ""), _without_results(folder)
    results = [path.removesuffix(PREDICTED_NAMES) for path in files if path.endswith(os.sep + PREDICTED_NAMES)]
    caches = [path[: path.rindex(name)] + name for name in _CACHES for path in files if name in path[len(top) :]]
    if left_out := tuple(sorted({*results, *caches} - {top})):
        notes.info(f"Left out predictions or cached copies in {some_of(left_out)}.")
        files = [path for path in files if not path.startswith(left_out)]
    return _without_masks(files)


def find_masks(photos: Iterable[str]) -> dict[str, str]:
    """Return the mask of each photo that has one."""
    masks_for, found = cache(lambda folder: _masks_for(os.path.abspath(folder))), {}
    for photo in photos:
        folder, separator, name = photo.rpartition(os.sep)
        masks = masks_for(folder + separator)
        if masks and (mask := masks.get(composed(stem_of(name))) or masks.get(composed(name))):
            found[photo] = mask
    return found


def _masks_for(folder: str) -> dict[str, str]:
    """Return the masks that photos in this folder may have, by stem."""
    places = [os.path.join(folder, name) for name in _MASK_FOLDERS]
    places += [place for name in _MASK_FOLDERS for place in mirrored(folder + os.sep, name)]
    masks: dict[str, str] = {}
    for place in filter(os.path.isdir, [folder, *places]):
        endings = (_BESIDE,) if place == folder else (".png", ".PNG", _BESIDE)
        for ending in endings:
            names = [name for name in os.listdir(place) if name.endswith(ending)]
            masks |= {composed(name.removesuffix(ending)): os.path.join(place, name) for name in names}
    return masks


def _without_masks(files: Sequence[str]) -> Sequence[str]:
    """Leave out the masks of the photos among the files, which would pass for photos themselves."""
    suspects = {path for path in files if path.endswith((".png", ".PNG")) and _LIKE_A_MASK.search(path)}
    if not suspects:
        return files
    masks = set(find_masks(filter(is_photo, files)).values())
    folders = {os.path.dirname(mask) for mask in masks if not mask.endswith(_BESIDE)}

    def is_mask(path: str) -> bool:
        return path in masks or os.path.dirname(path).replace(_PLANT_NUMBERS, VOC_MASKS) in folders

    return [path for path in files if not (path in suspects and is_mask(os.path.abspath(path)))]


def _without_results(folder: StrPath) -> list[str]:
    """List a folder's files, but not the results in its sub-folders. Results that are named themselves are input."""
    files = walk(folder, hidden=(_LEDGER,))
    start, marked = len(os.path.join(folder, "")), os.sep + _LEDGER
    hidden = [path for path in files if marked in path and os.path.basename(path).startswith(_LEDGER)]
    if not hidden:
        return files
    results: set[str] = set()
    folders: dict[str, None] = {}
    for ledger in hidden:
        home = os.path.dirname(ledger)
        if os.sep in ledger[start:] and not ledger.endswith(".part"):
            written = {os.path.join(home, *name.split("/")) for name in Ledger(Path(ledger)).names()}
            results |= written
            if any(path.endswith(_LIKE_INPUT) for path in written):
                folders[home] = None
    if folders:
        notes.info(f"Left out bindweed's own results in {some_of(list(folders))}.")
    results.update(hidden)
    return [path for path in files if path not in results]
