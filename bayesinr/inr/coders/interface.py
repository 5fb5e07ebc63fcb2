"""What a coder of posteriors does.

A coder holds several posteriors' bytes, and each posterior is called a *tile*. It cuts a tile's
weights into *groups*, each with a fixed number of bits, and codes one group in each *stage*. Values
are *whitened*: they are measured from the prior's mean, in the prior's standard deviations.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Coder(Protocol):
    """Chooses the weights that the tiles' bytes will stand for, some of them in each stage."""

    stages: np.ndarray  # How many stages each tile takes. None takes more than the tile before it.
    group: Tensor  # The group of each of the (tiles, weights).
    group_bits: Tensor  # The bits of each of the (tiles, groups).

    def code_stage(
        self, stage: int, mean: Tensor, std: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Code a stage of the first tiles, and return a mask of its weights and their values.

        The posteriors and the results are (tiles, weights), and whitened. With a `generator`, the
        choice is a random sample of the posterior, if the coder can draw one.
        """

    def written(self) -> list[bytes]:
        """Return each tile's bytes, once all stages are done."""
