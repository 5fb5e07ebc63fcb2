"""How thoroughly the `bayes` encoder searches at each `--effort`.

The encoder chooses side information for every tile, and codes the linear field's weights by a
search through a trellis. It may also fit a posterior over the SIREN that corrects the field, and
*refine* the field's own posterior by gradient steps.
"""

from dataclasses import dataclass

from bayesinr.codecs.bayes.search.mode_decision import USUAL_ROUNDS
from bayesinr.settings import Effort

_SMALL_AREA = 64 * 64  # A picture of at most this many pixels counts as small.


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The settings for one size of picture."""

    state_bits: int  # The length of the trellis's state. Each bit doubles the search's time.
    refinements: int = 0  # The gradient steps that the field's posterior takes.
    rounds: int = USUAL_ROUNDS  # How often each tile is chosen again, given its neighbours.
    noise_tries: int = 1  # Under a budget of bytes, the best of this many noise levels is kept.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one effort."""

    # The SIREN's posterior is fitted for this many times the steps in the prior's config. With 0,
    # nothing is fitted or refined, and the encoder needs no torch.
    fit_length: int = 0
    usual: SearchSettings
    # A small picture is quick to code, and its few bits are much helped by luck. So it can afford
    # a longer state, more steps and several tries.
    small: SearchSettings

    def settings_for(self, area: int) -> SearchSettings:
        """Return the settings for a picture of this many pixels."""
        return self.small if is_small(area) else self.usual


def is_small(area: int) -> bool:
    """Return whether a picture of this many pixels gets a recipe's `small` settings."""
    return area <= _SMALL_AREA


RECIPES = {
    Effort.FAST: Recipe(usual=SearchSettings(state_bits=12), small=SearchSettings(state_bits=14)),
    Effort.DEFAULT: Recipe(
        fit_length=1,
        usual=SearchSettings(state_bits=16, refinements=4, rounds=6),
        small=SearchSettings(state_bits=16, refinements=12, noise_tries=5),
    ),
    Effort.MAX: Recipe(
        fit_length=3,
        usual=SearchSettings(state_bits=18, refinements=16, rounds=6),
        small=SearchSettings(state_bits=18, refinements=24, noise_tries=9),
    ),
}
