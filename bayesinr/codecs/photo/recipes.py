"""How much work each effort puts into each stage of the `photo` encoder."""

import math
from dataclasses import dataclass, replace

from bayesinr.settings import Effort

_RATIONED_STATES = 1024


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How much work an effort puts into each stage."""

    states: int  # The number of states in the quantiser's trellis.
    posterior: int = 0  # The SIREN is fitted for this many times the config's steps.
    refinements: tuple[int, int] = (0, 0)  # Steps before the posterior, and after it.
    # In steps. After so few steps, about this much of each coefficient's move is rounding's noise.
    move_noise: float = 0
    # The most pixels times steps of refinement that a CPU takes on one picture.
    most_work: float = math.inf

    @property
    def improves(self) -> bool:
        """Return whether it fits a posterior or refines, and does not only find the step."""
        return bool(self.posterior or any(self.refinements))

    def is_rationed(self, area: int) -> bool:
        """Return whether a picture of this many pixels is too large for all steps on a CPU."""
        return area * sum(self.refinements) > self.most_work

    def for_area(self, area: int) -> "Recipe":
        """Return the recipe for the passes over a picture of this many pixels.

        Where refinement is rationed, a larger trellis gains more for its time than more steps do.
        """
        return replace(self, states=_RATIONED_STATES) if self.is_rationed(area) else self


RECIPES = {
    Effort.FAST: Recipe(states=256),
    Effort.DEFAULT: Recipe(
        states=256, posterior=1, refinements=(0, 4), move_noise=0.03, most_work=6.4e6
    ),
    Effort.MAX: Recipe(states=1024, posterior=3, refinements=(4, 32)),
}
