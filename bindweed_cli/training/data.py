"""The photos of a run: those to learn from, those to validate on, and auxiliary sets that give plants and soil."""

import math
import os
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names
from bindweed_cli.datasets.anchors import box_sizes
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.splitting import split
from bindweed_cli.imaging.images import read_small
from bindweed_cli.imaging.usable import NO_COLOUR, why_unusable
from bindweed_cli.model.provenance import fingerprint
from bindweed_cli.model.record import Record
from bindweed_cli.synth.writing import load_sources
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.validation import LEAST_PHOTOS

_HOLDOUT_SHARE = 0.2
LEAST_TO_HOLD_OUT = round(LEAST_PHOTOS / _HOLDOUT_SHARE)


@dataclass(frozen=True)
class Data:
    train: Dataset
    valid: Dataset | None  # neither the model nor its start learns these photos
    auxiliary: Sequence[Dataset]
    trained_on: tuple[str, ...]  # the fingerprints of all that they do learn
    checksum: int  # of the photos' names and labels, so it stays the same when the sets move
    model_labelled: int = 0  # how many of the training photos the teacher labelled

    @staticmethod
    def read(settings: Settings, learned_before: Collection[str], progress: Callable[[int, int], None]) -> "Data":
        """`progress` is told how many photos the teacher has labelled, and of how many."""
        reader = replace(settings.reader, keeps_points=True)
        valid: Dataset | None
        if settings.valid:
            train, valid = reader.load(settings.datasets, "train"), settings.reader.load([settings.valid], "valid")
            if not len(valid.labels):
                raise BindweedError(f"{valid.source} has no boxes to validate on.")
        else:
            train, valid = reader.train_and_valid(settings.datasets)
        train, valid = train.with_pixels(), valid.boxed().with_pixels() if valid and len(valid.labels) else None
        auxiliary = [load_sources([path], settings.reader) for path in settings.borrow]
        checksum, learned = _checksum([train, *filter(None, [valid]), *auxiliary]), set(learned_before)
        if not valid and settings.holds_out:
            train, valid = _hold_out(train, learned, settings.seed)
        drawn = sum(photo.is_boxed for photo in train.photos)
        if len(train.points):
            from bindweed_cli.training.teacher.pseudo_labels import pseudo_labelled  # scikit-learn is slow to import

            train = pseudo_labelled(train, progress)
        if train.labels.crowd.all():
            raise BindweedError(f"{train.source} has no boxes to learn from.")
        shown = {path for one in (train, *auxiliary) for path in chain(*photos_shown(one))}
        learned.update(map(fingerprint, filter(os.path.isfile, shown)))
        valid = _unseen(valid, learned) if valid else None
        return Data(train, valid, auxiliary, tuple(sorted(learned)), checksum, len(train.photos) - drawn)

    def with_names(self, names: Names, owner: str) -> "Data":
        train = conformed(self.train, names, owner)
        valid = conformed(self.valid, names, train.source) if self.valid else None
        auxiliary = [conformed(one, names, train.source) for one in self.auxiliary]
        return replace(self, train=train, valid=valid, auxiliary=auxiliary)

    def described(self, record: Record, settings: Settings) -> Record:
        """Return the record with what the model must know of its training photos."""
        plant_sides = box_sizes(self.train, record.size, letterbox=record.letterbox).max(axis=1)
        record = record.with_crops(settings.crops).with_zooms(self.train.pixel_sizes().tolist(), plant_sides)
        if self.auxiliary:  # their plants are pasted at any size
            record = replace(record, min_zoom=0.5)
        if settings.mm_per_pixel and record.photo_size:
            reduction = math.sqrt(math.prod(record.photo_size) / math.prod(record.working_size(record.photo_size)))
            record = replace(record, mm_per_pixel=round(settings.mm_per_pixel * reduction, 4))
        sample = self.train.photos[:: 1 + len(self.train.photos) // 8]
        faults = [why_unusable(read_small(photo.path, 256)) for photo in sample]
        return replace(record, grey=faults.count(NO_COLOUR) > faults.count(None), trained_on=self.trained_on)


def _hold_out(dataset: Dataset, learned: Collection[str], seed: int) -> tuple[Dataset, Dataset | None]:
    """Keep real photos for validation if enough can be spared, and train on no synthetic image made from them."""
    shown = photos_shown(dataset)
    real = dataset.subset(np.array([len(paths) == 1 for paths in shown]) & [one.is_boxed for one in dataset.photos])
    if len(real.photos) < LEAST_TO_HOLD_OUT:
        return dataset, None
    valid = _unseen(split(real, {"train": 1 - _HOLDOUT_SHARE, "valid": _HOLDOUT_SHARE}, seed)["valid"], learned)
    if not valid:
        return dataset, None
    held = {os.path.abspath(photo.path) for photo in valid.photos}
    notes.info(f"No --valid was given, so {plural(len(valid.photos), 'photo')} that overlap no others are held out.")
    kept = dataset.subset(np.array([held.isdisjoint(paths) for paths in shown]))
    made_from_them = len(dataset.photos) - len(kept.photos) - len(valid.photos)
    if made_from_them:
        notes.info(f"Left out {plural(made_from_them, 'synthetic image')} made from those.")
    return kept, valid.boxed()


def _unseen(valid: Dataset, learned: Collection[str]) -> Dataset | None:
    """Return the photos that show nothing learned, or None if they have no box that counts."""
    fingerprints = [map(fingerprint, filter(os.path.isfile, paths)) for paths in photos_shown(valid)]
    is_seen = np.array([any(one in learned for one in own) for own in fingerprints])
    if is_seen.any():
        seen = [photo.path for photo in valid.subset(is_seen).photos]
        notes.warning(
            f"The score leaves out {plural(len(seen), 'photo')} that the model or its start has learned: "
            f"{some_of(seen)}."
        )
    unseen = valid.subset(~is_seen)
    return None if (unseen.labels.crowd | unseen.labels.difficult).all() else unseen


def _checksum(sets: Sequence[Dataset]) -> int:
    checksum = 0
    for one in sets:
        labels = np.column_stack([one.labels.xyxy * 1e4, one.labels.classes, one.labels.photos])
        points = np.column_stack([one.points.xy * 1e4, one.points.classes, one.points.photos])
        files = "/".join(os.path.basename(photo.path) for photo in one.photos)
        checksum = zlib.crc32(np.append(labels, points).round().astype("<i8").tobytes() + os.fsencode(files), checksum)
    return checksum
