"""Setting a training run up from a user's request, or from its checkpoint."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader, split_names
from bindweed_cli.datasets.manifest import photos_shown
from bindweed_cli.datasets.splitting import split
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.errors import BindweedError, notes, plural, some_of
from bindweed_cli.models import locate_model
from bindweed_cli.names import are_numbered, numbered
from bindweed_cli.outputs import OutputFolder
from bindweed_cli.photo_files import Size
from bindweed_cli.record import Record, stamp_cfg
from bindweed_cli.synth.field import FieldRecipe, Supply
from bindweed_cli.training.classic_recipe import PAPER_STEPS, ClassicRecipe
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.planning import DEFAULT_STARTS, design_network, starting_weights
from bindweed_cli.training.quick_recipe import DEFAULT_STEPS, QuickRecipe
from bindweed_cli.training.run import CHECKPOINT, FILES, Progress, Report, train
from bindweed_cli.training.trainer import Recipe, Trainer, checkpoint_facts

_VALID_SHARE = 0.2
_PLENTY_OF_BOXES = 3000


@dataclass(frozen=True)
class Request:
    datasets: Sequence[Path]
    valid: Path | None
    borrow: Sequence[Path]
    out: Path
    arch: str | None
    model: str | None
    init: str | None
    size: Size | None
    recipe: str
    synth: bool | None
    minutes: float | None
    steps: int | None
    mm_per_pixel: float | None
    resume: bool
    device: str
    seed: int


def start(request: Request, reader: Reader, started: float) -> tuple[Progress, Iterator[Report]]:
    """Check everything and load the data. Return the run's progress, and its steps, not yet taken."""
    out = OutputFolder(request.out, "train")
    out.claim(FILES)
    checkpoint = out.path / CHECKPOINT
    earlier = Progress(**checkpoint_facts(checkpoint)["progress"]) if request.resume and checkpoint.exists() else None
    if request.resume and not earlier:
        notes.info(f"{out.path} has no checkpoint, so training starts from the beginning.")
    seed = earlier.seed if earlier else request.seed
    dataset, valid = _train_and_valid(request, reader, seed)
    network = parse_network(earlier.cfg, str(checkpoint)) if earlier else _network(request, dataset)
    if are_numbered(dataset.names):
        dataset = conformed(dataset, numbered(network.classes), network.source)
    if len(dataset.names) != network.classes or (earlier and list(dataset.names) != earlier.names):
        expected = some_of(earlier.names) if earlier else f"classes={network.classes}"
        raise BindweedError(
            f"{dataset.source} has {plural(len(dataset.names), 'class')} ({some_of(dataset.names)}), but "
            f"{network.source} has {expected}."
        )
    valid = conformed(valid, dataset.names, dataset.source)
    record = Record.of(network, dataset.names)
    PhotoStore(valid, record.working_size)  # a bad validation photo fails now, not a tenth of the way in

    progress = earlier or Progress(network.text, list(dataset.names), request.recipe, seed, None, None)
    recipe, default_steps = _recipe(
        progress.recipe, request, reader, network, PhotoStore(dataset, record.working_size), record
    )
    if request.steps or request.minutes or not earlier:
        progress.minutes = request.minutes
        progress.steps = request.steps or (None if request.minutes else default_steps)
    torch.manual_seed(seed)
    module = DarknetModule(network)
    if not earlier and (init := request.init or _default_start(request)) != "none":
        module.load_weights(starting_weights(init, network))
    trainer = Trainer(module, recipe, request.device, seed)
    if earlier:
        trainer.restore(checkpoint)
        if progress.spent(trainer.step) >= 1:
            notes.info("That run is finished. A larger --minutes or --steps would carry it on.")
            return progress, iter(())
    notes.info(
        f"Training at {record.size[0]}x{record.size[1]} on {plural(len(dataset.photos), 'photo')} with "
        f"{plural(len(dataset.labels), 'box')}, "
        f"validating on {len(valid.photos):,}, on the {trainer.device}."
    )
    return progress, train(trainer, record, valid, progress, out, started)


def _default_start(request: Request) -> str:
    if not request.model:
        return DEFAULT_STARTS.get(request.arch or "swift", "none")
    return request.model if locate_model(request.model, ".cfg").with_suffix(".weights").is_file() else "none"


def _train_and_valid(request: Request, reader: Reader, seed: int) -> tuple[Dataset, Dataset]:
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


def _network(request: Request, dataset: Dataset) -> Network:
    if request.model:
        network = read_network(locate_model(request.model, ".cfg"))
        network.require_heads()
    else:
        network = design_network(dataset, request.arch or "swift", request.size, request.seed)
    scale = None
    if request.mm_per_pixel:  # the record has it per network pixel
        fit = Record.of(network, dataset.names).working_size
        reductions = [
            math.sqrt(width * height / math.prod(fit((width, height))))
            for width, height in dataset.pixel_sizes().tolist()
        ]
        scale = round(request.mm_per_pixel * float(np.median(reductions)), 4)
    return parse_network(stamp_cfg(network.text, mm_per_pixel=scale), network.source)


def _recipe(
    name: str, request: Request, reader: Reader, network: Network, store: PhotoStore, record: Record
) -> tuple[Recipe, int]:
    """Return the recipe, and its number of steps when no budget is given."""
    if name == "paper":
        return ClassicRecipe.of_paper(network, store), PAPER_STEPS
    synthesis = None
    if request.synth or request.borrow or (request.synth is None and len(store.dataset.labels) < _PLENTY_OF_BOXES):
        borrowed = [
            conformed(reader.load([path], "train").with_pixels(), record.names, store.dataset.source)
            for path in request.borrow
        ]
        synthesis = FieldRecipe(Supply.of(store), [Supply.of(PhotoStore(one, record.working_size)) for one in borrowed])
        if not synthesis.own.by_class:
            notes.warning("No green plant could be cut out of these photos, so none of them is pasted.")
    return QuickRecipe(network, Crops(store, synthesis, network.stride)), DEFAULT_STEPS
