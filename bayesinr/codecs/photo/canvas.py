"""The parameters of one picture, which both sides know before its first coefficient is coded."""

from typing import NamedTuple

from bayesinr.codecs.photo.reference import Reference
from bayesinr.codecs.photo.step_map import FLAT, StepMap
from bayesinr.step_size import step_of


class Canvas(NamedTuple):
    """A picture's size, how coarsely it is quantised, and what it is predicted from."""

    height: int
    width: int
    colour: bool  # If not, only luma is coded.
    step_index: int  # The logarithm of the quantiser's step, as the file stores it.
    map: StepMap = FLAT  # How the step varies over the picture.
    reference: Reference | None = None  # The earlier picture, for inter prediction.

    @property
    def step(self) -> float:
        """The quantiser's step, on the scale of 8-bit samples."""
        return step_of(self.step_index)

    @property
    def colour_count(self) -> int:
        """How many of the three colours are coded."""
        return 3 if self.colour else 1
