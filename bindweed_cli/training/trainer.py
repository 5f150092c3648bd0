"""The optimiser's steps, and the state that lets a killed run carry on."""

import copy
import io
import json
import math
import zipfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.model.session import Device
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.module import Trainable
from bindweed_cli.training.team import Team

CHECKPOINT_VERSION = 1
Module = TypeVar("Module", bound=Trainable)
Trained = TypeVar("Trained", bound=Trainable, contravariant=True)


class Recipe(Protocol[Trained]):
    """How to train: the data, the loss, the optimiser and its rate."""

    averages_weights: bool

    def optimiser(self, module: Trained) -> torch.optim.Optimizer: ...

    def rate(self, step: int, progress: float) -> float:
        """Return the learning rate for a step, counted from 1, with this share of the budget spent."""

    def chunks(self, step: int, rng: np.random.Generator) -> list[Batch]:
        """Return the batches whose gradients add up to one step."""

    def loss(self, outputs: list[Tensor], batch: Batch) -> tuple[Tensor, float]:
        """Return what to differentiate, and the figure to log."""


class Trainer(Generic[Module]):
    def __init__(self, module: Module, recipe: Recipe[Module], device: str, seed: int) -> None:
        if device not in ("auto", "cpu") and not torch.cuda.is_available():
            raise BindweedError(
                f"Device {device} does not work here: torch finds no GPU. "
                "Install the NVIDIA driver, or use --device cpu."
            )
        self.device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        self.scoring_device: Device = "cpu" if self.device == "cpu" else "auto"
        self.team = Team(self.device)
        torch.set_num_threads(self.team.cores)
        self.module: Module = module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.recipe, self.seed = recipe, seed
        self.averaged = copy.deepcopy(self.module) if recipe.averages_weights else self.module
        self.optimiser = recipe.optimiser(self.module)
        self.step = self.seen = 0
        self._bfloat16 = torch.cuda.is_bf16_supported() if self.device == "cuda" else _processor_has_bfloat16()

    def upcoming(self) -> Iterator[list[Batch]]:
        """Yield each step's data. A step's seed is its own, so neither workers nor a resume change it."""
        # On a few cores, loaders would only take turns with torch's own threads.
        workers = self.team.cores // (1 if self.device == "cuda" else 4)
        steps = count(self.step + 1)
        return ordered_map(
            lambda step: self.recipe.chunks(step, np.random.default_rng([self.seed, step, self.team.rank])),
            steps,
            workers,
        )

    def learn(self, chunks: list[Batch], progress: float) -> float:
        """Take one step, and return its loss."""
        self.step += 1
        torch.manual_seed(hash((self.seed, self.step, self.team.rank)))  # so a resume samples alike
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.rate(self.step, progress)
        logged = 0.0
        for batch in chunks:
            pixels = torch.from_numpy(batch.pixels).to(self.device).permute(0, 3, 1, 2)
            with torch.autocast(self.device, torch.bfloat16, enabled=self._bfloat16):
                outputs = self.module(pixels.to(torch.bfloat16 if self._bfloat16 else torch.float32).div_(255))
            loss, figure = self.recipe.loss(outputs, batch)
            (loss / len(chunks)).backward()  # type: ignore[no-untyped-call]
            logged += figure / len(chunks)
            self.seen += len(pixels) * self.team.size
        logged = self.team.average([one.grad for one in self.module.parameters() if one.grad is not None], logged)
        if not math.isfinite(logged):
            raise BindweedError(
                f"Training diverged at step {self.step}: the loss is not a number. "
                "The best weights so far are kept. Lower the learning rate, or start from other weights."
            )
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self.averaged is not self.module:
            # The average spans about a twentieth of the steps so far.
            share = max(0.001, 20 / (20 + self.step))
            torch._foreach_lerp_(self.averaged.stored(), self.module.stored(), share)
        return logged

    def checkpoint(self, progress: dict[str, Any]) -> bytes:
        """Return the whole state as plain arrays and JSON: loading it can run no code."""
        tensors = {f"module/{index}": one for index, one in enumerate(self.module.stored())}
        tensors |= {f"averaged/{index}": one for index, one in enumerate(self.averaged.stored())}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": one for name, one in state.items()}
        facts = {"version": CHECKPOINT_VERSION, "step": self.step, "seen": self.seen, "progress": progress}
        arrays: dict[str, Any] = {name: one.cpu().numpy() for name, one in tensors.items()}
        np.savez(file := io.BytesIO(), facts=json.dumps(facts), **arrays)
        return file.getvalue()

    def restore(self, path: Path) -> None:
        facts = checkpoint_facts(path)
        self.step, self.seen = facts["step"], facts["seen"]
        parameters = [one for group in self.optimiser.param_groups for one in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        with np.load(path) as arrays:
            for prefix, module in (("module", self.module), ("averaged", self.averaged)):
                for index, tensor in enumerate(module.stored()):
                    tensor.copy_(torch.from_numpy(arrays[f"{prefix}/{index}"]))
            for key in (key for key in arrays if key.startswith("optimiser/")):
                _, number, name = key.split("/")
                saved = torch.from_numpy(arrays[key])
                # Fused optimisers walk raw memory, so the state needs its parameter's layout.
                like = parameters[int(number)]
                state.setdefault(int(number), {})[name] = torch.empty_like(like).copy_(saved) if saved.ndim else saved
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def checkpoint_facts(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as arrays:
            facts: dict[str, Any] = json.loads(str(arrays["facts"]))
        version = facts["version"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise BindweedError(
            f"{path} is damaged. Start a new run; `bindweed train --init best.weights` keeps what was learned."
        ) from None
    if version > CHECKPOINT_VERSION:
        raise BindweedError(f"{path} has checkpoint format {version}, from a newer bindweed. Upgrade bindweed.")
    return facts


def _processor_has_bfloat16() -> bool:
    """Tell native support from emulation, which is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
