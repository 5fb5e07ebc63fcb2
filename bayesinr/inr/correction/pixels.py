"""Some of a picture's pixels, for fitting the SIREN that corrects it. This needs no torch.

That SIREN reads features of the coded picture at a pixel, and returns what to add to its luma and
two chromas. A *point* is a pixel that was picked for the fit, and stands for some that were not.
"""

import math
from typing import NamedTuple

import numpy as np

SMALLEST_AREA = 128 * 128  # In a picture of fewer pixels, no posterior repays its bytes.
MOST_POINTS = 2**19  # A larger picture is fitted at about this many of its pixels.


class Pixels(NamedTuple):
    """The points of one picture."""

    inputs: np.ndarray  # (points, features)
    targets: np.ndarray  # (points, 3): what the SIREN should add.
    nats: np.ndarray  # (1, 3): what a squared error of 1 at one point costs, in each plane.

    @classmethod
    def of(
        cls, inputs: np.ndarray, targets: np.ndarray, area: int, colour: bool, nats: float
    ) -> "Pixels":
        """Return the points of a picture of `area` pixels, from their inputs and targets.

        `nats` is the cost of a squared error of 1 at one pixel. Without `colour`, only luma counts.
        """
        planes_that_count = np.array([[1, 1, 1] if colour else [1, 0, 0]])
        return cls(inputs, targets, planes_that_count * (nats * area / len(inputs)))


def random_subset(count: int, share: float, rng: "np.random.Generator") -> np.ndarray:
    """Return a random `share` of the numbers below `count`, rounded up, in rising order."""
    if share >= 1:
        return np.arange(count)
    return np.sort(rng.permutation(count)[: math.ceil(count * share)])
