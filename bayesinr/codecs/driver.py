"""How the `photo` and `bayes` encoders work through their jobs, in three stages.

They *start* each picture with a quick analysis. They may then *improve* it by gradient descent.
Last they *finish* it, by writing its payload. The CPU takes each picture by itself. A GPU improves
a *batch* of pictures of one size at once, which may be of both orientations. The calling thread
does all the GPU's work, while other threads start or finish another batch.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from bayesinr.codecs.job import Job, Payload
from bayesinr.errors import TargetError, or_raise
from bayesinr.progress import Progress, within
from bayesinr.runtime.device_owner import DeviceOwner
from bayesinr.runtime.devices import Machine, batch_bytes, need_torch
from bayesinr.runtime.memory import available_bytes
from bayesinr.runtime.threads import Threads
from bayesinr.runtime.workers import Work, run_in_order
from bayesinr.settings import Effort

DEVICE_BYTES = 7000  # The memory for each pixel, to take the gradient through a decoder in torch.
_HOST_BYTES = 400  # The memory that the host holds for each pixel of a batch.
_MOST_PIXELS = 2**22  # The most in a batch.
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
_EncodeBatch = Callable[[list[Job], Machine, Progress], Outcomes]


def device_pixels(machine: Machine, effort: Effort) -> int:
    """Return how many pixels' worth of jobs to gather for `encode_jobs`, or 0 with no GPU."""
    return _GATHERED_PIXELS if effort != Effort.FAST and machine.may_use_torch() else 0


def require_fitting() -> None:
    """Import torch, or raise an error if it is missing or the SIREN's source has been edited."""
    need_torch()
    from bayesinr.inr.probe import require_plain_source  # It imports torch.

    require_plain_source()


def _pixels(jobs: list[Job]) -> int:
    """Return the number of pixels in all the jobs' pictures."""
    return sum(job.picture.area for job in jobs)


def _kind_of(job: Job) -> Hashable:
    """Return what the jobs of one batch have in common."""
    return tuple(sorted(job.container.size)), job.container.has_colour, job.target


def _batches(jobs: list[Job], most_pixels: int) -> list[list[Job]]:
    """Return batches of like jobs, each with at most this many pixels unless it has one job.

    Refinement takes each orientation apart. So each is cut into batches by itself, and two of
    those are joined where they fit together.
    """
    by_shape = defaultdict[Hashable, list[Job]](list)
    for job in jobs:
        by_shape[_kind_of(job), job.container.size].append(job)
    batches = []
    last_batches: dict[Hashable, list[Job]] = {}  # By kind. Only a last batch can have room.
    for alike in by_shape.values():
        count = max(most_pixels // alike[0].picture.area, 1)
        *full_batches, last_batch = (alike[n : n + count] for n in range(0, len(alike), count))
        batches += full_batches
        turned_batch = last_batches.get(_kind_of(alike[0]))
        if turned_batch and len(turned_batch) + len(last_batch) <= count:
            turned_batch += last_batch
        else:
            batches.append(last_batch)
            last_batches[_kind_of(alike[0])] = last_batch
    return batches


def _device_batches(jobs: list[Job], machine: Machine, least_pixels: float) -> list[list[Job]]:
    """Return the batches that go to the device, cut to fit its memory."""
    batches = []
    for batch in _batches(jobs, _MOST_PIXELS):
        if machine.for_work(is_faster_on_gpu=_pixels(batch) >= least_pixels).uses_torch():
            batches += _batches(batch, machine.run_on_device(batch_bytes) // DEVICE_BYTES)
    return batches


def _encode_overlapped(
    batches: list[list[Job]], encode_batch: _EncodeBatch, machine: Machine, progress: Progress
) -> Outcomes:
    """Code the batches with this thread as the device's owner, two at a time if memory allows."""
    job_count = sum(map(len, batches))
    if job_count == 1:  # Nothing could overlap, and in this thread an interrupt ends it sooner.
        return encode_batch(batches[0], machine, progress)
    owner = DeviceOwner()
    owned_machine = replace(machine, owner=owner)
    jobs_done = [0.0] * len(batches)
    progress_lock = threading.Lock()

    def report(number: int, done: float) -> None:
        """Note the share of one batch that is done, and report the share of all."""
        with progress_lock:
            jobs_done[number] = done * len(batches[number])
            progress(sum(jobs_done) / job_count)

    tasks = [
        partial(encode_batch, batch, owned_machine, partial(report, number))
        for number, batch in enumerate(batches)
    ]
    has_room_for_two = 2 * _HOST_BYTES * max(map(_pixels, batches)) <= available_bytes()
    outcomes: Outcomes = {}
    for batch_outcomes in owner.serve(tasks, at_once=2 if has_room_for_two else 1):
        outcomes |= batch_outcomes
    return outcomes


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

    if not (improve and machine.may_use_torch()):
        for job in jobs:
            outcomes |= encode_batch([job], machine.on_cpu(), next_share(1))
        return [outcomes[job] for job in jobs]

    batches = _device_batches(jobs, machine, least_gpu_pixels)
    if batches:
        batches_progress = next_share(sum(map(len, batches)))
        outcomes |= _encode_overlapped(batches, encode_batch, machine, batches_progress)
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
