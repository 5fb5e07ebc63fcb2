"""Finding the quantiser step that meets a size or a PSNR, in few passes over the picture."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bayesinr.settings import INDICES_PER_OCTAVE

LAST_INDEX = 2047
_BINS_PER_OCTAVE = 8
_MOST_PASSES = 32
_GOLDEN = 0.618034  # Its multiples spread evenly.


def _bins(band: np.ndarray) -> np.ndarray:
    octaves = np.log2(np.abs(band).clip(2**-6, 2**19.9)) + 6
    return (octaves * _BINS_PER_OCTAVE).astype(np.uint8)


class Forecast:
    """The size and the PSNR by step index, roughly, from the coefficients' histogram alone."""

    def __init__(self, bands: Iterable[np.ndarray]) -> None:
        """`bands` holds the coefficients of an orthonormal transform, in levels."""
        edges = np.arange(-6 * _BINS_PER_OCTAVE, 20 * _BINS_PER_OCTAVE + 1) / _BINS_PER_OCTAVE
        counts = sum(np.bincount(_bins(band).ravel(), minlength=len(edges) - 1) for band in bands)
        self.indices = np.arange(0, LAST_INDEX + 17, 16)
        steps = 2.0 ** (self.indices / INDICES_PER_OCTAVE - 4)
        squares = (2.0 ** (edges[1:] - 0.5 / _BINS_PER_OCTAVE) / steps[:, None]) ** 2
        # Fitted to real files of twelve photos. The search corrects what is left.
        bits = 0.42 * np.log2(1 + 2 * squares**2) @ counts
        error = 1.77 * squares / np.hypot(1, squares / 0.176) @ counts * steps**2
        self.log_bytes = np.log(bits / 8 + 8)
        self.psnr = 10 * np.log10(255**2 * max(np.sum(counts), 1) / (error + 1e-9))


@dataclass(frozen=True)
class Goal:
    """A step is good if its margin is at least 0, and done if that is also at most `window`."""

    margin: Callable[[float], float]  # Runs a pass.
    forecast: np.ndarray  # Of the margin, at `Forecast.indices`.
    window: float
    sign: int  # 1 if the margin grows with the index, and -1 if it falls.


def find_step(goal: Goal, forecast: Forecast, first_index: int, start: float | None) -> float:
    """The good index with the least margin that was found, or the safest if none is good.

    An index may have a fraction. That nudges the trellis, which gives a small file fresh tries.
    """
    safest, boldest = (LAST_INDEX, first_index)[:: goal.sign]
    margins: dict[float, float] = {}
    good, bad = math.inf * goal.sign, -math.inf * goal.sign
    index = first_guess(goal, forecast, first_index) if start is None else start
    while len(margins) < _MOST_PASSES and index not in margins:
        margin = margins[index] = goal.margin(index)
        if 0 <= margin <= goal.window or index == (boldest if margin >= 0 else safest):
            break
        if abs(good - bad) < 1:  # The margin jumps over the window. Near here it is mostly noise.
            tries = len(margins)
            index = good + tries * (2 * (tries * _GOLDEN % 1) - 1) / 3
        else:
            good, bad = (index, bad) if margin >= 0 else (good, index)
            if math.isinf(good - bad):
                expected = float(np.interp(index, forecast.indices, goal.forecast))
                move = abs(first_guess(goal, forecast, first_index, margin - expected) - index)
                move = max(move, 4.0 ** (len(margins) - 2))  # The forecast may be far too steep.
                index += move * goal.sign * (-1 if margin >= 0 else 1)
            else:
                share = (0.4 * goal.window - margins[bad]) / (margins[good] - margins[bad])
                edge = 0.02 if len(margins) < 4 else 0.3
                index = bad + (good - bad) * min(max(share, edge), 1 - edge)
        index = min(max(index, first_index), LAST_INDEX)
    passing = [index for index, margin in margins.items() if margin >= 0]
    return min(passing, key=lambda x: (margins[x], x * goal.sign)) if passing else safest


def first_guess(goal: Goal, forecast: Forecast, first_index: int, offset: float = 0.0) -> float:
    """Where the forecast, moved by `offset`, is a little inside the window."""
    curve = np.maximum.accumulate(goal.sign * goal.forecast)
    index = np.interp(goal.sign * (0.4 * goal.window - offset), curve, forecast.indices)
    return float(min(max(index, first_index), LAST_INDEX))
