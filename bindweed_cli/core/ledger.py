"""The list of what a command wrote into a folder, and the lock that keeps a second run out."""

import contextlib
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from io import FileIO
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from bindweed_cli.core.errors import BindweedError

_VERSION = 2
_HEADER = re.compile(rb"bindweed output (\d+)")
# The checksums of the settings, the source and the file, then its name. Version 1 has no source and no escapes.
_LINES = {
    1: re.compile(rb"([0-9a-f]{8}) ()([0-9a-f]{8}) (.+)"),
    2: re.compile(rb"([0-9a-f]{8}) ([0-9a-f]{8}) ([0-9a-f]{8}) (.+)"),
}
_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A", "\r": "%0D"})
# A process shares one open file per ledger, so that it never locks itself out.
_open_files: weakref.WeakValueDictionary[tuple[int, int], FileIO] = weakref.WeakValueDictionary()


class Origin(NamedTuple):
    """Checksums of what a file was made from."""

    settings: int
    source: int


class Ledger:
    """Lines are only ever added. Each header gives the version of the lines below it."""

    def __init__(self, path: Path) -> None:
        self._path, self._guard = path, threading.Lock()
        self._file: FileIO | None = None
        self._is_locked, self._bytes_read = False, 0
        self._version, self._is_cut = 0, False
        self._files: dict[str, dict[int, Origin]] = {}
        self._read()

    def versions(self, name: str) -> Mapping[int, Origin]:
        """Return the checksums that a file was ever written with, and the origin of each."""
        return self._files.get(name.replace(os.sep, "/"), {})

    def names(self, wanted: Callable[[Origin], bool] = lambda origin: True) -> list[str]:
        return [name for name, versions in self._files.items() if any(map(wanted, versions.values()))]

    def add(self, name: str, checksum: int, origin: Origin) -> None:
        name = name.replace(os.sep, "/")
        if self.versions(name).get(checksum) == origin:
            return
        line = b"%08x %08x %08x %s\n" % (*origin, checksum, os.fsencode(name.translate(_ESCAPES)))
        file = self.open()
        with self._guard:
            header = b"" if self._version == _VERSION else b"bindweed output %d\n" % _VERSION
            file.write(b"\n" * self._is_cut + header + line)
            self._version, self._is_cut = _VERSION, False
            self._files.setdefault(name, {})[checksum] = origin

    def clear(self) -> None:
        self.open().truncate(0)
        self._files, self._version, self._is_cut = {}, 0, False

    def open(self) -> FileIO:
        with self._guard:
            if self._file is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
                descriptor = os.open(self._path, flags, 0o666)
                file, status = FileIO(descriptor, "a", closefd=False), os.fstat(descriptor)
                weakref.finalize(file, os.close, descriptor)
                self._file = _open_files.setdefault((status.st_dev, status.st_ino), file)
            return self._file

    def lock(self) -> None:
        """Take a lock that the system frees however the process ends."""
        if self._is_locked:
            return
        file = self.open()
        with self._guard:
            if not (self._is_locked or _took_lock(file)):
                raise BindweedError(
                    f"Another run is writing to {self._path.parent}. Wait for it to end, or choose another folder."
                )
            if not self._is_locked and os.fstat(file.fileno()).st_size != self._bytes_read:
                self._read()  # another run came and went
            self._is_locked = True

    def close(self) -> None:
        self._file, self._is_locked = None, False

    def _read(self) -> None:
        data = self._path.read_bytes() if self._path.exists() else b""
        *lines, unfinished = data.split(b"\n")
        files: dict[str, dict[int, Origin]] = {}
        version = 0
        for line in lines:
            header = _HEADER.match(line)
            version = int(header[1]) if header else version
            if version > _VERSION:
                raise BindweedError(f"{self._path} is from a newer bindweed. Upgrade, or choose another folder.")
            entry = _LINES[version or 1].fullmatch(line.rstrip(b"\r"))
            if entry:
                settings, source, checksum, name = entry.groups()
                name = unquote_to_bytes(name) if version > 1 else name
                origin = Origin(int(settings, 16), int(source or b"0", 16))
                files.setdefault(os.fsdecode(name), {})[int(checksum, 16)] = origin
        self._files, self._version, self._is_cut, self._bytes_read = files, version, bool(unfinished), len(data)


if sys.platform == "win32":
    import msvcrt

    _locked_files: weakref.WeakSet[FileIO] = weakref.WeakSet()

    def _took_lock(file: FileIO) -> bool:
        with contextlib.suppress(PermissionError):
            if file not in _locked_files:
                file.seek(2**30)  # Windows keeps readers from a locked byte, so take one that is never written
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                _locked_files.add(file)
        return file in _locked_files

else:
    import fcntl

    def _took_lock(file: FileIO) -> bool:
        with contextlib.suppress(OSError):  # some network drives have no locks
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True
