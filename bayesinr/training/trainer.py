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
