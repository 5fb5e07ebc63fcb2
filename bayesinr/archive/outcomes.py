"""What became of each file of a run. The archive yields these, and the command line prints them."""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from bayesinr.errors import BayesinrError
from bayesinr.losses import Loss

R = TypeVar("R")


class Status(Enum):
    """What a run did about one entry."""

    WRITTEN = auto()  # It was compressed or decompressed.
    COPIED = auto()  # It was carried over unchanged.
    DONE_BEFORE = auto()  # An earlier run had written the same.
    FAILED = auto()
    UNCOUNTED = auto()  # It is a folder, which a run does not count among its files.


class Outcome(NamedTuple, Generic[R]):
    """What became of one entry."""

    source: Path
    output: Path
    status: Status
    result: R | None = None  # What the command has to say of a file that it wrote.
    seconds: float = 0
    losses: tuple[Loss, ...] = ()
    error: BayesinrError | None = None


def failure(source: Path, output: Path, error: BayesinrError) -> Outcome:
    """Return the outcome of an entry that failed."""
    return Outcome(source, output, Status.FAILED, error=error)


def outcome_of(source: Path, output: Path, work: Callable[[], Outcome[R]]) -> Outcome[R]:
    """Return the outcome of some work on an entry, which is a failure if the work raises."""
    try:
        return work()
    except BayesinrError as error:
        return failure(source, output, error)
