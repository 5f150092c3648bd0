"""From a user's settings, or from a checkpoint, to a run that is ready for its steps."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.record import Record
from bindweed_cli.training.checkpoint import CHECKPOINT, Facts, read_checkpoint
from bindweed_cli.training.data import Data
from bindweed_cli.training.distributed import Team
from bindweed_cli.training.family import Family
from bindweed_cli.training.folder_run import CHART, LOG, FolderRun
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipes import yolo
from bindweed_cli.training.recipes.classic.family import Classic
from bindweed_cli.training.recipes.classic.settings import ClassicSettings
from bindweed_cli.training.recipes.quick.family import Quick
from bindweed_cli.training.recipes.twostage.design import Design, design_for
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.starting_weights import starting_weights
from bindweed_cli.training.trainer import Trainer

_FILES = ("best.cfg", "best.weights", "best.names", "best.onnx", CHECKPOINT, LOG, CHART)
_PLENTY_OF_BOXES = 3000


def start(
    settings: Settings,
    folder: Path,
    *,
    resume: bool = False,
    stated: Collection[str] = ("datasets",),
    device: str = "auto",
    started: float | None = None,
) -> FolderRun:
    """Check everything and load the data. A resumed run takes only the `stated` fields of `settings`."""
    started = started or time.monotonic()
    out = OutputFolder(folder, "twostage" if settings.recipe == "twostage" else "train")
    out.claim(_FILES)
    arrays = None
    if resume and (folder / CHECKPOINT).exists():
        facts, arrays = read_checkpoint(folder / CHECKPOINT, settings)
        facts.settings = facts.settings.resumed_with(settings, stated)
        data = _same_data(facts, folder)
    else:
        _require_no_run(folder, resume)
        facts, data = _new(settings)
    if facts.settings.synth is None:
        facts.settings = replace(facts.settings, synth=bool(data.borrowed) or len(data.train.labels) < _PLENTY_OF_BOXES)
    torch.manual_seed(facts.settings.seed)
    family = _family(facts, data, is_new=arrays is None)
    budget = facts.settings.steps or (None if facts.settings.minutes else family.default_steps)
    facts.settings = replace(facts.settings, size=family.record.size, steps=budget)
    PhotoStore(data.valid, family.record.working_size)  # a bad validation photo fails now, not a tenth of the way in
    trainer = Trainer(family, Team(device), facts.settings.seed)
    trainer.step, trainer.seen = facts.step, facts.seen
    if arrays:
        trainer.restore(arrays)
    run = FolderRun(trainer, facts, data, out, started)
    if not trainer.team.rank:
        out.hold()
    _announce(run)
    return run


def _require_no_run(folder: Path, resume: bool) -> None:
    if (folder / CHECKPOINT).exists():
        raise BindweedError(f"{folder} holds an earlier run. Add --resume to carry it on, or choose another --out.")
    if any(folder.glob("best.*")):
        raise BindweedError(f"{folder} holds a trained model, and no checkpoint to carry on. Choose another --out.")
    if resume:
        notes.info(f"{folder} has no checkpoint, so training starts from the beginning.")


def _new(settings: Settings) -> tuple[Facts, Data]:
    data = Data.read(settings)
    if settings.recipe == "twostage":
        design, names = msgspec.json.encode(design_for(data.whole, settings)).decode(), data.whole.names
    else:
        design, names = yolo.design_for(data.whole, settings)
    return Facts(settings, design, names, data.fingerprint), data.with_names(names, "the model")


def _same_data(facts: Facts, folder: Path) -> Data:
    data = Data.read(facts.settings)
    if facts.fingerprint not in (None, data.fingerprint):
        raise BindweedError(
            f"The run in {folder} began with other photos or labels. Give the same sets, or start a new run in "
            "another --out."
        )
    return data.with_names(facts.names, f"the run in {folder}")


def _family(facts: Facts, data: Data, *, is_new: bool) -> Family:
    settings = facts.settings
    if settings.recipe == "twostage":
        from bindweed_cli.training.recipes.twostage.family import TwoStage  # torchvision is slow to import

        return TwoStage(
            msgspec.json.decode(facts.design, type=Design), facts.names, bool(settings.synth), is_new=is_new
        )
    network = parse_network(facts.design, settings.model or settings.arch)
    module, record = DarknetModule(network), Record.of(network, facts.names)
    if is_new:
        module.load_weights(starting_weights(settings, network, facts.names))
    if settings.recipe == "paper":
        return Classic(module, record, ClassicSettings.of(network).as_in_the_paper())
    return Quick(module, record, bool(settings.synth), data.borrowed)


def _announce(run: FolderRun) -> None:
    if run.spent >= 1:
        notes.info("That run is finished. A larger --minutes or --steps would carry it on.")
        return
    (width, height), train = run.trainer.family.record.size, run.data.train
    photos, boxes = plural(len(train.photos), "photo"), plural(len(train.labels), "box")
    notes.info(
        f"Training at {width}x{height} on {photos} with {boxes}, "
        f"validating on {len(run.data.valid.photos):,}, on the {run.trainer.team.device}."
    )
