"""Which photos a model has learned, so that no score on them is called held-out."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from bindweed_cli.core.files import StrPath
from bindweed_cli.model.record import Record


def fingerprint(photo: StrPath) -> str:
    """Identify a photo by its bytes, so that a moved or renamed copy is still known."""
    return hashlib.sha256(Path(photo).read_bytes()).hexdigest()[:12]


def already_learned(record: Record, photos: Iterable[str]) -> list[str]:
    learned = set(record.trained_on)
    return [photo for photo in photos if learned and fingerprint(photo) in learned]
