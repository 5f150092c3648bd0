"""The files of an input folder, without what bindweed wrote into it."""

import os
from pathlib import Path

from bindweed_cli.core.errors import notes, some_of
from bindweed_cli.core.files import StrPath, walk
from bindweed_cli.core.ledger import Ledger

_LEDGER = ".bindweed-"
_LIKE_INPUT = (".jpg", ".png", ".tif", ".txt", ".xml", ".json")


def input_files(folder: StrPath) -> list[str]:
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
