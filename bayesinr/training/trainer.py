"""What `fit-prior` gives a codec's trainer, and what it asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior, Tensors
from bayesinr.training.log import FitLog
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks


class Setup(NamedTuple):
    config: Any  # Of the codec's own type.
    start: Prior | None
    tuning: bool  # Whether it adapts a finished prior to a collection.
    pool: Pool
    held: list[Picture]  # To judge checkpoints by, and not to fit to.
    ranks: Ranks
    threads: int = 1
    uses_torch: bool = False  # Whether the model in torch takes the kernels' place.
    log: FitLog | None = None


class Trainer(ABC):
    finishing_share = 0.0  # Of the time, for `finish`.
    held_side = 384  # `fit-prior` measures the prior on held-aside windows of this side,
    held_pixels = 3 * 512**2  # which have about this many pixels in all.

    @abstractmethod
    def __init__(self, setup: Setup) -> None:
        """Start a fit from the setup's prior, or else from nothing."""

    @classmethod
    def pictures_to_watch(cls, held: list[Picture], pool: Pool) -> list[Picture]:
        """Return the pictures to judge checkpoints by.

        With none held aside, a crop that is fitted to still shows whether the fit diverges.
        """
        return held or pool.crops(cls.held_side, 1, 1)

    @abstractmethod
    def step(self, done: float) -> None:
        """`done` is the share of the run that has gone."""

    @abstractmethod
    def tensors(self) -> Tensors:
        """A copy of the prior as it stands."""

    def held_cost(self) -> float | None:
        """Lower is better. With `None`, the last checkpoint counts as the best."""
        return None

    def shortfall(self) -> str | None:
        """What the fit did not reach, once it has ended."""
        return None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """A last stage, on the best checkpoint."""
        return tensors
