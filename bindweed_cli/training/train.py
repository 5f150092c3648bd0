"""Training, from a user's settings or from a checkpoint to a model."""

import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.detect.detector import load
from bindweed_cli.model.record import Record
from bindweed_cli.training.checkpoint import CHECKPOINT, RunState, read_checkpoint
from bindweed_cli.training.data import Data
from bindweed_cli.training.distributed import World
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipe import Recipe
from bindweed_cli.training.recipes import yolo
from bindweed_cli.training.recipes.classic.recipe import Paper
from bindweed_cli.training.recipes.quick.recipe import Quick
from bindweed_cli.training.recipes.twostage.design import Design, design_for
from bindweed_cli.training.run import CHART, LOG, Report, Run
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.trainer import Trainer

_FILES = ("best.cfg", "best.weights", "best.names", "best.onnx", CHECKPOINT, LOG, CHART)
_PLENTY_OF_BOXES = 3000


@dataclass(frozen=True)
class Outcome:
    model: Path  # the .onnx file; a YOLO's .cfg, .weights and .names are beside it
    record: Record  # its `accuracy` is None if no photos could give a score
    map: float | None
    step: int
    seconds: float
    elm: dict[str, Any] = field(default_factory=dict)  # a two-stage model's settings
    softmax_map: float | None = None  # its score without the ELM


def train(
    settings: Settings,
    folder: StrPath,
    report: Callable[[Report], None] = lambda report: None,
    *,
    resume: bool = False,
    stated: Collection[str] = ("datasets",),
    device: str = "auto",
    started: float | None = None,
) -> Outcome | None:
    """Train a model into a folder. `report` is called at every step, and may stop the run by raising.

    A resumed run takes only the `stated` fields of `settings`. A budget in minutes counts from `started`, a
    `time.monotonic()`. Under torchrun only the first process has an outcome.
    """
    started = started or time.monotonic()
    with closing(OutputFolder(folder, "twostage" if settings.recipe == "twostage" else "train")) as out:
        out.claim(_FILES)

        def labelled(done: int, total: int) -> None:
            report(Report("labelling", done / total))

        if resume and (out.path / CHECKPOINT).exists():
            state, arrays = read_checkpoint(out.path / CHECKPOINT, settings)
            state.settings = state.settings.resumed_with(settings, stated)
            data = _same_data(state, out.path, labelled)
        else:
            _require_no_run(out.path, resume)
            arrays, (state, data) = None, _new(settings, labelled)
        trainer = Trainer(_recipe(state, data, is_new=not arrays), data.train, World(device), state.settings.seed)
        if arrays:
            trainer.restore(arrays, state.step, state.seen)
        run = Run(trainer, state, data, out)
        if not trainer.world.rank:
            out.hold()
            _announce(run, data)
        run.complete(report, started)
        return None if trainer.world.rank else _finish(run, data)


def _require_no_run(folder: Path, resume: bool) -> None:
    if (folder / CHECKPOINT).exists():
        raise BindweedError(f"{folder} holds an earlier run. Add --resume to carry it on, or choose another --out.")
    if any(folder.glob("best.*")):
        raise BindweedError(f"{folder} holds a trained model, and no checkpoint to carry on. Choose another --out.")
    if resume:
        notes.info(f"{folder} has no checkpoint, so training starts from the beginning.")


def _new(settings: Settings, progress: Callable[[int, int], None]) -> tuple[RunState, Data]:
    start = yolo.start_record(settings)
    learned_before = start.trained_on if start else ()
    data = Data.read(settings, learned_before, progress)
    if settings.recipe == "twostage":
        design, names = msgspec.json.encode(design_for(data.train, settings)).decode(), data.train.names
    else:
        design, names = yolo.design_for(data.train, settings)
    if start and set(start.names) == set(names) and not settings.crops:
        settings = replace(settings, crops=tuple(start.names[one] for one in start.crops or ()))
    return RunState(settings, design, names, data.checksum, learned_before), data.with_names(names, "the model")


def _same_data(state: RunState, folder: Path, progress: Callable[[int, int], None]) -> Data:
    data = Data.read(state.settings, state.learned_before, progress)
    if state.checksum not in (None, data.checksum):
        raise BindweedError(
            f"The run in {folder} began with other photos or labels. Give the same sets, --valid and --borrow, "
            "or start a new run in another --out."
        )
    return data.with_names(state.names, f"the run in {folder}")


def _recipe(state: RunState, data: Data, *, is_new: bool) -> Recipe:
    """Build the recipe, and put in the state's settings what the user left open."""
    settings = state.settings
    synth = bool(data.auxiliary) or len(data.train.labels) < _PLENTY_OF_BOXES
    synth = synth if settings.synth is None else settings.synth
    torch.manual_seed(settings.seed)
    recipe: Recipe
    if settings.recipe == "twostage":
        from bindweed_cli.training.recipes.twostage.recipe import TwoStage  # torchvision is slow to import

        recipe = TwoStage(msgspec.json.decode(state.design, type=Design), state.names, synth, is_new=is_new)
    else:
        network = parse_network(state.design, settings.model or settings.arch)
        module, record = DarknetModule(network), Record.of(network, state.names)
        if is_new:
            weights = yolo.starting_weights(settings, network, state.names)
            module.load_weights(weights)
            state.fine_tunes = len(weights.convolutions) == len(network.convolutions)
        recipe = Paper(module, record) if settings.recipe == "paper" else Quick(module, record, synth, data.auxiliary)
        if isinstance(recipe, Quick) and state.fine_tunes and not data.auxiliary:
            recipe.fine_tune(len(data.train.photos) - 0.75 * data.model_labelled)  # the teacher's labels teach less
    recipe.record = data.described(recipe.record, settings)
    steps = settings.steps or (None if settings.minutes else recipe.default_steps)
    state.settings = replace(settings, size=recipe.record.size, steps=steps, synth=synth)
    if data.valid:
        PhotoStore(data.valid, recipe.record.working_size)  # a bad photo fails now, not at the first validation
    return recipe


def _announce(run: Run, data: Data) -> None:
    if run.spent() >= 1:
        notes.info("That run is finished. A larger --minutes or --steps would carry it on.")
        return
    width, height = run.trainer.recipe.record.size
    photos, boxes = plural(len(data.train.photos), "photo"), plural(len(data.train.labels), "box")
    validating = f"validating on {len(data.valid.photos):,}" if data.valid else "with no validation"
    notes.info(
        f"Training at {width}x{height} on {photos} with {boxes}, {validating}, on the {run.trainer.world.device}."
    )


def _finish(run: Run, data: Data) -> Outcome:
    path, progress, elm = run.out.path / "best.onnx", run.progress, {}
    score, softmax_map = dict(progress.maps).get(progress.best_step), None
    if run.state.settings.recipe == "twostage":
        from bindweed_cli.training.recipes.twostage.elm_stage import fit_elm

        elm, softmax_map = fit_elm(run.out, data, run.state.settings, run.trainer.scoring_device), score
    record = load(path, device="cpu", threads=1).record
    if record.weeds is None:
        notes.info("The model does not know which classes are crop, so commands will ask. --crop CLASS stores that.")
    score = record.accuracy.map50 if record.accuracy else score
    return Outcome(path, record, score, progress.best_step, progress.seconds, elm, softmax_map)
