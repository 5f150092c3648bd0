"""A zip, unpacked for as long as the command runs."""

import atexit
import os
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.files import walk
from bindweed_cli.datasets.formats.table import ARCHIVES

_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075


def unpacked(path: Path) -> Path:
    """Return the folder of the set, inside any that only wrap it."""
    folder = extracted(path)
    if inner := [os.path.relpath(file, folder) for file in walk(folder) if file.lower().endswith(ARCHIVES)]:
        raise BindweedError(f"{path} holds another archive, {some_of(inner)}. Unpack them first.")
    while True:
        entries = [entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX"]
        if len(entries) != 1 or not entries[0].is_dir():
            return folder
        folder = entries[0]


def extracted(path: Path) -> Path:
    """Return a temporary folder with every member of the zip."""
    status = path.stat()
    return _extracted(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _extracted(path: Path, size: int, changed: int) -> Path:
    scratch = tempfile.mkdtemp(prefix="bindweed-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = Path(scratch, "unpacked", path.name)  # so deep that no search for names leaves it
    folder.mkdir(parents=True)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            total = sum(member.file_size for member in members)
            if total > limits.ZIP_RATIO * size + limits.ZIP_SPARE_BYTES:
                raise BindweedError(f"{path} unpacks to {total:,} bytes, past the limit for its size. Unpack it first.")
            if total > shutil.disk_usage(scratch).free:
                raise BindweedError(f"{path} does not fit in {tempfile.gettempdir()}. Unpack it elsewhere first.")
            written = set()
            for member in (one for one in members if not one.is_dir()):
                member.filename = _name_of(member).replace("\\", "/")
                file = os.stat(archive.extract(member, folder)).st_ino
                if file in written:
                    raise BindweedError(f"{path} holds two files called {member.filename}. Pack it again.")
                written.add(file)
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError):
        raise BindweedError(f"{path} is cut short or damaged. Copy it again from its source.") from None
    except (RuntimeError, NotImplementedError):
        raise BindweedError(f"{path} has a password or a rare compression. Unpack it first.") from None
    return folder


def as_given(text: str) -> str:
    """Drop the temporary folder from paths, so that they start with the zip's name."""
    return re.sub(re.escape(os.path.join(tempfile.gettempdir(), "bindweed-")) + r"\w+.unpacked.", "", text)


def _name_of(member: zipfile.ZipInfo) -> str:
    """Windows stores a name in its code page, and WinRAR adds it in UTF-8. Unix stores UTF-8 without saying so."""
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    extra = member.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and length > 5:
            return extra[9 : 4 + length].decode()  # after a version and a checksum
        extra = extra[4 + length :]
    try:
        return member.orig_filename.encode("cp437").decode()
    except UnicodeDecodeError:
        return member.orig_filename
