"""What `fit-prior` gives a codec's trainer, and what it asks of it.

`fit-prior` calls `step` until its time is nearly up. Now and then it takes a *checkpoint*, which is
the trainer's `tensors` with their `held_cost`. At the end it gives the best checkpoint to `finish`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior, Tensors
from bayesinr.training.log import FitLog
from bayesinr.training.pool import Pool, Source
from bayesinr.training.ranks import Ranks


class Setup(NamedTuple):
    """All that a trainer is given."""

    config: Any  # An instance of the codec's own config class.
    start: Prior | None  # The first tensors. Without it, the config says how to begin.
    tuning: bool  # Whether it adapts a finished prior to a collection.
    pool: Pool  # The images to fit to.
    held: list[Picture]  # The pictures to judge checkpoints by.
    ranks: Ranks  # The device, and the other processes under `torchrun`.
    threads: int = 1
    uses_torch: bool = False  # Whether the model in torch takes the kernels' place.
    log: FitLog | None = None
    held_sources: Sequence[Source] = ()  # The images that `held` are windows of.


class Trainer(ABC):
    """The fitting of one kind of prior, a step at a time."""

    finishing_share = 0.0  # The share of the run's time that is kept for `finish`.
    held_side = 384  # `fit-prior` measures the prior on held-aside windows of this side,
    held_pixels = 3 * 512**2  # which have about this many pixels in all.

    @abstractmethod
    def __init__(self, setup: Setup) -> None:
        """Start a fit from the setup's prior, or else from nothing."""

    @classmethod
    def least_seconds_to_measure(cls, config: Any) -> float:
        """Return the shortest time limit under which a prior of this config is also measured."""
        return 0

    @classmethod
    def pictures_to_watch(cls, held: list[Picture], pool: Pool) -> list[Picture]:
        """Return the pictures to judge checkpoints by.

        With none held aside, a crop that is fitted to still shows whether the fit diverges.
        """
        return held or pool.crops(cls.held_side, 1, 1)

    @abstractmethod
    def step(self, done: float) -> None:
        """Take one step. `done` is the share of the run that has gone, from 0 to 1."""

    @abstractmethod
    def tensors(self) -> Tensors:
        """Return a copy of the prior's tensors as they stand."""

    def held_cost(self) -> float | None:
        """Return the cost of coding the setup's held pictures now. Lower is better.

        With `None`, the last checkpoint counts as the best.
        """
        return None

    def shortfall(self) -> str | None:
        """Return words for what the fit failed to reach by its last step, if there is anything."""
        return None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Return the best checkpoint's tensors after a last stage, which runs while `go_on()`."""
        return tensors
