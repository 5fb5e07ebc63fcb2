"""Some of a picture's pixels, for fitting the SIREN that corrects it. It needs no torch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SMALLEST_AREA = 128 * 128  # In a smaller picture no posterior repays its bytes.
MOST_POINTS = 2**19


class Pixels(NamedTuple):
    inputs: np.ndarray  # (points, features)
    targets: np.ndarray  # (points, 3): what the SIREN should add.
    nats: (
        np.ndarray
    )  # (1, 3): for a squared error of 1 at a point, which stands for several pixels.

    @classmethod
    def of(
        cls, pieces: Iterable[tuple[np.ndarray, np.ndarray]], area: int, colour: bool, nats: float
    ) -> "Pixels":
        """`nats` is for a squared error of 1 at one pixel."""
        inputs, targets = (
            np.ascontiguousarray(np.concatenate(x)) for x in zip(*pieces, strict=True)
        )
        return cls(inputs, targets, np.array([[1, colour, colour]]) * (nats * area / len(inputs)))


def some_of(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of `range(count)`, rounded up, in order."""
    return np.sort(rng.permutation(count)[: int(np.ceil(count * share))])
