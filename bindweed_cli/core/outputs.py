"""The guard against overwriting: a command replaces only what it wrote itself."""

import os
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import StrPath, write_whole

_LEDGER_HEADER = b"bindweed output 1\n"


def is_replaceable(path: StrPath, signature: bytes) -> bool:
    """Tell whether a path is free, or holds a file with `signature` near its start."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        start = file.read(8192)
    return signature in start or not (start or os.fspath(path).endswith(".txt"))  # an empty .txt is a label file


def check_replaceable(path: StrPath, signature: bytes) -> None:
    if not is_replaceable(path, signature):
        raise _in_the_way(path)


def may_draw(path: StrPath, signature: bytes) -> bool:
    """For a picture on the side: one that is in the way, such as Darknet's own, must not stop the real work."""
    if not (is_free := is_replaceable(path, signature)):
        notes.warning(f"{path} was not written by bindweed, so it is left as it is. Delete it to get a new one.")
    return is_free


def replace_own(path: StrPath, data: bytes, signature: bytes) -> None:
    check_replaceable(path, signature)
    write_whole(path, data)


class OutputFolder:
    """A folder of one command's results, with a ledger of checksums that tells them from other files.

    A result that the user has edited no longer matches the ledger, so it is safe too.
    `settings` describes what the results depend on, for runs that carry on from an earlier one.
    """

    def __init__(self, path: StrPath, command: str, settings: str = "") -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise BindweedError(f"{path} is a file, but a folder is needed for the results.")
        self._ledger = self.path / f".bindweed-{command}"
        self._lock = threading.Lock()
        self._settings = b"%08x" % zlib.crc32(os.fsencode(settings))
        # Each line is the checksums of the settings and of the file, then the file's name.
        self._earlier: dict[bytes, bytes] = {}
        if self._ledger.exists():
            with self._ledger.open("rb") as ledger:
                self._earlier = {line[9:].rstrip(b"\r\n"): line[:8] for line in ledger if line != _LEDGER_HEADER}

    def owns(self, name: str) -> bool:
        """Tell whether a file is here exactly as an earlier run wrote it."""
        return self._written_with(name) is not None

    def is_current(self, name: str) -> bool:
        """Tell whether, besides, that run had these settings."""
        return self._written_with(name) == self._settings

    def _written_with(self, name: str) -> bytes | None:
        path = os.path.join(self.path, name)
        return self._earlier.get(_entry(name, _file_checksum(path))) if os.path.isfile(path) else None

    def claim(self, names: Iterable[str]) -> None:
        """Fail, before anything is written, if one of the user's files is in the way."""
        if self.path.exists():
            for name in names:
                if os.path.lexists(os.path.join(self.path, name)) and not self.owns(name):
                    raise _in_the_way(self.path / name)

    def replace_all(self, names: Iterable[str], reading: Iterable[StrPath] = ()) -> None:
        """Claim the names and delete earlier results, so that no stale one joins the new."""
        inside = os.path.join(os.path.realpath(self.path), "")
        if self._earlier and any(os.path.realpath(path).startswith(inside) for path in reading):
            raise BindweedError(f"{self.path} holds this run's input. Choose another --out.")
        self.claim(names)
        for name in {os.fsdecode(entry[9:]) for entry in self._earlier}:
            # The ledger may have come with a download, so it cannot point outside its folder.
            if os.path.realpath(self.path / name).startswith(inside) and self.owns(name):
                (self.path / name).unlink()
        self._ledger.unlink(missing_ok=True)
        self._earlier.clear()

    def write(self, name: str, data: bytes | str) -> None:
        content = data.encode() if isinstance(data, str) else data
        self._enter(_entry(name, zlib.crc32(content)))
        write_whole(os.path.join(self.path, name), content)

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """Give a folder to libraries that write their own files. What it holds at the end becomes results."""
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".bindweed-", dir=self.path) as folder:
            yield Path(folder)
            files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
            self.claim(files)
            for name, path in files.items():
                self._enter(_entry(name, _file_checksum(path)))
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.path / name)

    def _enter(self, entry: bytes) -> None:
        """Record a file before it appears: after a kill, every file that exists is in the ledger."""
        if self._earlier.get(entry) != self._settings:
            with self._lock:
                if not os.path.isdir(self.path):
                    os.makedirs(self.path)
                with open(self._ledger, "ab", buffering=0) as ledger:
                    ledger.write((b"" if ledger.tell() else _LEDGER_HEADER) + self._settings + b" " + entry + b"\n")


def _file_checksum(path: StrPath) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _entry(name: str, checksum: int) -> bytes:
    return b"%08x %s" % (checksum, os.fsencode(name.replace(os.sep, "/")))


def _in_the_way(path: StrPath) -> BindweedError:
    return BindweedError(f"{path} exists and is not this command's earlier output. Move it, or write elsewhere.")
