"""The processes that `torchrun` starts, or just this one. Each takes its own batch, and they share the gradients."""

import atexit
import os

import torch
from torch import Tensor, distributed

from bindweed_cli.core.parallel import cores


class Team:
    def __init__(self, device: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.cores = max(1, cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        self._device = device
        if self.size > 1:
            if device == "cuda":
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            distributed.init_process_group("nccl" if device == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def average(self, gradients: list[Tensor], loss: float) -> float:
        """Replace each gradient with the team's mean, and return the mean loss."""
        if self.size == 1:
            return loss
        flat = torch.cat([*(one.flatten() for one in gradients), gradients[0].new_tensor([loss])]) / self.size
        distributed.all_reduce(flat)
        for gradient, mean in zip(gradients, flat[:-1].split([one.numel() for one in gradients]), strict=True):  # type: ignore[no-untyped-call]
            gradient.copy_(mean.view(gradient.shape))
        return flat[-1].item()

    def leaders(self, value: float) -> float:
        """Return the first process's value, so that all follow one clock."""
        if self.size == 1:
            return value
        distributed.broadcast(shared := torch.tensor(value, dtype=torch.float64, device=self._device), 0)
        return shared.item()
