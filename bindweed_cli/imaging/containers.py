"""Whether a video file holds all that its container declares. OpenCV's frame count cannot tell: it is an estimate."""

import os
from typing import BinaryIO

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def is_cut_short(path: str) -> bool:
    """Judge an MP4, MOV, AVI, MKV or WebM. MPEG streams declare no length."""
    length = os.path.getsize(path)
    with open(path, "rb") as file:
        start = file.read(256)
        if start.startswith(_MATROSKA):
            return _segment_end(start) > length
        if start.startswith(b"RIFF"):
            return 8 + int.from_bytes(start[4:8], "little") > length
        return start[4:8] in (b"ftyp", b"moov", b"wide") and _last_box_end(file, length) > length


def _segment_end(start: bytes) -> int:
    at = start.find(_SEGMENT) + len(_SEGMENT)
    width = 9 - int.from_bytes(start[at : at + 1], "big").bit_length()
    unknown = 2 ** (7 * width) - 1  # what a live recording declares
    size = int.from_bytes(start[at : at + width], "big") & unknown
    return 0 if size == unknown else at + width + size


def _last_box_end(file: BinaryIO, length: int) -> int:
    end = 0
    while end < length:
        file.seek(end)
        header = file.read(16)
        size = int.from_bytes(header[:4], "big")
        if size == 1:
            size = int.from_bytes(header[8:], "big")
        if size < 8 or not header[4:8].isalnum():  # a box that runs to the end, or a phone's trailer
            return length
        end += size
    return end
