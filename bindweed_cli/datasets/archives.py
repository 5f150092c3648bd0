"""A zipped set, unpacked for as long as the command runs."""

import atexit
import os
import shutil
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError

_UTF8_FLAG = 0x800


def unpacked(path: Path) -> Path:
    """Return the folder of the set, inside any that only wrap it."""
    status = path.stat()
    folder = _unpacked(path.resolve(), status.st_size, status.st_mtime_ns)
    while True:
        entries = [entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX"]
        if len(entries) != 1 or not entries[0].is_dir():
            return folder
        folder = entries[0]


@cache
def _unpacked(path: Path, size: int, changed: int) -> Path:
    scratch = tempfile.mkdtemp(prefix="bindweed-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = Path(scratch, "unpacked", path.name)  # so deep that no search for names leaves it
    folder.mkdir(parents=True)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            total = sum(member.file_size for member in members)
            if total > limits.unpacked_bytes(size):
                raise BindweedError(f"{path} unpacks to {total:,} bytes, past the limit for its size. Unpack it first.")
            if total > shutil.disk_usage(scratch).free:
                raise BindweedError(f"{path} does not fit in {tempfile.gettempdir()}. Unpack it elsewhere first.")
            for member in members:
                if not member.flag_bits & _UTF8_FLAG:  # macOS and Linux store their own bytes without saying so
                    member.filename = os.fsdecode(member.filename.encode("cp437", "replace"))
                member.filename = member.filename.replace("\\", "/")
                archive.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise BindweedError(f"{path} is cut short or damaged. Copy it again from its source.") from None
    except (RuntimeError, NotImplementedError):
        raise BindweedError(f"{path} has a password or a rare compression. Unpack it first.") from None
    return folder
