"""Where the tensors live."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bayesinr.errors import ConfigError, DeviceError
from bayesinr.settings import Device


def choose_device(name: str) -> torch.device:
    if name not in list(Device):
        raise ConfigError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == Device.CPU or (name == Device.AUTO and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise DeviceError("torch finds no CUDA GPU; use --device cpu, or install a CUDA build")
    return torch.device("cuda", torch.cuda.current_device())


def seeded(device: torch.device, seed: int = 0) -> torch.Generator:
    """A stream of its own, so that a result depends on no other thread, and disturbs none."""
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Keep a caller's autocast and cuDNN's TF32 out of the sums, and explain a lack of memory."""
    try:
        with (
            torch.autocast(device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceError("the GPU ran out of memory; free some, or use --device cpu") from error
    except MemoryError as error:
        raise DeviceError("out of memory; try a smaller image or a larger machine") from error
    except RuntimeError as error:
        if "can't allocate memory" not in str(error):  # torch has no type for this on a CPU.
            raise
        raise DeviceError("out of memory; try a smaller image or a larger machine") from error
