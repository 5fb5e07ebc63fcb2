"""What both sides know before the first coefficient."""

from typing import NamedTuple

from bayesinr.codecs.photo.reference import Reference
from bayesinr.codecs.photo.step_map import FLAT, StepMap
from bayesinr.settings import step_of


class Canvas(NamedTuple):
    height: int
    width: int
    colour: bool
    step_index: int
    map: StepMap = FLAT
    reference: Reference | None = None

    @property
    def step(self) -> float:
        return step_of(self.step_index)
