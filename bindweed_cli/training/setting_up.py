"""What starting a run takes, whatever the model: its data, its budget and its checkpoint."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import are_numbered, numbered
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader, split_names
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.splitting import split
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import Device
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.synth.supply import Supply
from bindweed_cli.training.run import CHECKPOINT, Model, Progress, Report, train
from bindweed_cli.training.trainer import Trainer, checkpoint_facts

_VALID_SHARE = 0.2
_PLENTY_OF_BOXES = 3000


@dataclass(frozen=True)
class Request:
    datasets: Sequence[Path]
    valid: Path | None
    out: Path
    size: Size | None
    synth: bool | None
    minutes: float | None
    steps: int | None
    mm_per_pixel: float | None
    resume: bool
    device: str
    seed: int


class Job(NamedTuple):
    dataset: Dataset
    valid: Dataset
    out: OutputFolder
    progress: Progress
    steps: Iterator[Report]  # not yet taken
    scoring_device: Device
    leads: bool  # false in torchrun's other processes


def earlier_progress(request: Request) -> Progress | None:
    if request.resume and (checkpoint := request.out / CHECKPOINT).exists():
        return Progress(**checkpoint_facts(checkpoint)["progress"])
    if request.resume:
        notes.info(f"{request.out} has no checkpoint, so training starts from the beginning.")
    return None


def train_and_valid(request: Request, reader: Reader, seed: int) -> tuple[Dataset, Dataset]:
    dataset = reader.load(request.datasets, "train").with_pixels()
    if not len(dataset.labels):
        raise BindweedError(f"{dataset.source} has no boxes to learn from.")
    with_own = [path for path in request.datasets if {"train", "valid"} <= set(split_names(path))]
    if given := [request.valid] if request.valid else with_own:
        valid = reader.load(given, "valid").with_pixels()
    else:
        dataset, valid = _held_out(dataset, seed)
    if not len(valid.labels) or not len(dataset.labels):
        raise BindweedError("Training and validation both need boxes. Label more photos, or give --valid.")
    seen = {path for shown in photos_shown(dataset) for path in shown}
    if leaked := [photo.path for photo in valid.photos if os.path.abspath(photo.path) in seen]:
        notes.warning(
            "The validation score will be too high: "
            f"training sees {plural(len(leaked), 'photo')} of it ({some_of(leaked)})."
        )
    return dataset, valid


def _held_out(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Keep real photos for validation, and train on no synthetic image that was made from them."""
    shown = photos_shown(dataset)
    is_real = np.array([len(paths) == 1 for paths in shown])
    valid = split(
        dataset.subset(is_real) if is_real.any() else dataset, {"train": 1 - _VALID_SHARE, "valid": _VALID_SHARE}, seed
    )["valid"]
    held = {os.path.abspath(photo.path) for photo in valid.photos}
    notes.info(f"No --valid was given, so {plural(len(valid.photos), 'photo')} that overlap no others are held out.")
    kept = dataset.subset(np.array([held.isdisjoint(paths) for paths in shown]))
    if made_from_them := len(dataset.photos) - len(kept.photos) - len(valid.photos):
        notes.info(f"Left out {plural(made_from_them, 'synthetic image')} made from those.")
    return kept, valid


def with_classes(dataset: Dataset, classes: int, model: str, earlier: Progress | None) -> Dataset:
    """Check that a set has a model's classes, and those of the run that it carries on."""
    if are_numbered(dataset.names):
        dataset = conformed(dataset, numbered(classes), model)
    if len(dataset.names) != classes or (earlier and list(dataset.names) != earlier.names):
        expected = some_of(earlier.names) if earlier else f"classes={classes}"
        raise BindweedError(
            f"{dataset.source} has {plural(len(dataset.names), 'class')} ({some_of(dataset.names)}), but "
            f"{model} has {expected}."
        )
    return dataset


def ground_scale(request: Request, dataset: Dataset, record: Record) -> float | None:
    """Turn millimetres per photo pixel into those per network pixel."""
    if not request.mm_per_pixel:
        return None
    reductions = [
        math.sqrt(width * height / math.prod(record.working_size((width, height))))
        for width, height in dataset.pixel_sizes().tolist()
    ]
    return round(request.mm_per_pixel * float(np.median(reductions)), 4)


def synthesis(request: Request, store: PhotoStore, borrowed: Sequence[PhotoStore] = ()) -> FieldRecipe | None:
    if not (request.synth or borrowed or (request.synth is None and len(store.dataset.labels) < _PLENTY_OF_BOXES)):
        return None
    recipe = FieldRecipe(Supply.of(store), [Supply.of(one) for one in borrowed])
    if not recipe.own.plants:
        notes.warning("No green plant could be cut out of these photos, so none of them is pasted.")
    return recipe


def set_budget(progress: Progress, request: Request, default_steps: int) -> None:
    """Take the request's budget. Without one, a run that has begun keeps its own."""
    if request.steps or request.minutes or not (progress.steps or progress.minutes):
        progress.minutes = request.minutes
        progress.steps = request.steps or (None if request.minutes else default_steps)


def job(
    trainer: Trainer[Any],
    snapshot: Callable[[], Model],
    record: Record,
    dataset: Dataset,
    valid: Dataset,
    progress: Progress,
    out: OutputFolder,
    started: float,
) -> Job:
    """Return a run that is ready for its steps, from its checkpoint on if it has begun."""
    PhotoStore(valid, record.working_size)  # a bad validation photo fails now, not a tenth of the way in
    if progress.seconds:
        trainer.restore(out.path / CHECKPOINT)
    if progress.spent(trainer.step) >= 1:
        notes.info("That run is finished. A larger --minutes or --steps would carry it on.")
        steps: Iterator[Report] = iter(())
    else:
        notes.info(
            f"Training at {record.size[0]}x{record.size[1]} on {plural(len(dataset.photos), 'photo')} with "
            f"{plural(len(dataset.labels), 'box')}, "
            f"validating on {len(valid.photos):,}, on the {trainer.device}."
        )
        steps = train(trainer, snapshot, valid, progress, out, started)
    return Job(dataset, valid, out, progress, steps, trainer.scoring_device, not trainer.team.rank)
