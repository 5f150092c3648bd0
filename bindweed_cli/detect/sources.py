"""What SOURCE arguments stand for, each with a result name of its own."""

import os
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import distinct_stems, walk
from bindweed_cli.imaging.photo_files import is_photo
from bindweed_cli.imaging.video import is_camera, is_video


def expand_wildcards(sources: Sequence[str]) -> list[str]:
    """Expand what the shell left alone: Windows' shells always do, and others do inside quotes."""
    patterns = {source for source in sources if not os.path.exists(source) and not is_camera(source)}
    return [
        path for source in sources for path in (source in patterns and sorted(glob(source, recursive=True))) or [source]
    ]


def list_sources(sources: Sequence[str], out: Path) -> dict[str, str]:
    """Map each photo, video or camera to its results' path, without suffix, inside the output folder.

    Sub-folders are mirrored, and an output folder among them is passed over.
    """
    names: dict[str, str] = {}
    for source in expand_wildcards(sources):
        if os.path.isdir(source):
            is_inside = Path(source).resolve() in out.resolve().parents
            results = os.path.join(source, os.path.relpath(out, source), "") if is_inside else "\0"
            found = [path for path in walk(source) if is_photo(path) and not path.startswith(results)]
            if not found:
                raise BindweedError(f"{source} holds no photos (JPEG, PNG, TIFF, BMP or WebP).")
            skipped = len(os.path.join(source, ""))
            names |= {os.path.normpath(path): path[skipped:].rpartition(".")[0] for path in found}
        elif is_camera(source):
            names[source] = f"camera_{len(names)}"
        elif os.path.exists(source):
            names.setdefault(source if is_video(source) else os.path.normpath(source), Path(source).stem)
        else:
            raise BindweedError(f"{source}: no such file or folder.")
    return dict(zip(names, distinct_stems(list(names), list(names.values()), os.sep), strict=True))
