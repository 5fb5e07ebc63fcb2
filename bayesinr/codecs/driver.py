"""How the `photo` and `bayes` encoders work through their jobs, in three stages.

They *start* each picture with a quick analysis. They may then *improve* it by gradient descent.
Last they *finish* it, by writing its payload. A GPU improves a *batch* of pictures of one size at
once. The CPU takes each picture by itself.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from bayesinr.codecs.job import Job, Payload
from bayesinr.errors import TargetError, or_raise
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine, batch_bytes, need_torch
from bayesinr.runtime.threads import Threads
from bayesinr.runtime.workers import Work, run_in_order
from bayesinr.settings import Effort

DEVICE_BYTES = 7000  # The memory for each pixel, to take the gradient through a decoder in torch.
_MOST_PIXELS = 2**22  # The most in a batch. The host holds 400 bytes for each.
_GATHERED_PIXELS = 4 * _MOST_PIXELS  # So that a folder of several sizes still fills batches.
_IMPROVING_SHARE = 0.9  # Improving takes this share of the progress bar.


class PictureEncoder(Protocol):
    """The state of one picture between the stages."""

    def finish(self) -> Payload | TargetError:
        """Write the payload in the decoder's exact arithmetic, on the CPU, and measure it."""


E = TypeVar("E", bound=PictureEncoder)
Outcomes = dict[Job, Payload | TargetError]
# Improves some encoders of pictures of one size in place, side by side on the threads.
Improve = Callable[[Machine, list[E], Threads, Progress], None]


def device_pixels(machine: Machine, effort: Effort) -> int:
    """Return how many pixels' worth of jobs to gather for `encode_jobs`, or 0 with no GPU."""
    return _GATHERED_PIXELS if effort != Effort.FAST and machine.may_use_torch() else 0


def _pixels(jobs: list[Job]) -> int:
    """Return the number of pixels in all the jobs' pictures."""
    return sum(job.picture.area for job in jobs)


def _batches(jobs: list[Job], most_pixels: int) -> Iterator[list[Job]]:
    """Yield batches of like jobs, each with at most this many pixels unless it has one job."""
    by_kind = defaultdict[object, list[Job]](list)
    for job in jobs:
        by_kind[job.container.size, job.container.has_colour, job.target].append(job)
    for alike in by_kind.values():
        count = max(most_pixels // alike[0].picture.area, 1)
        for start in range(0, len(alike), count):
            yield alike[start : start + count]


def _device_batches(jobs: list[Job], machine: Machine, least_pixels: float) -> Iterator[list[Job]]:
    """Yield the batches that go to the device, cut to fit its memory."""
    for batch in _batches(jobs, _MOST_PIXELS):
        if machine.for_work(is_faster_on_gpu=_pixels(batch) >= least_pixels).uses_torch():
            with machine.turn():
                most_pixels = batch_bytes(machine.torch_device()) // DEVICE_BYTES
            yield from _batches(batch, most_pixels)


def encode_jobs(
    jobs: list[Job],
    start: Callable[[Job, Threads], E],
    improve: Improve[E] | None,
    machine: Machine,
    progress: Progress,
    *,
    least_gpu_pixels: float,
) -> list[Payload | TargetError]:
    """Return each job's payload, or the error of a target that is out of reach.

    `start` returns a job's encoder, and without `improve` that stage is left out. Under the device
    `auto`, a GPU takes only the batches that have at least `least_gpu_pixels`.
    """
    outcomes: Outcomes = {}

    def encode_batch(batch: list[Job], machine: Machine, progress: Progress) -> Outcomes:
        """Code a batch. A lone picture has all the threads, and each of several has one."""
        with Threads(machine.threads) as threads:
            encoders = threads.map(
                lambda job: start(job, threads if len(batch) == 1 else Threads()), batch
            )
            if improve:
                improve(machine, encoders, threads, within(progress, 0, _IMPROVING_SHARE))
            payloads = threads.map(lambda encoder: encoder.finish(), encoders)
        progress(1)
        return dict(zip(batch, payloads, strict=True))

    def next_share(count: int) -> Progress:
        """Return the part of the progress bar for the next `count` jobs."""
        return within(progress, len(outcomes) / len(jobs), (len(outcomes) + count) / len(jobs))

    def encode_on_cpu(job: Job, threads: int, progress: Progress) -> list:
        """Code one job on this many threads, and return a list of its one result."""
        return [encode_batch([job], replace(machine.on_cpu(), threads=threads), progress)]

    if improve:
        need_torch()
        from bayesinr.inr.probe import require_plain_source  # It imports torch.

        require_plain_source()
    if not (improve and machine.may_use_torch()):
        for job in jobs:
            outcomes |= encode_batch([job], machine.on_cpu(), next_share(1))
        return [outcomes[job] for job in jobs]

    for batch in _device_batches(jobs, machine, least_gpu_pixels):
        outcomes |= encode_batch(batch, machine, next_share(len(batch)))
    # The rest were gathered for a GPU in vain, so they now go side by side, as files do.
    rest = [
        Work(partial(encode_on_cpu, job), 1, job.picture.area)
        for job in jobs
        if job not in outcomes
    ]
    rest_progress = next_share(len(rest))
    for outcome in run_in_order(
        rest, machine.threads, lambda done: rest_progress(done / len(rest))
    ):
        outcomes |= or_raise(outcome)
    return [outcomes[job] for job in jobs]
