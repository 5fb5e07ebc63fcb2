"""The processes that `torchrun` starts. Alone, a process is the only rank and nothing is sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    def mean(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            tensor = tensor / self.count
            dist.all_reduce(tensor)
        return tensor

    def agree(self, number: float) -> float:
        """One value for all, so that all take the same branch."""
        if self.count == 1:
            return number
        return float(self.mean(torch.tensor(number, dtype=torch.float64, device=self.device)))

    def average_gradients(self, parameters: list[Tensor]) -> None:
        if self.count > 1:
            # A grey batch leaves some weights without a gradient, on some ranks only.
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            flat = self.mean(torch.cat([grad.flatten() for grad in grads]))
            parts = flat.split([p.numel() for p in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.grad = part.view(parameter.shape)

    def align(self, parameters: list[Tensor]) -> None:
        """Take the first rank's values. Unlike machines round differently, and would drift."""
        if self.count > 1:
            for parameter in parameters:
                dist.broadcast(parameter.detach(), 0)


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
