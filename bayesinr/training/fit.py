"""The steps of `fit-prior`: what to start from, the timed loop, checkpoints and the report."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayesinr.archive.scan import find_images
from bayesinr.codecs.loading import as_prior, is_usable, load_config
from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.codecs.registry.trainers import trainer_class
from bayesinr.curves import Point
from bayesinr.errors import BayesinrError, ConfigError, ImageError, PriorError
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.priors.config import Config
from bayesinr.priors.prior import History, Prior, prior_bytes
from bayesinr.priors.store import PriorFile, known_priors, write_prior
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.files import refuse_existing
from bayesinr.settings import CPU, DEFAULT_PRIOR, EXACT_PRIOR
from bayesinr.training import gain
from bayesinr.training.log import FitLog
from bayesinr.training.pool import ForgivingReader, Pool, Reader, Source, area_of, random_window
from bayesinr.training.ranks import Ranks, joined, world_size
from bayesinr.training.trainer import Setup, Trainer

TUNING_MINUTES = 10.0
_CHECKPOINTS = 8  # In a run, or more if it is long.
_LONGEST_WAIT_SECONDS = 300
_DIVERGED = 1.5  # Times the cost that a fit started from.
_HELD_SHARE = 0.15
_MOST_HELD = 32
_VOTERS = 7


@dataclass(frozen=True)
class Plan:
    config: Config
    start: Prior | None
    history: History
    seconds: float
    baseline: Prior | None  # What the result is compared with.


@dataclass(frozen=True)
class Fitted:
    prior: Prior
    size: int
    images: int
    measured: gain.Measured | None  # On parts of the images that were held aside.
    gain: gain.Gain | None
    log: list[Point]


def sources_in(given: Sequence[Source], note: Callable[[str], None]) -> list[Source]:
    """With each folder's images in its place."""
    found: list[Source] = [*find_images((x for x in given if isinstance(x, Path)), note)]
    if not (found := found + [x for x in given if isinstance(x, Picture)]):
        raise ImageError("there are no images to fit to")
    return found


def usual_start(sources: list[Source], max_pixels: int) -> str:
    """The prior that `compress` would use for most of a few of them."""
    votes = 0
    for source in sources[:: -(-len(sources) // _VOTERS)]:
        with suppress(BayesinrError):
            picture = source if isinstance(source, Picture) else read_picture(source, max_pixels)
            votes += 1 if picture.is_measurement else -1
    return EXACT_PRIOR if votes > 0 else DEFAULT_PRIOR


def plan_fit(
    output: Path,
    usual: Callable[[], str],
    *,
    config: str | Path | None,
    start: str | Path | Prior | None,
    minutes: float | None,
    resume: bool,
    force: bool,
) -> Plan:
    """`usual` names the prior to start from, if neither a config nor a start is given."""
    if config is not None and start is not None:
        raise ConfigError("give only one of config and from: a prior carries its own config")
    if minutes is not None and not 0 < minutes < 1e6:
        raise ConfigError(f"minutes must be above 0, not {minutes}")
    if resume:
        return _plan_resumed(output, None if config is None else load_config(config), minutes)
    refuse_existing(output, force)
    if config is not None:
        fresh = load_config(config)
        return Plan(fresh, None, History(), 60 * (minutes or fresh.fit.minutes), None)
    parent = as_prior(start or usual())
    history = History(parent=parent.hash.hex())
    return Plan(parent.config, parent, history, 60 * (minutes or TUNING_MINUTES), parent)


def _plan_resumed(output: Path, config: Config | None, minutes: float | None) -> Plan:
    if not os.path.isfile(output):
        raise PriorError(f"{output}: there is nothing to resume; leave out --resume to start")
    last = as_prior(output.absolute())
    config, history = config or last.config, last.history
    if config.lasting() != last.config.lasting():
        raise ConfigError(f"{output} has another network or other rates; resume without a config")
    parents = (x for x in known_priors(output.parent) if x.hash.hex() == history.parent)
    parent = next(map(as_prior, parents), last) if history.parent else None
    usual = 60 * (TUNING_MINUTES if parent else config.fit.minutes)
    return Plan(config, last, history, 60 * (minutes or 0) or history.seconds_left or usual, parent)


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
    """Under `torchrun`, the first rank alone writes."""
    began = time.monotonic()
    paths = [*sources]
    read = ForgivingReader(max_pixels, note, as_clips=plan.config.kind == EXACT_KIND)
    held, scale = _hold_aside(paths, plan, read)
    log = FitLog() if is_logged else None
    run: _Run | None = None
    before: np.ndarray | None = None

    def fit_on(machine: Machine) -> Fitted:
        """After a device has failed, it goes on from the last checkpoint."""
        nonlocal run, before
        with machine.torch() as device, joined(device) as ranks:
            if len(paths) < ranks.count:
                raise ImageError(f"there are too few images for {ranks.count} processes")
            own = run.rest_of_plan() if run else plan
            rng = np.random.default_rng([own.config.fit.seed, own.history.steps, ranks.rank])
            pool = Pool(paths[ranks.rank :: ranks.count], read, rng)
            trainer_type = trainer_class(plan.config.kind)
            watched = trainer_type.pictures_to_watch(held, pool)
            uses_torch, is_tuning = (
                machine.forces_torch or ranks.device.type != CPU,
                bool(plan.history.parent),
            )
            setup = Setup(
                own.config,
                own.start,
                is_tuning,
                pool,
                watched,
                ranks,
                machine.threads,
                uses_torch,
                log,
            )
            trainer, has_saved = trainer_type(setup), bool(run and run.has_saved)
            run = _Run(trainer, own, output, ranks, began, progress, note)
            run.has_saved = has_saved
            run.save()  # An output that cannot be written is found out now.
            measuring = time.monotonic()
            if held and plan.baseline and before is None:
                before = gain.curve(held, plan.baseline, machine)
            file = run.run(reserved_seconds=time.monotonic() - measuring)
        prior, measured, saving = as_prior(file), None, None
        if held:
            target = plan.config.usual_target(sum(x.area for x in held) // len(held))
            measured = gain.measured(held, prior, target, machine)
        if before is not None:
            saving = gain.gain(
                before, gain.curve(held, prior, machine), len(held), scale, len(file.data)
            )
        progress(1)
        points = log.points() if log else []
        if log and measured:
            points.append(
                Point(
                    "held aside", math.nan, 8 * measured.size / len(held), math.nan, measured.psnr
                )
            )
        images = len(sources) - len(read.skipped)
        return Fitted(prior, len(file.data), images, measured, saving, points)

    # One rank cannot leave for the CPU while the others wait for it on their GPUs.
    return fit_on(machine) if world_size() > 1 else machine.or_on_cpu(fit_on)


def _hold_aside(paths: list[Source], plan: Plan, read: Reader) -> tuple[list[Picture], float]:
    """Take some images out of `paths`: the same on every run. Also their area over their parts'."""
    trainer_type = trainer_class(plan.config.kind)
    is_exact = plan.config.kind == EXACT_KIND
    rng = np.random.default_rng(0)
    most = min(math.ceil(_HELD_SHARE * len(paths)), len(paths) - 1, _MOST_HELD)
    held: list[Picture] = []
    area = 0
    shuffled = [paths[number] for number in rng.permutation(len(paths))]
    # One that can be read must be left to fit to.
    spared = next((path for path in reversed(shuffled) if read(path)), None)
    for path in (x for x in shuffled[:most] if x is not spared):
        if sum(map(area_of, held)) < trainer_type.held_pixels and (parts := read(path)):
            picture = parts[len(parts) // 2]
            held.append(random_window(picture, trainer_type.held_side, trainer_type.held_side, rng))
            area += sum(map(area_of, parts)) if is_exact else picture.area
            paths.remove(path)
    return held, area / max(sum(map(area_of, held)), 1)


class _Run:
    """The output always holds the best prior so far, ready to use and to resume from."""

    def __init__(
        self,
        trainer: Trainer,
        plan: Plan,
        output: Path,
        ranks: Ranks,
        began: float,
        progress: Progress,
        note: Callable[[str], None],
    ) -> None:
        self.trainer, self.plan, self.output, self.ranks = trainer, plan, output, ranks
        self.began, self.progress, self.steps = began, progress, 0
        self.note, self.best, self.has_saved = note, trainer.tensors(), False
        self.first_cost, self.has_diverged, self.has_gained = trainer.held_cost(), False, False
        # A fresh start never counts as the best: it would hide a short run's work.
        self.best_cost = self.first_cost if plan.start else None

    def _elapsed(self) -> float:
        elapsed = self.ranks.agree(time.monotonic() - self.began)
        self.progress(min(elapsed / self.plan.seconds, 1))
        return elapsed

    def save(self, finished: bool = False) -> PriorFile:
        before, elapsed = self.plan.history, time.monotonic() - self.began
        history = History(
            steps=before.steps + self.steps,
            seconds=float(round(before.seconds + elapsed)),
            seconds_left=0.0 if finished else float(round(max(self.plan.seconds - elapsed, 1))),
            parent=before.parent,
        )
        data = prior_bytes(self.plan.config, history, self.best)
        if not self.ranks.rank:
            copy = write_prior(self.output, data, is_checkpoint=self.has_saved)
            if copy and not self.has_saved:
                self.note(f"{self.output}: kept as {copy}, for any files that were made with it")
        self.has_saved = True
        return PriorFile(str(self.output), data)

    def rest_of_plan(self) -> Plan:
        if not self.has_gained:
            return self.plan
        history = self.plan.history.model_copy(
            update={"steps": self.plan.history.steps + self.steps}
        )
        start = as_prior(
            PriorFile(str(self.output), prior_bytes(self.plan.config, history, self.best))
        )
        return replace(self.plan, start=start, history=history)

    def _checkpoint(self) -> None:
        cost, tensors = self.trainer.held_cost(), self.trainer.tensors()
        better = cost is None or self.best_cost is None or cost < self.best_cost
        is_sane = cost is None or self.first_cost is None or cost < _DIVERGED * self.first_cost
        self.has_diverged = not is_sane or not is_usable(self.plan.config, tensors)
        if better and not self.has_diverged:
            self.best, self.best_cost, self.has_gained = tensors, cost, True
            self.save()

    def run(self, reserved_seconds: float) -> PriorFile:
        """Ends by the clock, or after the config's steps. It takes at least one step."""
        end = self.plan.seconds - self.ranks.agree(reserved_seconds)
        first, most = self._elapsed(), self.plan.config.fit.steps or math.inf
        finishing = min(self.trainer.finishing_share * self.plan.seconds, _LONGEST_WAIT_SECONDS)
        span = max(end - finishing - first, 1e-9)
        wait = min(max(span / _CHECKPOINTS, 10), _LONGEST_WAIT_SECONDS)
        done, due = 0.0, first + wait
        try:
            while done < 1:
                self.trainer.step(done)
                self.steps, now = self.steps + 1, self._elapsed()
                by_clock = (now - first) / span
                done = self.steps / most if math.isfinite(most) and by_clock < 1 else by_clock
                if now > due or done >= 1:
                    self._checkpoint()
                    due = now + wait
        except KeyboardInterrupt:
            if self.ranks.count == 1:  # Otherwise the others may have gone.
                self._checkpoint()
                self.save()
            raise
        if self.has_diverged and not self.has_gained:
            raise ConfigError(
                f"the fit diverged, so {self.output} holds only its start; lower learning_rate"
            )
        if self.has_diverged:
            self.note(f"the fit diverged, so {self.output} is an earlier checkpoint")
        if shortfall := self.trainer.shortfall():
            self.note(f"{self.output}: {shortfall}; --resume goes on with the fit")
        end = min(end, now + finishing, now + self.trainer.finishing_share * 2 * (now - first))
        self.best = self.trainer.finish(self.best, lambda: self._elapsed() < end)
        return self.save(finished=True)
