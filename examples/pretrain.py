"""Train the bundled models from scratch, on a GPU under Linux. `make weights` calls this.

python examples/pretrain.py DATA OUT [--steps N]

It is `train --borrow` with larger batches, and with one more loss: `swift` also learns to predict DINOv2's features of
the leaves. Beet against weed alone would teach it to ignore what tells one other species from the next, and that is
what a user's model, which starts from these weights, needs most.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from draw_scenes import write_scenes
from torch.nn import functional
from torch.utils.data import DataLoader
from transformers import Dinov2Model

from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.dataset import UNKNOWN
from bindweed_cli.model.record import Record
from bindweed_cli.synth.plants import CutOut
from bindweed_cli.synth.scene import move_plant, turning
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.data import Data
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipe import Recipe
from bindweed_cli.training.recipes.quick.recipe import Quick
from bindweed_cli.training.recipes.yolo import design_for
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.teacher.dinov2 import FOLDER_VARIABLE, PATCH, REPOSITORY, WIDTH

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CROP, WEED, THRESHOLD = "sugar_beet", "weed", 0.3
OTHER_PLANTS = "crop", "soy_plant", "caruru_weed", "grassy_weed"  # beside the species of `seedlings`
CELL = 16  # pixels of a crop for each of DINOv2's patches
DISTILLED_LAYERS = {"swift": (22, 31, 38), "proposed": ()}  # the two necks, and the mask branch's last hidden layer
DISTILLATION_WEIGHT, RATE_FACTOR, VINES = 1.0, 1.5, 120


def read_data(data: Path, out: Path) -> tuple[Settings, Data]:
    drawn = write_scenes(out / "drawn", 20, 768, 512, seed=1)  # another seed than the examples'
    species = [path.name for path in (data / "seedlings").iterdir() if path.is_dir() and path.name != CROP]
    settings = Settings(
        (str(data / "beet"),),
        borrow=(*(str(data / name) for name in ("sesame", "seedlings", "soy")), str(drawn)),
        class_map=dict.fromkeys([*species, *OTHER_PLANTS], WEED),
        crops=(CROP,),
        size=(512, 512),
        mm_per_pixel=1.3,
    )
    read = Data.read(settings, (), print)
    read = read.with_names(read.train.names, "the model")
    # Soy's outlines hold some soil, so its boxes give better cut-outs.
    boxes_only = [
        replace(one, labels=replace(one.labels, outlines=np.empty(len(one.labels), object))) for one in read.auxiliary
    ]
    return settings, replace(read, auxiliary=boxes_only)


def vine(plant: CutOut, rng: np.random.Generator, side: int = 400) -> CutOut:
    """Lay copies of a plant along winding stems. No set has a creeping weed."""
    pixels, mask = np.full((side, side, 3), plant.colour, np.uint8), np.zeros((side, side), np.uint8)
    for _ in range(rng.integers(2, 6)):
        place, heading = np.full(2, side / 2), rng.uniform(0, 360)
        for _ in range(rng.integers(2, 5)):
            heading += rng.normal(0, 30)
            start, place = place, place + turning(heading, rng.uniform(25, 45))[0]
            cv2.line(mask, start.astype(int), place.astype(int), 255, 2)
            if moved := move_plant(
                plant, turning(rng.uniform(0, 360), rng.uniform(45, 90) / plant.side), place, (side, side)
            ):
                pixels[moved.window][moved.alpha > 127] = moved.pixels[moved.alpha > 127]
                mask[moved.window] |= moved.alpha
    left, top, width, height = cv2.boundingRect(mask)
    window = np.s_[top : top + height, left : left + width]
    return replace(plant, pixels=pixels[window].copy(), mask=mask[window].copy())


class Student:
    def __init__(self, settings: Settings, data: Data, auxiliary: list, weight: float = DISTILLATION_WEIGHT) -> None:
        torch.manual_seed(0)
        network = parse_network(design_for(data.train, settings)[0], settings.arch)
        record = data.described(replace(Record.of(network, data.train.names), threshold=THRESHOLD), settings)
        self.recipe = recipe = Quick(DarknetModule(network), record, True, ())
        self.network, self.weight, recipe.auxiliary = network, weight, auxiliary
        self.layers = DISTILLED_LAYERS[settings.arch]
        widths = [network.layers[index].shape.channels for index in self.layers]
        self.heads = torch.nn.ModuleList(torch.nn.Conv2d(width, WIDTH, 1) for width in widths)
        for module in (recipe.module, recipe.averaged, self.heads):
            module.to(DEVICE, memory_format=torch.channels_last)
        self.optimiser = recipe.optimiser()
        if self.layers:
            self.optimiser.add_param_group({"params": list(self.heads.parameters())})

    def learn(self, images, batch: Batch, leaves, targets, step: int, spent: float) -> float:
        recipe, network = self.recipe, self.network
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            layers = recipe.module.layer_outputs(images, logits=True)
            guesses = [
                head(leaf_means(layers[index], leaves)) for head, index in zip(self.heads, self.layers, strict=True)
            ]
        outputs = [layers[index].float() for index in (*network.outputs, *network.mask_branch[-1:])]
        loss, box_loss = recipe.loss(outputs, batch if network.mask_branch else batch._replace(masks=None))
        weights = functional.avg_pool2d(leaves, CELL)[:, 0].sqrt()
        for guess in guesses:
            misses = 1 - functional.cosine_similarity(guess.float(), targets)
            loss = loss + self.weight * (misses * weights).sum() / (1 + weights.sum()) / len(guesses)
        loss.backward()
        for group in self.optimiser.param_groups:
            group["lr"] = RATE_FACTOR * Recipe.begin_step(recipe, step, spent)  # which freezes no layer
        self.optimiser.step()
        self.optimiser.zero_grad()
        torch._foreach_lerp_(recipe.averaged.stored(), recipe.module.stored(), 20 / (20 + step))
        return box_loss

    def save(self, folder: Path, seen: int) -> None:
        out = OutputFolder(folder, "pretrain")
        for suffix, content in self.recipe.files(self.recipe.record, seen).items():
            out.write(f"best{suffix}", content)


def leaf_means(features: torch.Tensor, leaves: torch.Tensor) -> torch.Tensor:
    """Return the mean of the features on each cell's leaves."""
    stride = leaves.shape[2] // features.shape[2]
    shares = functional.avg_pool2d(leaves, stride) + 0.01
    return functional.avg_pool2d(features * shares, CELL // stride) / functional.avg_pool2d(shares, CELL // stride)


@torch.no_grad()
def dinov2_features(teacher: Dinov2Model, images: torch.Tensor, leaves: torch.Tensor) -> torch.Tensor:
    """Return a vector for each cell, minus what all leaves have in common."""
    cells = images.shape[2] // CELL
    pixels = (functional.interpolate(images, cells * PATCH, mode="bilinear") - 0.45) / 0.225
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        tokens = teacher(pixels).last_hidden_state[:, 1:].float()
    features, shares = tokens.transpose(1, 2).unflatten(2, (cells, cells)), functional.avg_pool2d(leaves, CELL)
    return features - (features * shares).sum((0, 2, 3), keepdim=True) / (1 + shares.sum())


def auxiliary_plants(settings: Settings, data: Data) -> list:
    rng, weed = np.random.default_rng(0), data.train.names.index(WEED)
    network = parse_network(design_for(data.train, settings)[0])
    supplies = Quick(DarknetModule(network), Record.of(network, data.train.names), True, data.auxiliary).auxiliary
    weeds = [plant for one in supplies for plant in one.plants if plant.class_id == weed and plant.side > 60]
    supplies[0].plants.extend(replace(vine(weeds[rng.integers(len(weeds))], rng), photo=0) for _ in range(VINES))
    return [*supplies[:2], *supplies]  # the two most varied sets count twice


def train(students: dict[str, Student], data: Data, out: Path, steps: int, crops: int, minutes: float) -> None:
    """Teach every student from the same batches, since making those takes longer than learning them."""
    source = next(iter(students.values())).recipe
    source.crops_per_step = crops
    source.learn_from(data.train)

    def made(step: int) -> tuple:
        (batch,) = source.batches(step, np.random.default_rng(step))
        return torch.from_numpy(batch.pixels), batch.labels, torch.from_numpy(batch.masks)  # tensors share memory

    cv2.setNumThreads(0)
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    loader = DataLoader(range(steps), None, collate_fn=made, num_workers=workers, multiprocessing_context="fork")
    teacher = Dinov2Model.from_pretrained(os.environ.get(FOLDER_VARIABLE, REPOSITORY)).to(DEVICE, torch.float32)
    started, seen = time.monotonic(), 0
    for step, (pixels, labels, masks) in enumerate(loader, 1):
        spent = max(step / steps, (time.monotonic() - started) / 60 / minutes)
        batch, seen = Batch(pixels, labels, masks.to(DEVICE)), seen + len(pixels)
        images = pixels.to(DEVICE).permute(0, 3, 1, 2) / 255
        leaves = ((batch.masks > 0) & (batch.masks != UNKNOWN)).float()[:, None]
        targets = dinov2_features(teacher, images, leaves)
        losses = [one.learn(images, batch, leaves, targets, step, min(spent, 1)) for one in students.values()]
        if step % 200 == 0:
            print(f"{spent:4.0%}  step {step:,}  box loss", *(f"{loss:.3f}" for loss in losses), flush=True)
        if spent >= 1:
            break
    print(f"{step:,} steps took {time.monotonic() - started:.0f} s.")
    for name, student in students.items():
        student.save(out / name, seen)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--crops", type=int, default=64, help="in a step")
    parser.add_argument("--minutes", type=float, default=np.inf, help="end by then, whatever the steps")
    given = parser.parse_args()
    settings, data = read_data(given.data.resolve(), given.out.resolve())
    auxiliary = auxiliary_plants(settings, data)
    students = {arch: Student(replace(settings, arch=arch), data, auxiliary) for arch in DISTILLED_LAYERS}
    train(students, data, given.out, given.steps, given.crops, given.minutes)
