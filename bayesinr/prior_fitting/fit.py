"""Fitting a prior by a plan: hold some images aside, train on the rest, and measure the result.

A *source* is an image's file or a picture in memory. Under `torchrun` several processes, the
*ranks*, each train on a share of the sources, and the first rank alone writes the prior.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.kinds import EXACT_KIND, JPEG_KIND
from bayesinr.codecs.registry.trainers import trainer_class
from bayesinr.curves import Point
from bayesinr.errors import ImageError
from bayesinr.prior_fitting.duplicates import without_duplicates
from bayesinr.prior_fitting.gain import (
    Gain,
    Measurement,
    frame_rate_curves,
    gain_between,
    measure,
    measure_frames,
    rate_curves,
)
from bayesinr.prior_fitting.held_aside import Split, hold_aside
from bayesinr.prior_fitting.plan import Plan
from bayesinr.prior_fitting.timed_run import Output, TimedRun
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import CPU
from bayesinr.training.frames import Frame, frame_area, held_frames
from bayesinr.training.log import FitLog
from bayesinr.training.pool import ForgivingReader, Pool, Source, area_of
from bayesinr.training.ranks import Ranks, joined, world_size
from bayesinr.training.trainer import Setup, Trainer


@dataclass(frozen=True)
class Fitted:
    """A finished prior, and what there is to report of it."""

    prior: Prior
    size: int  # The bytes of its file.
    images: int  # How many of the sources were neither duplicates nor skipped as unreadable.
    measured: Measurement | None  # On windows of the images that were held aside, if any were.
    gain: Gain | None  # Over the plan's baseline, if it has one and images were held aside.
    # If the run was too short to measure the prior, the time limit that would be long enough.
    seconds_to_measure: float | None
    log: list[Point]  # The rows for `--log`.


def fit(
    sources: Sequence[Source],
    output: Path,
    plan: Plan,
    machine: Machine,
    *,
    max_pixels: int,
    progress: Progress,
    note: Callable[[str], None],
    is_logged: bool = False,
) -> Fitted:
    """Fit a prior to the sources, write it to `output`, and return it with its measurements.

    `note` is told of each image that is skipped, and of a fit that went wrong. If the GPU fails,
    the fit goes on from its best checkpoint on the CPU.
    """
    destination = Output(output, time.monotonic(), progress, note)
    reader = ForgivingReader(max_pixels, note, as_clips=plan.config.kind == EXACT_KIND)
    fitting = _Fitting(sources, reader, plan, destination, FitLog() if is_logged else None)
    if world_size() > 1:  # One rank cannot leave for the CPU while the others wait on their GPUs.
        return fitting.run_on(machine)
    return machine.or_on_cpu(fitting.run_on)


class _Fitting:
    """The state of one fit, which is kept from one device to the next if the first fails."""

    def __init__(
        self,
        sources: Sequence[Source],
        reader: ForgivingReader,
        plan: Plan,
        output: Output,
        log: FitLog | None,
    ) -> None:
        """Hold some of the sources aside, unless to measure on them would outlast the fit."""
        sources = without_duplicates(sources, reader)
        self._source_count = len(sources)
        self._reader = reader
        self._plan = plan
        self._output = output
        self._log = log
        least_seconds = trainer_class(plan.config.kind).least_seconds_to_measure(plan.config)
        self._seconds_to_measure = least_seconds if plan.seconds < least_seconds else None
        if self._seconds_to_measure:
            self._split = Split(sources, held=[], held_sources=[], area_scale=1)
        else:
            self._split = hold_aside(sources, plan.config.kind, reader)
        self._area_scale = self._split.area_scale
        self._held_frames: list[Frame] = []  # A `jpeg` prior is measured on these instead.
        if plan.config.kind == JPEG_KIND and self._split.held:
            self._held_frames = held_frames(self._split.held_sources, reader)
            whole_area = self._split.area_scale * sum(map(area_of, self._split.held))
            self._area_scale = whole_area / sum(map(frame_area, self._held_frames))
        self._run: TimedRun | None = None
        self._baseline_curves: np.ndarray | None = None

    def run_on(self, machine: Machine) -> Fitted:
        """Train and measure on this machine. A second call goes on from the best checkpoint."""
        with machine.torch() as device, joined(device) as ranks:
            if len(self._split.training) < ranks.count:
                raise ImageError(f"there are too few images for {ranks.count} processes")
            plan = self._run.rest_of_plan() if self._run else self._plan
            self._run = TimedRun(self._trainer(plan, ranks, machine), plan, ranks, self._output)
            self._run.save()  # An output that cannot be written is found out now.
            # To measure the result will take about as long as to measure the baseline.
            measuring_seconds = self._measure_baseline(machine)
            file = self._run.run(reserved_seconds=measuring_seconds)
        return self._measure_result(file, machine)

    def _trainer(self, plan: Plan, ranks: Ranks, machine: Machine) -> Trainer:
        """Return the codec's trainer, with a pool of this rank's share of the images."""
        rng = np.random.default_rng([plan.config.fit.seed, plan.history.steps, ranks.rank])
        pool = Pool(self._split.training[ranks.rank :: ranks.count], self._reader, rng)
        trainer_type = trainer_class(plan.config.kind)
        setup = Setup(
            config=plan.config,
            start=plan.start,
            tuning=bool(plan.history.parent),
            pool=pool,
            held=trainer_type.pictures_to_watch(self._split.held, pool),
            ranks=ranks,
            threads=machine.threads,
            uses_torch=machine.forces_torch or ranks.device.type != CPU,
            log=self._log,
            held_sources=self._split.held_sources,
        )
        return trainer_type(setup)

    def _rate_curves(self, prior: Prior, machine: Machine) -> np.ndarray:
        """Return the rate curve of each image that is held aside, under a prior."""
        if self._held_frames:
            return frame_rate_curves(self._held_frames, prior)
        return rate_curves(self._split.held, prior, machine)

    def _measure_baseline(self, machine: Machine) -> float:
        """Measure the plan's baseline if that is yet to be done, and return the seconds it took."""
        began = time.monotonic()
        if self._split.held and self._plan.baseline and self._baseline_curves is None:
            self._baseline_curves = self._rate_curves(self._plan.baseline, machine)
        return time.monotonic() - began

    def _measure_result(self, file: PriorFile, machine: Machine) -> Fitted:
        """Return the finished prior, with its figures on the pictures that were held aside."""
        prior = as_prior(file)
        held = self._split.held
        measured = None
        if self._held_frames:
            measured = measure_frames(self._held_frames, prior)
        elif held:
            mean_area = sum(picture.area for picture in held) // len(held)
            measured = measure(held, prior, self._plan.config.usual_target(mean_area), machine)
        gain = None
        if self._baseline_curves is not None:
            gain = gain_between(
                self._baseline_curves,
                self._rate_curves(prior, machine),
                area_scale=self._area_scale,
                prior_size=len(file.data),
            )
        self._output.progress(1)
        images = self._source_count - len(self._reader.skipped)
        rows = self._log_rows(measured)
        return Fitted(prior, len(file.data), images, measured, gain, self._seconds_to_measure, rows)

    def _log_rows(self, measured: Measurement | None) -> list[Point]:
        """Return the log's row for each step, and a last one for the pictures held aside."""
        if self._log is None:
            return []
        rows = self._log.points()
        if measured:
            mean_bits = 8 * measured.size / measured.images
            rows.append(
                Point(
                    "held aside",
                    loss=math.nan,
                    kl_bits=mean_bits,
                    beta=math.nan,
                    psnr=measured.psnr,
                )
            )
        return rows
