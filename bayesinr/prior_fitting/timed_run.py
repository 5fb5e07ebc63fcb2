"""Taking a trainer's steps against the clock, and saving checkpoints.

A *checkpoint* is the trainer's tensors at one moment. Its *cost* is what the trainer measures on
pictures that it watches, and lower is better. The output always holds the best checkpoint so far,
as a prior that is ready to use and to resume from. A *rank* is one of `torchrun`'s processes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bayesinr.codecs.loading import as_prior, is_usable
from bayesinr.errors import ConfigError
from bayesinr.prior_fitting.plan import Plan
from bayesinr.priors.prior import History, prior_bytes
from bayesinr.priors.store import PriorFile, write_prior
from bayesinr.progress import Progress
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Trainer

_CHECKPOINTS = 8  # A run has this many, unless the time between them would be out of range.
_SHORTEST_WAIT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 300
_DIVERGED = 1.5  # A fit has diverged once its cost is this many times the first one.


@dataclass
class Output:
    """The prior's file and the caller's callbacks. They outlast a run whose device fails."""

    path: Path
    began: float  # The time by `time.monotonic` from which the time limit counts.
    progress: Progress
    note: Callable[[str], None]
    has_been_saved: bool = False


class TimedRun:
    """One trainer's work, from its first step to the finished prior."""

    def __init__(self, trainer: Trainer, plan: Plan, ranks: Ranks, output: Output) -> None:
        """Take the trainer's first tensors as the best so far, and measure their cost."""
        self._trainer = trainer
        self._plan = plan
        self._ranks = ranks
        self._output = output
        self._steps = 0
        self._best_tensors = trainer.tensors()
        self._first_cost = trainer.held_cost()
        # Any checkpoint beats a fresh start, which would otherwise hide a short run's work.
        self._best_cost = self._first_cost if plan.start else None
        self._has_gained = False  # Whether some checkpoint has become the best.
        self._has_diverged = False  # Whether the last checkpoint has.

    def run(self, reserved_seconds: float) -> PriorFile:
        """Train, give the best checkpoint the trainer's last stage, and save and return the prior.

        The run ends `reserved_seconds` before the time limit, which leaves time to measure it.
        """
        finishing_share = self._trainer.finishing_share
        deadline = self._plan.seconds - self._ranks.agree(reserved_seconds)
        started = self._elapsed()
        finishing_seconds = min(finishing_share * self._plan.seconds, _LONGEST_WAIT_SECONDS)
        try:
            stopped = self._take_steps(started, max(deadline - finishing_seconds - started, 1e-9))
        except KeyboardInterrupt:
            if self._ranks.count == 1:  # Otherwise the other ranks may have gone.
                self._checkpoint()
                self.save()
            raise
        self._report_faults()

        # A run that ended early, by its count of steps, gets a last stage that is as much shorter.
        finishing_seconds = min(finishing_seconds, finishing_share * 2 * (stopped - started))
        deadline = min(deadline, stopped + finishing_seconds)
        self._best_tensors = self._trainer.finish(
            self._best_tensors, lambda: self._elapsed() < deadline
        )
        return self.save(is_finished=True)

    def save(self, is_finished: bool = False) -> PriorFile:
        """Return the best checkpoint as a prior's file, which the first rank also writes."""
        output = self._output
        earlier = self._plan.history
        elapsed = time.monotonic() - output.began
        seconds_left = 0 if is_finished else round(max(self._plan.seconds - elapsed, 1))
        history = History(
            steps=earlier.steps + self._steps,
            seconds=float(round(earlier.seconds + elapsed)),
            seconds_left=float(seconds_left),
            parent=earlier.parent,
        )
        file = self._best_file(history)
        if self._ranks.rank == 0:
            copy = write_prior(output.path, file.data, is_checkpoint=output.has_been_saved)
            if copy and not output.has_been_saved:
                output.note(f"{output.path}: kept as {copy}, for any files that were made with it")
        output.has_been_saved = True
        return file

    def rest_of_plan(self) -> Plan:
        """Return the plan by which another device goes on from the best checkpoint."""
        if not self._has_gained:
            return self._plan
        earlier = self._plan.history
        history = earlier.model_copy(update={"steps": earlier.steps + self._steps})
        return replace(self._plan, start=as_prior(self._best_file(history)), history=history)

    def _best_file(self, history: History) -> PriorFile:
        """Return the best checkpoint as the file of a prior that has this history."""
        data = prior_bytes(self._plan.config, history, self._best_tensors)
        return PriorFile(str(self._output.path), data)

    def _elapsed(self) -> float:
        """Return the seconds since the fit began, alike on all ranks, and report the progress."""
        elapsed = self._ranks.agree(time.monotonic() - self._output.began)
        self._output.progress(min(elapsed / self._plan.seconds, 1))
        return elapsed

    def _take_steps(self, started: float, seconds: float) -> float:
        """Take steps for this many seconds, or until the config's count, and at least one.

        `started` is the elapsed time at the start, and the result is the elapsed time at the end.
        """
        most_steps = self._plan.config.fit.steps
        wait = min(max(seconds / _CHECKPOINTS, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
        next_checkpoint = started + wait
        done = 0.0
        while done < 1:
            self._trainer.step(done)
            now = self._elapsed()
            self._steps += 1
            done = (now - started) / seconds
            if most_steps and done < 1:  # The schedule follows the count while there is time.
                done = self._steps / most_steps
            if now > next_checkpoint or done >= 1:
                self._checkpoint()
                next_checkpoint = now + wait
        return now

    def _checkpoint(self) -> None:
        """Measure the trainer's tensors, and save them if they are sound and the best so far."""
        cost = self._trainer.held_cost()
        tensors = self._trainer.tensors()
        is_best = cost is None or self._best_cost is None or cost < self._best_cost
        is_sane = cost is None or self._first_cost is None or cost < _DIVERGED * self._first_cost
        self._has_diverged = not is_sane or not is_usable(self._plan.config, tensors)
        if is_best and not self._has_diverged:
            self._best_tensors = tensors
            self._best_cost = cost
            self._has_gained = True
            self.save()

    def _report_faults(self) -> None:
        """Note a fit that diverged, gained nothing or fell short. Raise if it did the first two."""
        path = self._output.path
        if self._has_diverged and not self._has_gained:
            raise ConfigError(
                f"the fit diverged, so {path} holds only its start; lower learning_rate"
            )
        if self._has_diverged:
            self._output.note(f"the fit diverged, so {path} is an earlier checkpoint")
        elif not self._has_gained:
            self._output.note(
                f"{path} keeps the weights that the fit started from, since no checkpoint did "
                "better on the images held aside; more images or more minutes may help"
            )
        shortfall = self._trainer.shortfall()
        if shortfall:
            self._output.note(f"{path}: {shortfall}; --resume goes on with the fit")
