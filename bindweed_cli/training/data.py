"""The photos of a run: those to learn from, those to validate on, and those that lend plants and soil."""

import math
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset, Photo
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.splitting import split
from bindweed_cli.imaging.images import is_grey, read_small
from bindweed_cli.model.record import Record
from bindweed_cli.synth.writing import load_sources
from bindweed_cli.training.settings import Settings

_VALID_SHARE = 0.2


@dataclass(frozen=True)
class Data:
    train: Dataset
    valid: Dataset
    whole: Dataset  # `train`, and what was held out of it for want of a validation set
    borrowed: Sequence[Dataset]

    @staticmethod
    def read(settings: Settings) -> "Data":
        reader = settings.reader
        valid: Dataset | None
        if settings.valid:
            whole, valid = reader.load(settings.datasets, "train"), reader.load([settings.valid], "valid")
        else:
            whole, valid = reader.train_and_valid(settings.datasets)
        whole = whole.with_pixels()
        if not len(whole.labels):
            raise BindweedError(f"{whole.source} has no boxes to learn from.")
        train, valid = (whole, valid.with_pixels()) if valid else _held_out(whole, settings.seed)
        if not len(valid.labels) or not len(train.labels):
            raise BindweedError("Training and validation both need boxes. Label more photos, or give --valid.")
        borrowed = [load_sources([path], reader) for path in settings.borrow]
        seen = {path for one in (train, *borrowed) for shown in photos_shown(one) for path in shown}
        leaked = [photo.path for photo in valid.photos if os.path.abspath(photo.path) in seen]
        if leaked:
            notes.warning(
                "The validation score will be too high: "
                f"training sees {plural(len(leaked), 'photo')} of it ({some_of(leaked)})."
            )
        return Data(train, valid, whole, borrowed)

    def with_names(self, names: Names, owner: str) -> "Data":
        train, whole = conformed(self.train, names, owner), conformed(self.whole, names, owner)
        valid, *borrowed = (conformed(one, names, train.source) for one in (self.valid, *self.borrowed))
        return Data(train, valid, whole, borrowed)

    @property
    def holds_out(self) -> bool:
        return len(self.whole.photos) > len(self.train.photos)

    @property
    def unlabelled(self) -> list[Photo]:
        """The sets' photos that have no labels, less any that belong to validation."""
        validating = [] if self.holds_out else self.valid.photos + self.valid.unlabelled
        taken = {os.path.realpath(photo.path) for photo in validating}
        return [photo for photo in self.whole.unlabelled if os.path.realpath(photo.path) not in taken]

    @property
    def fingerprint(self) -> int:
        """A checksum that stays the same when the sets move."""
        checksum = 0
        for one in (self.whole, self.valid, *self.borrowed):
            labels = np.column_stack([one.labels.xyxy * 1e4, one.labels.classes, one.labels.photos]).round()
            files = "/".join(os.path.basename(photo.path) for photo in one.photos)
            checksum = zlib.crc32(labels.astype("<i8").tobytes() + os.fsencode(files), checksum)
        return checksum


def _held_out(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Keep real photos for validation, and train on no synthetic image that was made from them."""
    shown = photos_shown(dataset)
    is_real = np.array([len(paths) == 1 for paths in shown])
    real = dataset.subset(is_real) if is_real.any() else dataset
    valid = split(real, {"train": 1 - _VALID_SHARE, "valid": _VALID_SHARE}, seed)["valid"]
    held = {os.path.abspath(photo.path) for photo in valid.photos}
    notes.info(f"No --valid was given, so {plural(len(valid.photos), 'photo')} that overlap no others are held out.")
    kept = dataset.subset(np.array([held.isdisjoint(paths) for paths in shown]))
    made_from_them = len(dataset.photos) - len(kept.photos) - len(valid.photos)
    if made_from_them:
        notes.info(f"Left out {plural(made_from_them, 'synthetic image')} made from those.")
    return kept, valid


def has_no_colour(dataset: Dataset) -> bool:
    """Tell whether a set is from a grey camera, by a few of its photos."""
    return all(is_grey(read_small(photo.path, 256)) for photo in dataset.photos[:: 1 + len(dataset.photos) // 8])


def ground_scale(mm_per_pixel: float | None, dataset: Dataset, record: Record) -> float | None:
    """Turn millimetres per photo pixel into those per network pixel."""
    if not mm_per_pixel:
        return None
    reductions = [
        math.sqrt(width * height / math.prod(record.working_size((width, height))))
        for width, height in dataset.pixel_sizes().tolist()
    ]
    return round(mm_per_pixel * float(np.median(reductions)), 4)
