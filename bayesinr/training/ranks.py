"""The processes that `torchrun` starts. Alone, a process is the only rank and nothing is sent."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that fit one prior, and what they do together."""

    device: torch.device
    rank: int = 0
    count: int = 1
    group: Any = None

    def mean(self, tensor: Tensor) -> Tensor:
        """Return the mean of every rank's tensor."""
        if self.count > 1:
            tensor = tensor / self.count
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def agree(self, number: float) -> float:
        """Return the mean of every rank's number, so that all take the same branch."""
        if self.count == 1:
            return number
        return float(self.mean(torch.tensor(number, dtype=torch.float64, device=self.device)))

    def average_gradients(self, parameters: list[Tensor]) -> None:
        """Replace each parameter's `grad` with its mean over the ranks."""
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


def _has_callers_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    """Return the number of ranks, before they have been joined."""
    return dist.get_world_size() if _has_callers_group() else int(os.environ.get("WORLD_SIZE", "1"))


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Yield the ranks. Each takes its `device` if all have a CUDA GPU, and otherwise the CPU.

    A caller's process group is left as it was, and carries none of our messages.
    """
    if world_size() == 1:
        yield Ranks(device)
        return
    with ExitStack() as stack:
        if not _has_callers_group():
            dist.init_process_group("gloo")
            stack.callback(dist.destroy_process_group)

        def group_on(backend: str) -> Any:
            group = dist.new_group(backend=backend)
            stack.callback(dist.destroy_process_group, group)
            return group

        ranks = Ranks(torch.device("cpu"), dist.get_rank(), dist.get_world_size(), group_on("gloo"))
        if not ranks.agree(device.type != "cuda"):
            ranks = replace(ranks, device=device, group=group_on("nccl"))
        yield ranks
