"""Standard streams that cannot end a run: closed ones, pipes whose reader has left, and odd file names."""

import io
import os
import sys
from typing import Any

_MODES = {"stdin": "r", "stdout": "w", "stderr": "w"}  # in the order of their descriptors


class _Redirection(io.FileIO):
    """A pipe or file that fails at most once. Python would report it again as it exits."""

    outlasts_reader = True
    _has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError) and self.outlasts_reader:
                return len(data)
            raise


def prepare() -> None:
    """After this, `bindweed detect photos | head` and `>&-` still write every result."""
    for name, mode in _MODES.items():
        stream = getattr(sys, name)
        if stream is None:  # this also takes the free descriptor, which a result's file would get otherwise
            stream = open(os.devnull, mode)  # noqa: SIM115
        elif mode == "w" and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            buffer = io.BufferedWriter(_Redirection(stream.fileno(), mode, closefd=False))
            is_prompt = stream.line_buffering or stream.write_through
            stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=is_prompt)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape" if mode == "r" else "backslashreplace")
        setattr(sys, name, stream)


def end_with_reader() -> None:
    """For a command whose work is the stream that it prints, which may have no other end."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(raw, _Redirection):
        raw.outlasts_reader = False
