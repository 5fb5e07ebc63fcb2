"""What `photo` and `bayes` both do with their jobs: start each, improve some together, finish."""

from collections import defaultdict
from collections.abc import Callable
from typing import Protocol, TypeVar

from bayesinr.codecs.job import Job, Payload
from bayesinr.errors import TargetError
from bayesinr.runtime.devices import Machine, batch_bytes, need_torch
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort, Progress, within

DEVICE_BYTES = 7000  # For each pixel, to take the gradient through a decoder in torch.
_MOST_PIXELS = 2**22  # In a batch. The host holds 400 bytes for each.
_IMPROVING_SHARE = 0.9


class PictureEncoder(Protocol):
    def finish(self) -> Payload | TargetError:
        """The exact pass, on the CPU. It alone writes a payload, and measures it."""


E = TypeVar("E", bound=PictureEncoder)
# Takes encoders of pictures of one size, and the threads to work on those side by side.
Improve = Callable[[list[E], Threads, Progress], None]


def device_pixels(machine: Machine, effort: Effort) -> int:
    """How many pixels are improved together. The kernels take one picture at a time."""
    if effort == Effort.FAST or not machine.uses_torch():
        return 0
    return min(batch_bytes(machine.torch_device()) // DEVICE_BYTES, _MOST_PIXELS)


def _batches(jobs: list[Job], most_pixels: int) -> list[list[Job]]:
    alike = defaultdict[object, list[Job]](list)
    for job in jobs:
        alike[job.container.size, job.container.has_colour, job.target].append(job)
    counts = ((own, max(most_pixels // own[0].picture.area, 1)) for own in alike.values())
    return [own[n : n + count] for own, count in counts for n in range(0, len(own), count)]


def encode_jobs(
    jobs: list[Job],
    start: Callable[[Job, Threads], E],
    improve: Improve[E] | None,
    most_pixels: int,
    machine: Machine,
    progress: Progress,
) -> list[Payload | TargetError]:
    if improve:
        need_torch()
    made: dict[Job, Payload | TargetError] = {}
    with Threads(machine.threads) as threads:
        for batch in _batches(jobs, most_pixels):
            part = within(progress, len(made) / len(jobs), (len(made) + len(batch)) / len(jobs))
            own = [threads if len(batch) == 1 else Threads() for _ in batch]
            encoders = threads.map(lambda given: start(*given), zip(batch, own, strict=True))
            if improve:
                improve(encoders, threads, within(part, 0, _IMPROVING_SHARE))
            made.update(zip(batch, threads.map(lambda x: x.finish(), encoders), strict=True))
            part(1)
    return [made[job] for job in jobs]
