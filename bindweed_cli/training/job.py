"""Setting a YOLO run up from a user's request, or from its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.locating import DarknetModel, locate_model
from bindweed_cli.model.record import Record, stamp_cfg
from bindweed_cli.training import setting_up
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.families.classic.recipe import PAPER_STEPS, ClassicRecipe
from bindweed_cli.training.families.quick.recipe import DEFAULT_STEPS, QuickRecipe
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.planning import DEFAULT_STARTS, design_network, starting_weights
from bindweed_cli.training.run import CHECKPOINT, FILES, Progress
from bindweed_cli.training.trainer import Recipe, Trainer


@dataclass(frozen=True)
class Request(setting_up.Request):
    borrow: Sequence[Path]
    arch: str | None
    model: str | None
    init: str | None
    recipe: str


def start(request: Request, reader: Reader, started: float) -> setting_up.Job:
    """Check everything and load the data."""
    out = OutputFolder(request.out, "train")
    out.claim(("best.cfg", "best.weights", *FILES))
    earlier = setting_up.earlier_progress(request)
    seed = earlier.seed if earlier else request.seed
    dataset, valid = setting_up.train_and_valid(request, reader, seed)
    network = parse_network(earlier.cfg, str(out.path / CHECKPOINT)) if earlier else _network(request, dataset)
    dataset = setting_up.with_classes(dataset, network.classes, network.source, earlier)
    valid = conformed(valid, dataset.names, dataset.source)
    record = Record.of(network, dataset.names)
    progress = earlier or Progress(network.text, list(dataset.names), request.recipe, seed, None, None)
    recipe, default_steps = _recipe(
        progress.recipe, request, reader, network, PhotoStore(dataset, record.working_size), record
    )
    setting_up.set_budget(progress, request, default_steps)
    torch.manual_seed(seed)
    module = DarknetModule(network)
    if not earlier and (init := request.init or _default_start(request)) != "none":
        module.load_weights(starting_weights(init, network))
    trainer = Trainer(module, recipe, request.device, seed)

    def snapshot() -> DarknetModel:
        return DarknetModel(network, trainer.averaged.dump_weights(trainer.seen), record)

    return setting_up.job(trainer, snapshot, record, dataset, valid, progress, out, started)


def _default_start(request: Request) -> str:
    if not request.model:
        return DEFAULT_STARTS.get(request.arch or "swift", "none")
    return request.model if locate_model(request.model, ".cfg").with_suffix(".weights").is_file() else "none"


def _network(request: Request, dataset: Dataset) -> Network:
    if request.model:
        network = read_network(locate_model(request.model, ".cfg"))
        network.require_heads()
    else:
        network = design_network(dataset, request.arch or "swift", request.size, request.seed)
    scale = setting_up.ground_scale(request, dataset, Record.of(network, dataset.names))
    return parse_network(stamp_cfg(network.text, mm_per_pixel=scale), network.source)


def _recipe(
    name: str, request: Request, reader: Reader, network: Network, store: PhotoStore, record: Record
) -> tuple[Recipe[DarknetModule], int]:
    """Return the recipe, and its number of steps when no budget is given."""
    if name == "paper":
        return ClassicRecipe.of_paper(network, store), PAPER_STEPS
    borrowed = [
        conformed(reader.load([path], "train").with_pixels(), record.names, store.dataset.source)
        for path in request.borrow
    ]
    synthesis = setting_up.synthesis(request, store, [PhotoStore(one, record.working_size) for one in borrowed])
    return QuickRecipe.for_yolo(
        network, Crops(store, synthesis, network.stride, with_masks=network.mask_layer is not None)
    ), DEFAULT_STEPS
