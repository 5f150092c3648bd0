"""The guard against overwriting: a command replaces only what it wrote itself."""

import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import StrPath, write_whole
from bindweed_cli.core.ledger import Ledger, Origin


def side_picture(path: StrPath, command: str) -> "OutputFile | None":
    """Claim a picture that is not a command's real work. One that is in the way, such as Darknet's, stops nothing."""
    try:
        return OutputFile(path, command)
    except BindweedError:
        notes.warning(f"{path} is not this command's earlier output, so it stays as it is. Delete it to get a new one.")
        return None


class OutputFolder:
    """A folder of one command's results, with a ledger of checksums that tells them from other files.

    A result that the user has edited no longer matches the ledger, so it is safe too.
    `settings` describes what all results depend on, and a `source` what one of them was made from.
    From its first change until it is closed or dropped, no other process can run the command into the folder.
    """

    def __init__(self, path: StrPath, command: str, settings: str = "") -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise BindweedError(f"{path} is a file, but a folder is needed for the results.")
        self._ledger = Ledger(self.path / f".bindweed-{command}")
        self._settings = _text_checksum(settings)

    def hold(self) -> None:
        """Keep other runs out from now on."""
        self._ledger.lock()

    def close(self) -> None:
        self._ledger.close()

    def owns(self, name: str) -> bool:
        """Tell whether a file is here exactly as it was written."""
        return self._origin(name) is not None

    def is_current(self, name: str, source: str = "") -> bool:
        """Tell whether, besides, it was made with these settings from this source."""
        return self._origin(name) == (self._settings, _text_checksum(source))

    def _origin(self, name: str) -> Origin | None:
        versions, path = self._ledger.versions(name), os.path.join(self.path, name)
        return versions.get(_file_checksum(path)) if versions and os.path.isfile(path) else None

    def claim(self, names: Iterable[str]) -> None:
        """Fail, before anything is written, if one of the user's files is in the way."""
        if self.path.exists():
            for name in names:
                if not self.owns(name) and os.path.lexists(os.path.join(self.path, name)):
                    raise BindweedError(
                        f"{self.path / name} exists and is not this command's earlier output. "
                        "Move it, or write elsewhere."
                    )

    def remove(self, name: str) -> None:
        """Delete a result, if it is one."""
        # The ledger may have come with a download, so it cannot point outside its folder.
        if self.owns(name) and self._holds(self.path / name):
            self.hold()
            (self.path / name).unlink()

    def outdated(self) -> list[str]:
        """Name the results that were made with other settings."""
        suspects = self._ledger.names(lambda origin: origin.settings != self._settings)
        origins = {name: self._origin(name) for name in suspects}
        return [name for name, origin in origins.items() if origin and origin.settings != self._settings]

    def replace_all(self, names: Iterable[str], reading: Iterable[StrPath] = ()) -> None:
        """Claim the names and delete earlier results, so that no stale one joins the new."""
        if self._ledger.names() and any(map(self._holds, reading)):
            raise BindweedError(f"{self.path} holds this run's input. Choose another --out.")
        self.claim(names)
        self.hold()
        for name in self._ledger.names():
            self.remove(name)
        self._ledger.clear()

    def write(self, name: str, data: bytes | str, source: str = "") -> None:
        content = data.encode() if isinstance(data, str) else data
        self._enter(name, zlib.crc32(content), source)
        write_whole(os.path.join(self.path, name), content)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Give a folder to libraries that write their own files. What it holds at the end becomes results."""
        self.hold()
        with tempfile.TemporaryDirectory(prefix=".bindweed-", dir=self.path) as folder:
            yield Path(folder)
            files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
            self.claim(files)
            for name, path in files.items():
                self._enter(name, _file_checksum(path), "")
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.path / name)

    def _enter(self, name: str, checksum: int, source: str) -> None:
        """Record a file before it appears: after a kill, every file that exists is in the ledger."""
        self.hold()
        self._ledger.add(name, checksum, Origin(self._settings, _text_checksum(source)))

    def _holds(self, path: StrPath) -> bool:
        return os.path.realpath(path).startswith(os.path.join(os.path.realpath(self.path), ""))


class _SharedFolder(OutputFolder):
    """Runs that each write a file of their own need not keep each other out."""

    def hold(self) -> None:
        self._ledger.open()


class OutputFile:
    """One result at a path that the user chose. Making this fails if anything else is there."""

    def __init__(self, path: StrPath, command: str) -> None:
        self.path = Path(path)
        self._folder = _SharedFolder(self.path.parent, command)
        # An empty file, as `mktemp` makes, holds no work, unless it is the label file of bare soil.
        is_blank = self.path.is_file() and not self.path.stat().st_size and self.path.suffix != ".txt"
        if is_blank:
            self.write(b"")
        self._folder.claim([self.path.name])

    def write(self, data: bytes | str) -> None:
        self._folder.write(self.path.name, data)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Give a path to a library that writes the file itself."""
        with self._folder.staging() as folder:
            yield folder / self.path.name


def _text_checksum(text: str) -> int:
    return zlib.crc32(os.fsencode(text))


def _file_checksum(path: StrPath) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for block in iter(lambda: file.read(2**16), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum
