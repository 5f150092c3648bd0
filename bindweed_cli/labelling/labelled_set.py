"""The user's output folder: a data set of the finished photos, and the newest model."""

import os
import shlex
from pathlib import Path, PurePosixPath

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.labelling.decisions import Sheet
from bindweed_cli.labelling.journal import Journal
from bindweed_cli.labelling.photos import Source

NAMES_FILE, MODEL_FOLDER = "classes.txt", "model"


class LabelledSet:
    """Mirrors the journal as copies of photos with Darknet labels beside them. No draft ever gets here."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self._journal = folder, journal
        self._files = OutputFolder(folder, "label")
        self.stems = dict(journal.read("copy", tuple[str, str]))
        self._taken = {"classes", *(stem.lower() for stem in self.stems.values())}

    def check_unedited(self, keys: set[str]) -> None:
        """Fail if the names, or these photos' labels, were changed by another program."""
        self._check(NAMES_FILE)
        for key in keys & self.stems.keys():
            self._check(f"{self.stems[key]}.txt")

    def show_names(self, names: Names) -> None:
        self.write(NAMES_FILE, format_names(names).encode())

    def show(self, source: Source, sheet: Sheet) -> None:
        """Put a finished photo in the set, or take an unfinished one out. Labels never lack their photo."""
        if not sheet.is_finished and source.key not in self.stems:
            return
        stem = self._stem(source)
        copy = stem + PurePosixPath(source.name).suffix
        if sheet.is_finished:
            if not (self.folder / copy).exists():
                self._files.write(copy, Path(source.path).read_bytes())
            self.write(f"{stem}.txt", sheet.text.encode())
        else:
            self._check(f"{stem}.txt")
            self._files.remove(f"{stem}.txt")
            self._files.remove(copy)

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        if path.is_file() and path.read_bytes() == content:
            return
        self._check(name)
        self._files.write(name, content)

    def close(self) -> None:
        self._files.close()

    def _check(self, name: str) -> None:
        path = self.folder / name
        if path.is_file() and not self._files.owns(name):
            anew = shlex.join(["bindweed", "label", str(self.folder), "--out", f"{os.path.abspath(self.folder)}-2"])
            raise BindweedError(
                f"{path} was changed by another program. Move it away to get it back as it was, or keep the change "
                f"and carry on in a new folder: {anew}"
            )

    def _stem(self, source: Source) -> str:
        if source.key not in self.stems:
            stem, number = source.stem, 1
            while stem.lower() in self._taken or self._is_occupied(stem, source):
                number += 1
                stem = f"{source.stem}~{number}"
            self._journal.append("copy", (source.key, stem))
            self.stems[source.key] = stem
            self._taken.add(stem.lower())
        return self.stems[source.key]

    def _is_occupied(self, stem: str, source: Source) -> bool:
        return any((self.folder / (stem + suffix)).exists() for suffix in (".txt", PurePosixPath(source.name).suffix))
