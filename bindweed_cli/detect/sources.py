"""The photos that SOURCE arguments stand for, each with a result name of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli.errors import BindweedError
from bindweed_cli.files import distinct_stems, walk
from bindweed_cli.photo_files import is_photo


def list_photos(sources: Sequence[Path], out: Path) -> dict[str, str]:
    """Map each photo to its results' path, without suffix, inside the output folder.

    Sub-folders are mirrored.
    """
    names: dict[str, str] = {}
    for source in sources:
        if source.is_dir():
            results = (
                os.path.join(source, os.path.relpath(out, source), "")
                if source.resolve() in out.resolve().parents
                else "\0"
            )
            found = [path for path in walk(source) if is_photo(path) and not path.startswith(results)]
            if not found:
                raise BindweedError(f"{source} holds no photos (JPEG, PNG, TIFF, BMP or WebP).")
            skipped = len(os.path.join(source, ""))
            names |= {os.path.normpath(path): path[skipped:].rpartition(".")[0] for path in found}
        elif source.exists():
            names.setdefault(os.path.normpath(source), source.stem)
        else:
            raise BindweedError(f"{source}: no such file or folder.")
    return dict(zip(names, distinct_stems(list(names), list(names.values()), os.sep), strict=True))
