"""The optimiser's steps."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.model.session import Device
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.checkpoint import Arrays
from bindweed_cli.training.distributed import Team
from bindweed_cli.training.family import Family, Model


class _Objective(nn.Module):
    """From a batch to its loss in one call, so that shared gradients cover the layers that a loss runs too."""

    def __init__(self, family: Family, team: Team) -> None:
        super().__init__()
        self.module, self._loss = family.module, family.loss
        self._device, self._bfloat16 = team.device, team.has_bfloat16

    def forward(self, batch: Batch) -> tuple[Tensor, float]:
        pixels = torch.from_numpy(batch.pixels).to(self._device).permute(0, 3, 1, 2)
        images = pixels.to(torch.bfloat16 if self._bfloat16 else torch.float32).div_(255)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._bfloat16):
            outputs = self.module(images) if batch.masks is None else self.module(images, with_mask=True)
        return self._loss(outputs, batch)


class Trainer:
    def __init__(self, family: Family, team: Team, seed: int) -> None:
        self.family, self.team, self._seed = family, team, seed
        self.scoring_device: Device = "cpu" if team.device == "cpu" else "auto"
        self.step = self.seen = 0
        for module in (family.module, family.kept):
            module.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = family.optimiser()
        self._objective = team.sharing_gradients(_Objective(family, team))

    def learn_from(self, labelled: Dataset, drafted: Dataset | None = None) -> None:
        self.family.learn_from(labelled, drafted)
        self._upcoming = self._batches()

    def _batches(self) -> Iterator[list[Batch]]:
        """Yield each step's data. A step's seed is its own, so neither workers nor a resume change it."""

        def chunks(step: int) -> list[Batch]:
            return self.family.chunks(step, np.random.default_rng([self._seed, step, self.team.rank]))

        # On a few cores, loaders would only take turns with torch's own threads.
        workers = self.team.cores // (1 if self.team.device == "cuda" else 4)
        yield from ordered_map(chunks, count(self.step + 1), workers)

    def learn(self, spent: float) -> float:
        """Take one step, with this share of the budget spent, and return its loss."""
        family, chunks, logged = self.family, next(self._upcoming), 0.0
        self.step += 1
        torch.manual_seed(hash((self._seed, self.step, self.team.rank)))  # so a resume samples alike
        rate = family.begin_step(self.step, spent)
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        for batch in chunks:
            loss, figure = self._objective(batch)
            (loss / len(chunks)).backward()
            logged += figure / len(chunks)
            self.seen += len(batch.pixels) * self.team.size
        logged = self.team.mean(logged)
        if not math.isfinite(logged):
            raise BindweedError(
                f"Training diverged at step {self.step}: the loss is not a number. "
                "The best weights so far are kept. Lower the learning rate, or start from other weights."
            )
        self._optimiser.step()
        self._optimiser.zero_grad()
        if family.kept is not family.module:
            # The average spans about a twentieth of the steps so far.
            torch._foreach_lerp_(family.kept.stored(), family.module.stored(), max(0.001, 20 / (20 + self.step)))
        return logged

    def model(self) -> Model:
        return self.family.model(self.seen)

    def arrays(self) -> Arrays:
        tensors = self._weights()
        for number, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": one for name, one in state.items()}
        return {name: one.cpu().numpy() for name, one in tensors.items()}

    def restore(self, arrays: Arrays) -> None:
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
        modules = {"module": self.family.module, "averaged": self.family.kept}
        return {f"{name}/{index}": one for name, module in modules.items() for index, one in enumerate(module.stored())}
