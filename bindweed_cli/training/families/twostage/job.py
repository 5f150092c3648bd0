"""Setting a two-stage detector's run up from a user's request, or from its checkpoint."""

from dataclasses import dataclass, replace
from functools import partial

import msgspec
import torch

from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.training import setting_up
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.families.quick.recipe import DEFAULT_STEPS, QuickRecipe
from bindweed_cli.training.families.twostage.design import Design, design_for
from bindweed_cli.training.families.twostage.graph import RcnnModel
from bindweed_cli.training.families.twostage.rcnn import MultiscaleRcnn
from bindweed_cli.training.imagenet import resnet18_weights
from bindweed_cli.training.run import CHECKPOINT, FILES, Progress
from bindweed_cli.training.trainer import Trainer
from bindweed_cli.twostage.wiener import wiener

_CROP_SIDE, _CROPS_PER_STEP, _PEAK_RATE = 192, 8, 0.0015


@dataclass(frozen=True)
class Request(setting_up.Request):
    backbone: str
    scales: int
    wiener: int


def start(request: Request, reader: Reader, started: float) -> setting_up.Job:
    """Check everything and load the data."""
    out = OutputFolder(request.out, "twostage")
    out.claim(FILES)
    earlier = setting_up.earlier_progress(request)
    seed = earlier.seed if earlier else request.seed
    dataset, valid = setting_up.train_and_valid(request, reader, seed)
    if earlier:
        dataset = setting_up.with_classes(dataset, len(earlier.names), str(out.path / CHECKPOINT), earlier)
    design = msgspec.json.decode(earlier.cfg, type=Design) if earlier else _design(request, dataset)
    record = design.record(dataset.names)
    progress = earlier or Progress(msgspec.json.encode(design).decode(), list(dataset.names), "quick", seed, None, None)
    setting_up.set_budget(progress, request, DEFAULT_STEPS)
    store = PhotoStore(dataset, record.working_size, partial(wiener, window=record.wiener))
    crops = Crops(store, setting_up.synthesis(request, store), record.stride, _CROP_SIDE, _CROPS_PER_STEP)
    torch.manual_seed(seed)
    module = MultiscaleRcnn(design, len(dataset.names))
    if not earlier and design.frozen:
        module.backbone.load_weights(resnet18_weights(design.backbone, "--backbone paper"))
    trainer = Trainer(module, QuickRecipe(crops, module.loss, _PEAK_RATE), request.device, seed)
    valid = conformed(valid, dataset.names, dataset.source)
    snapshot = partial(RcnnModel, trainer.averaged, record)
    return setting_up.job(trainer, snapshot, record, dataset, valid, progress, out, started)


def _design(request: Request, dataset: Dataset) -> Design:
    design = design_for(dataset, request.backbone, request.size, request.scales, request.wiener, request.seed)
    return replace(design, mm_per_pixel=setting_up.ground_scale(request, dataset, design.record(dataset.names)))
