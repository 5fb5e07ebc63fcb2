"""What both sides know before the first coefficient."""

from typing import NamedTuple

from bayesinr.settings import step_of


def coarseness(step_index: int) -> float:
    """The step's logarithm as the networks are told it, from about -2 to 2."""
    return min(max(step_index - 1024, -576), 704) / 256


class Canvas(NamedTuple):
    height: int
    width: int
    colour: bool
    step_index: int

    @property
    def step(self) -> float:
        return step_of(self.step_index)
