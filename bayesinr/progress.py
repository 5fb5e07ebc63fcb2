"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# A callback that takes the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]


def no_progress(done: float) -> None:
    """Do nothing. This is the callback of a caller who does not watch."""


def within(progress: Progress, start: float, stop: float) -> Progress:
    """Return the callback for one stage, which runs from share `start` to share `stop` of the work.

    The stage reports from 0 to 1, and `progress` is told the share of the whole.
    """
    return lambda done: progress(start + (stop - start) * done)
