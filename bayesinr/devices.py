"""What a call may use: threads for the kernels, and a device for what torch fits.

Torch is imported only on entering `Machine.torch`, and no process-wide setting is changed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING

from bayesinr.errors import ConfigError, DeviceError, explaining_memory
from bayesinr.kernels.threads import available_cores
from bayesinr.settings import Device

if TYPE_CHECKING:
    import torch


def need_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise DeviceError(
            "this needs torch, which is not installed; install it, or keep to decoding and to "
            "--effort fast with a photo prior"
        ) from error
    return torch


def _gpu_fault() -> str | None:
    """Torch also lists a GPU that its build has no code for, or that another process has filled."""
    torch = need_torch()
    if not torch.cuda.is_available():
        return "torch finds no CUDA GPU; use --device cpu, or install a CUDA build"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch cannot use the GPU ({str(error).splitlines()[0]}); use --device cpu"
    return None


@dataclass(frozen=True)
class Machine:
    device: str = Device.AUTO
    threads: int = field(default_factory=available_cores)

    def __post_init__(self) -> None:
        if self.device not in list(Device):
            raise ConfigError(f"device must be auto, cpu or cuda, not {self.device!r}")
        if self.device == Device.CUDA and (fault := _gpu_fault()):
            raise DeviceError(fault)

    def torch_device(self) -> torch.device:
        torch = need_torch()
        if self.device == Device.CPU or (self.device == Device.AUTO and _gpu_fault()):
            return torch.device("cpu")
        return torch.device("cuda", torch.cuda.current_device())

    @contextmanager
    def torch(self) -> Iterator[torch.device]:
        """Set aside, in this thread, a caller's autocast, gradient mode and default device."""
        torch, device = need_torch(), self.torch_device()
        with ExitStack() as stack:
            stack.enter_context(explaining_memory())
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast(device.type, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            if self.threads < torch.get_num_threads():
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(self.threads, "openmp"))
            yield device


def seeded(device: torch.device, seed: int = 0) -> torch.Generator:
    """A stream of its own, so that a result depends on no other thread, and disturbs none."""
    generator: torch.Generator = need_torch().Generator(device if device.type == "cuda" else "cpu")
    return generator.manual_seed(seed)
