"""The device, and the processes that `torchrun` starts, or just this one. Each takes its own batch."""

import atexit
import os
from importlib import import_module

import torch
from torch import distributed, nn

from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.parallel import cores


class World:
    def __init__(self, device: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.cores = max(1, cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        self.device = _working_device(device)
        if self.size > 1:
            # Imported later, it would keep the group's threads alive, and they can abort the process as it exits.
            import_module("torch.distributed.nn")
            distributed.init_process_group("nccl" if self.device == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    @property
    def has_bfloat16(self) -> bool:
        """Tell native support from emulation, which is slower than float32."""
        if self.device == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())

    def data_parallel(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        # Frozen layers and the mask branch sit some steps out.
        return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)

    def mean(self, value: float) -> float:
        if self.size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(total)
        return total.item() / self.size

    def barrier(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def broadcast(self, value: float) -> float:
        """Return the first process's value, so that all follow one clock."""
        return self.mean(0 if self.rank else value * self.size)


def _working_device(wanted: str) -> str:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return "cpu"
    reason = "torch finds no GPU. Install the NVIDIA driver"
    if torch.cuda.is_available():
        try:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            torch.ones(1, device="cuda").item()  # a card older than torch's kernels is listed, and fails here
        except RuntimeError:
            reason = "this torch cannot run on this GPU. Install a build for an older CUDA"
        else:
            return "cuda"
    if wanted != "auto":
        raise BindweedError(f"Device {wanted} does not work here: {reason}, or use --device cpu.")
    notes.warning(f"Training on the CPU, since {reason}.")
    return "cpu"
