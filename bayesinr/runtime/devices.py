"""What a call may use: threads for the kernels, and a device for what torch fits.

Torch is imported only when a device is asked for, and CUDA is initialised only for work that goes
to a GPU, since a process that has done so cannot use it after a fork. No process-wide setting is
changed.
"""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from bayesinr.errors import ConfigError, DeviceError, explaining_shortage
from bayesinr.runtime import memory
from bayesinr.runtime.device_owner import DeviceOwner
from bayesinr.runtime.threads import available_cores
from bayesinr.settings import AUTO, CPU, check_device

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
ENGINE = "BAYESINR_ENGINE"
_MEMORY_SHARE = 0.4  # Of a device's free memory. A batch's needs are only estimated.
_OLDEST_TORCH_FOR_MPS = "2.10"  # Older ones lack operations on an Apple GPU, or pool wrongly.
# How the names in `/dev` start, for NVIDIA's cards, its Jetsons, AMD's ROCm, and a GPU under WSL.
_GPU_DEVICE_FILES = ("nvidia", "nvhost", "nvgpu", "nvmap", "kfd", "dxg")
_turns: defaultdict[torch.device, threading.RLock] = defaultdict(threading.RLock)  # One a GPU.


def need_torch() -> ModuleType:
    """Return the torch module, or raise a `DeviceError` that says what works without it."""
    try:
        import torch
    except ImportError as error:
        raise DeviceError(
            "this needs torch, which is not installed; install it, or keep to decoding and to "
            "--effort fast with a photo prior"
        ) from error
    return torch


def require_torch_installed() -> None:
    """Raise the error of `need_torch` if torch is missing, but do not import it if it is there."""
    if not find_spec("torch"):
        need_torch()


def _lacks_gpu_driver() -> bool:
    """Return whether the system shows that CUDA has no GPU, which saves importing torch to ask."""
    if sys.platform != "linux":
        return sys.platform == "darwin"
    return not any(name.startswith(_GPU_DEVICE_FILES) for name in _device_files())


def _device_files() -> list[str]:
    """Return the names in `/dev`, or those of every GPU if it cannot be listed."""
    try:
        return os.listdir("/dev")
    except OSError:
        return list(_GPU_DEVICE_FILES)


def _callers_gpu() -> int:
    """Return the number of the calling thread's CUDA GPU, without initialising CUDA.

    The current device belongs to a thread, so it is read before any worker starts.
    """
    rank = os.environ.get("LOCAL_RANK", "")
    if rank.isdecimal():
        return int(rank)
    if sys.modules.get("torch") and need_torch().cuda.is_initialized():
        return int(need_torch().cuda.current_device())
    return 0


def is_torch_forced() -> bool:
    """Return whether the environment asks for a GPU's code to run on the CPU too."""
    engine = os.environ.get(ENGINE, "")
    if engine not in ("", "torch"):
        raise ConfigError(f"{ENGINE} must be torch, or not set, and not {engine!r}")
    return bool(engine)


def _is_listed(kind: str) -> bool:
    """Return whether torch finds a device of this kind, "cuda" or "mps"."""
    return bool(getattr(need_torch(), kind).is_available())


def _fault_of(device: torch.device) -> str | None:
    """Return why torch cannot compute on a device that it lists, or `None` if it can.

    Torch also lists a GPU that its build has no code for, or that another process has filled.
    """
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
    """The device and the threads that one call may use. A named GPU is checked at once."""

    device: str = AUTO
    threads: int = field(default_factory=available_cores)
    note: Callable[[str], None] = _warn  # It is told when `auto` gives up a GPU for the CPU.
    gpu: int = field(default_factory=_callers_gpu)  # The one that "cuda" and `auto` mean.
    forces_torch: bool = field(default_factory=is_torch_forced)  # A GPU's code, even on a CPU.
    spool_folder: Path | None = None  # For what is too large to hold. `None` is the system's.
    owner: DeviceOwner | None = None  # If there is one, `run_on_device` uses only its thread.
    _noted_causes: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if check_device(self.device) not in (AUTO, CPU):
            self.torch_device()

    def _note_once(self, cause: str) -> None:
        if cause not in self._noted_causes:
            self._noted_causes.add(cause)
            self.note(f"{cause}, so the work goes on on the CPU")

    @cached_property
    def _device(self) -> torch.device:
        torch = need_torch()
        kind, _, index = self.device.partition(":")
        if kind == AUTO:  # It takes no Apple GPU, since nothing has been measured on one.
            kind = "cuda" if _is_listed("cuda") else CPU
        if kind == CPU:
            return torch.device(CPU)
        if not _is_listed(kind):
            raise DeviceError(
                f"torch finds no {kind.upper()} GPU; use --device cpu, or install a build for it"
            )
        if kind == "mps" and torch.__version__ < _OLDEST_TORCH_FOR_MPS:
            raise DeviceError(
                f"an Apple GPU needs torch {_OLDEST_TORCH_FOR_MPS} or later, and this is "
                f"{torch.__version__}; upgrade it, or use --device cpu"
            )
        device = torch.device(kind, int(index or self.gpu) if kind == "cuda" else 0)
        fault = _fault_of(device)
        if not fault:
            return device
        if self.device != AUTO:
            raise DeviceError(f"{fault}; use --device cpu")
        self._note_once(fault)
        return torch.device(CPU)

    def torch_device(self) -> torch.device:
        """Return the device for torch's work. Finding a CUDA GPU initialises CUDA."""
        return self._device

    def may_use_torch(self) -> bool:
        """Return whether `uses_torch` might be true, without initialising CUDA."""
        if self.forces_torch or self.device not in (AUTO, CPU):
            return True
        if self.device == CPU or not find_spec("torch"):
            return False
        if "torch" not in sys.modules and _lacks_gpu_driver():
            return False
        return bool(need_torch().cuda.device_count())

    def uses_torch(self) -> bool:
        """Return whether the model in torch takes the kernels' place."""
        return self.forces_torch or (self.may_use_torch() and self._device.type != CPU)

    def for_work(self, *, is_faster_on_gpu: bool) -> Machine:
        """Return the machine for a piece of work: `auto` takes a GPU only where that is faster."""
        if self.device != AUTO or self.forces_torch or is_faster_on_gpu:
            return self
        return self.on_cpu()

    def on_cpu(self) -> Machine:
        """Return this machine with the CPU and its kernels in place of any device."""
        return replace(self, device=CPU, forces_torch=False, owner=None)

    def or_on_cpu(self, work: Callable[[Machine], T]) -> T:
        """Return the result of `work`. If the GPU that `auto` took fails, the CPU starts again."""
        try:
            with explaining_shortage():
                return work(self)
        except (RuntimeError, DeviceError) as error:
            has_taken_device = "_device" in vars(self) and self.uses_torch()
            if self.device != AUTO or not has_taken_device:
                raise
            self._note_once(f"{self._device} failed ({_first_line(error).partition(';')[0]})")
        return work(self.on_cpu())

    def turn(self) -> AbstractContextManager:
        """Return a lock that keeps the GPU for this thread, which may then plan for its memory."""
        return nullcontext() if self._device.type == CPU else _turns[self._device]

    def run_on_device(self, work: Callable[[torch.device], T]) -> T:
        """Return the result of `work`, which has the device and its free memory to itself."""

        def in_turn() -> T:
            """Run the work in the calling thread."""
            with self.turn(), self.torch() as device:
                return work(device)

        return self.owner.run(in_turn) if self.owner else in_turn()

    @contextmanager
    def torch(self) -> Iterator[torch.device]:
        """Yield the device, with a caller's autocast, gradient mode and default device set aside.

        Those settings are changed for this thread only.
        """
        torch = need_torch()
        device = self._device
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
    """Return the memory that one batch may take on a device, in bytes."""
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
    """Return a float32 copy of an array, or of a list of like arrays, on a device.

    The copy does not wait for the work that a CUDA GPU has queued.
    """
    import numpy as np

    tensor: torch.Tensor = need_torch().from_numpy(np.array(arrays, np.float32))
    return tensor.to(device, non_blocking=device.type == "cuda")


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """Return a context that computes in bfloat16, on a GPU whose hardware has that type.

    It has float32's range, so no gradient needs scaling.
    """
    torch = need_torch()
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return nullcontext()
    # A CUDA graph must record each cast, so none may come from autocast's cache.
    autocast: AbstractContextManager = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    return autocast


def seeded(device: torch.device, seed: int = 0) -> torch.Generator:
    """Return a generator of its own for a fit, which depends on no thread and disturbs none."""
    generator: torch.Generator = need_torch().Generator(CPU if device.type == "meta" else device)
    return generator.manual_seed(seed)
