"""The processes that `torchrun` starts. Alone, a process is the only rank and nothing is sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    group: Any = None

    def mean(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            tensor = tensor / self.count
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def agree(self, number: float) -> float:
        """One value for all, so that all take the same branch."""
        if self.count == 1:
            return number
        return float(self.mean(torch.tensor(number, dtype=torch.float64, device=self.device)))

    def average_gradients(self, parameters: list[Tensor]) -> None:
        if self.count > 1:
            flat = self.mean(torch.cat([cast(Tensor, p.grad).flatten() for p in parameters]))
            parts = flat.split([p.numel() for p in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.grad = part.view(parameter.shape)

    def align(self, parameters: list[Tensor]) -> None:
        """Take the first rank's values. Unlike machines round differently, and would drift."""
        if self.count > 1:
            for parameter in parameters:
                dist.broadcast(parameter.detach(), 0, self.group)


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """A caller's process group is left as it was, and carries none of our messages."""
    is_callers = dist.is_available() and dist.is_initialized()
    if (dist.get_world_size() if is_callers else int(os.environ.get("WORLD_SIZE", "1"))) == 1:
        yield Ranks(device)
        return
    backend = "nccl" if device.type == "cuda" else "gloo"
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        if not is_callers:
            dist.init_process_group(backend)
        group = dist.new_group(backend=backend) if is_callers else None
        try:
            yield Ranks(device, dist.get_rank(), dist.get_world_size(), group)
        finally:
            dist.destroy_process_group(group)
