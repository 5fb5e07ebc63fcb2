"""What a call may use: threads for the kernels, and a device for what torch fits.

Torch is imported only when a device is asked for, and no process-wide setting is changed.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from bayesinr.errors import ConfigError, DeviceError, explaining_shortage
from bayesinr.runtime import memory
from bayesinr.runtime.threads import available_cores
from bayesinr.settings import AUTO, CPU, check_device

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
ENGINE = "BAYESINR_ENGINE"
_MEMORY_SHARE = 0.4  # Of what is free on a device. Two batches may be at work on it at once.


def need_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise DeviceError(
            "this needs torch, which is not installed; install it, or keep to decoding and to "
            "--effort fast with a photo prior"
        ) from error
    return torch


def _callers_gpu() -> int:
    """The current device belongs to a thread, so it is read before any worker starts."""
    if (rank := os.environ.get("LOCAL_RANK", "")).isdecimal():
        return int(rank)
    with suppress(RuntimeError, AssertionError):
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            return int(torch.cuda.current_device())
    return 0


def _forces_torch() -> bool:
    if (engine := os.environ.get(ENGINE, "")) not in ("", "torch"):
        raise ConfigError(f"{ENGINE} must be torch, or not set, and not {engine!r}")
    return bool(engine)


def _is_listed(kind: str) -> bool:
    return bool(getattr(need_torch(), kind).is_available())


def _fault_of(device: torch.device) -> str | None:
    """Torch also lists a GPU that its build has no code for, or that another process has filled."""
    try:
        need_torch().ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch cannot use {device} ({_first_line(error)})"
    return None


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), type(error).__name__)


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=2)


@dataclass(frozen=True)
class Machine:
    device: str = AUTO
    threads: int = field(default_factory=available_cores)
    note: Callable[[str], None] = _warn  # Is told when `auto` goes on on the CPU.
    gpu: int = field(default_factory=_callers_gpu)
    forces_torch: bool = field(default_factory=_forces_torch)  # The device's path, even on a CPU.
    spool_folder: Path | None = None  # For what is too large to hold. `None` is the system's.
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if check_device(self.device) not in (AUTO, CPU):
            self.torch_device()

    def _say(self, cause: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            self.note(f"{cause}, so the work goes on on the CPU")

    @cached_property
    def _device(self) -> torch.device:
        torch, (kind, _, index) = need_torch(), self.device.partition(":")
        if kind == AUTO:
            kind = next(filter(_is_listed, ("cuda", "mps")), CPU)
        if kind == CPU:
            return torch.device(CPU)
        if not _is_listed(kind):
            raise DeviceError(
                f"torch finds no {kind.upper()} GPU; use --device cpu, or install a build for it"
            )
        device = torch.device(kind, int(index or self.gpu) if kind == "cuda" else 0)
        if (fault := _fault_of(device)) and self.device != AUTO:
            raise DeviceError(f"{fault}; use --device cpu")
        if fault:
            self._say(fault)
        return torch.device(CPU) if fault else device

    def torch_device(self) -> torch.device:
        return self._device

    def uses_torch(self, *, looks: bool = True) -> bool:
        """Whether the model in torch takes the kernels' place.

        Unless it `looks`, `auto` takes no GPU: for quick work, importing torch would cost more.
        """
        is_found = looks and bool(find_spec("torch")) if self.device == AUTO else self.device != CPU
        return self.forces_torch or (is_found and self._device.type != CPU)

    def on_cpu(self) -> Machine:
        return replace(self, device=CPU, forces_torch=False)

    def or_on_cpu(self, work: Callable[[Machine], T]) -> T:
        """With `auto`, work that the device fails at is done again on the CPU."""
        try:
            with explaining_shortage():
                return work(self)
        except (RuntimeError, DeviceError) as error:
            if self.device != AUTO or "_device" not in vars(self) or not self.uses_torch():
                raise
            self._say(f"{self._device} failed ({_first_line(error).partition(';')[0]})")
        return work(self.on_cpu())

    @contextmanager
    def torch(self) -> Iterator[torch.device]:
        """Set aside, in this thread, a caller's autocast, gradient mode and default device."""
        torch, device = need_torch(), self._device
        with ExitStack() as stack:
            stack.enter_context(explaining_shortage())
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast(device.type, enabled=False))
            if device.type == "cuda":
                stack.enter_context(torch.cuda.device(device))
            if torch.get_default_device().type != CPU:
                stack.enter_context(torch.device(CPU))
            if self.threads < torch.get_num_threads():
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(self.threads, "openmp"))
            yield device


def batch_bytes(device: torch.device) -> int:
    """The memory that one batch may take."""
    torch = need_torch()
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    elif device.type == "mps":
        free = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    else:
        free = memory.available_bytes()
    return int(_MEMORY_SHARE * free)


def on_device(arrays: object, device: torch.device) -> torch.Tensor:
    """A copy in float32, which does not wait for a CUDA GPU's queue."""
    import numpy as np

    tensor: torch.Tensor = need_torch().from_numpy(np.array(arrays, np.float32))
    return tensor.to(device, non_blocking=device.type == "cuda")


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 where the hardware has it. It has float32's range, so no gradient needs scaling."""
    torch = need_torch()
    is_native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.autocast(device.type, torch.bfloat16) if is_native else nullcontext()


def seeded(device: torch.device, seed: int = 0) -> torch.Generator:
    """A stream of its own, so that a result depends on no other thread, and disturbs none."""
    generator: torch.Generator = need_torch().Generator(CPU if device.type == "meta" else device)
    return generator.manual_seed(seed)
