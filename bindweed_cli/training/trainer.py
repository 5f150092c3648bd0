"""The one training loop."""

import math
from collections.abc import Callable, Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.session import Device
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.checkpoint import Arrays
from bindweed_cli.training.distributed import World
from bindweed_cli.training.recipe import Recipe


class _Objective(nn.Module):
    """From a batch to its loss in one call, so that shared gradients cover the layers that a loss runs too."""

    def __init__(self, recipe: Recipe, world: World) -> None:
        super().__init__()
        self.module, self._loss = recipe.module, recipe.loss
        self._device, self._bfloat16 = world.device, world.has_bfloat16

    def forward(self, batch: Batch, tracks: bool) -> tuple[Tensor, float]:
        pixels = torch.from_numpy(batch.pixels).to(self._device).permute(0, 3, 1, 2)
        images = pixels.to(torch.bfloat16 if self._bfloat16 else torch.float32).div_(255)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._bfloat16):
            outputs = self.module(images, with_mask=batch.masks is not None, tracks=tracks)
        return self._loss(outputs, batch)


class Trainer:
    def __init__(self, recipe: Recipe, dataset: Dataset, world: World, seed: int) -> None:
        self.recipe, self.world, self._seed = recipe, world, seed
        self.scoring_device: Device = "cpu" if world.device == "cpu" else "auto"
        self.step = self.seen = 0
        self._splits = recipe.splits_batches and world.device == "cpu" and world.size == 1
        recipe.learn_from(dataset)
        for module in (recipe.module, recipe.averaged):
            module.to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = recipe.optimiser()
        self._objective = world.data_parallel(_Objective(recipe, world))

    def steps(self, spent: Callable[[], float]) -> Generator[float, None, None]:
        """Train until the share of the budget that is `spent` reaches 1, and yield each step's loss."""

        def batches(step: int) -> list[Batch]:
            # A step's seed is its own, so neither threads nor a resume change its data.
            return self.recipe.batches(step, np.random.default_rng([self._seed, step, self.world.rank]))

        cores = self.world.cores
        loaders = max(1, cores // (1 if self.world.device == "cuda" else 4))
        threads = max(1, cores // 2) if self._splits else cores
        torch.set_num_threads(threads)
        with (
            closing(in_streams(batches, count(self.step + 1), loaders)) as upcoming,
            ThreadPoolExecutor(min(2, cores), initializer=torch.set_num_threads, initargs=(threads,)) as pool,
        ):
            while spent() < 1:
                yield self.learn(next(upcoming), spent(), pool)

    def learn(self, batches: list[Batch], spent: float, pool: Executor) -> float:
        """Take one step, with this share of the budget spent, and return its loss."""
        recipe, parts = self.recipe, batches[0].halves() if self._splits else batches
        self.step += 1
        self.seen += sum(len(batch.pixels) for batch in batches) * self.world.size
        torch.manual_seed(hash((self._seed, self.step, self.world.rank)))  # so a resume samples alike
        rate = recipe.begin_step(self.step, spent)
        for group in self._optimiser.param_groups:
            group["lr"] = rate

        def backward(batch: Batch, tracks: bool = True) -> float:
            loss, figure = self._objective(batch, tracks)
            (loss / len(parts)).backward()
            return float(figure / len(parts))

        # Timing cannot matter: two gradients have the same sum in either order, and one half alone moves batch norm.
        logged = self.world.mean(
            sum(pool.map(backward, parts, (True, False)) if self._splits else map(backward, parts))
        )
        if not math.isfinite(logged):
            raise BindweedError(
                f"Training diverged at step {self.step}: the loss is not a number. "
                "The best weights so far are kept. Lower the learning rate, or start from other weights."
            )
        self._optimiser.step()
        self._optimiser.zero_grad()
        if recipe.averaged is not recipe.module:
            # The average spans about a twentieth of the steps so far.
            torch._foreach_lerp_(recipe.averaged.stored(), recipe.module.stored(), max(0.001, 20 / (20 + self.step)))
        return logged

    def arrays(self) -> Arrays:
        tensors = self._weights()
        for number, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": one for name, one in state.items()}
        return {name: one.cpu().numpy() for name, one in tensors.items()}

    def restore(self, arrays: Arrays, step: int, seen: int) -> None:
        self.step, self.seen = step, seen
        for name, tensor in self._weights().items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        parameters = [one for group in self._optimiser.param_groups for one in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for key in (key for key in arrays if key.startswith("optimiser/")):
            _, number, name = key.split("/")
            saved = torch.from_numpy(arrays[key])
            # Fused optimisers walk raw memory, so the state needs its parameter's layout.
            like = parameters[int(number)]
            state.setdefault(int(number), {})[name] = torch.empty_like(like).copy_(saved) if saved.ndim else saved
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})

    def _weights(self) -> dict[str, Tensor]:
        modules = {"module": self.recipe.module, "averaged": self.recipe.averaged}
        return {f"{name}/{index}": one for name, module in modules.items() for index, one in enumerate(module.stored())}
