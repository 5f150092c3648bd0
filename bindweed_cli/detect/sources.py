"""What SOURCE arguments stand for, each with a result name of its own."""

import os
from collections.abc import Sequence
from glob import glob
from itertools import chain
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.files import distinct_stems
from bindweed_cli.datasets.mask_search import source_files
from bindweed_cli.imaging.photo_files import is_photo, note_unread_pictures
from bindweed_cli.imaging.video import VIDEO_SUFFIXES, is_camera, is_video


def _expanded(source: str) -> list[str]:
    """Expand wildcards that the shell left alone: Windows' shells always do, and others do inside quotes."""
    is_pattern = not os.path.exists(source) and not is_camera(source)
    return (sorted(glob(source, recursive=True)) if is_pattern else []) or [source]


def list_sources(sources: Sequence[str], out: Path | None = None) -> dict[str, str]:
    """Map each photo, video or camera to its results' path, without suffix, inside the output folder.

    Sub-folders are mirrored. The output folder, earlier results and a set's masks are passed over.
    """
    names: dict[str, str] = {}
    for source in chain.from_iterable(map(_expanded, sources)):
        if os.path.isdir(source):
            start = len(os.path.join(source, ""))
            names |= {os.path.normpath(path): path[start:].rpartition(".")[0] for path in _photos_in(source, out)}
        elif is_camera(source):
            names[source] = f"camera_{len(names)}"
        elif os.path.exists(source):
            names.setdefault(source if is_video(source) else os.path.normpath(source), Path(source).stem)
        else:
            raise BindweedError(f"{source}: no such file or folder.")
    return dict(zip(names, distinct_stems(list(names), list(names.values()), os.sep), strict=True))


def _photos_in(folder: str, out: Path | None) -> list[str]:
    files = source_files(folder)
    if out and Path(folder).resolve() in out.resolve().parents:
        results = os.path.join(folder, os.path.relpath(out.resolve(), Path(folder).resolve()), "")
        files = [path for path in files if not path.startswith(results)]
    note_unread_pictures(files)
    videos = [path for path in files if path.lower().endswith(VIDEO_SUFFIXES)]
    if videos:
        notes.warning(f"Left out {plural(len(videos), 'video')}, as a folder stands for its photos: {some_of(videos)}.")
    photos = list(filter(is_photo, files))
    if not photos:
        raise BindweedError(f"{folder} holds no photos (JPEG, PNG, TIFF, BMP, WebP, AVIF or HEIC).")
    return photos
