"""The encoder's network. It shifts each coefficient before the trellis quantises it.

The trellis sees only a coefficient's own rate and error. Refinement finds the rest by gradient,
and this network predicts what it would find. It reads what no decoder knows: the *gaps* around a
site, from the picture so far to the quantiser's target. Where a coefficient has been coded its gap
is its error, and elsewhere it is what remains to be coded.
"""

import numpy as np

from bayesinr.codecs.photo.arithmetic import SQUASHED, UNIT
from bayesinr.codecs.photo.context_kernels import squash_one
from bayesinr.codecs.photo.layout import (
    GAP_TAPS,
    LOOKAHEAD_FEATURES,
    LOOKAHEAD_LEVELS,
    LOW,
    SHIFT_SCALE,
    SIZED_GAPS,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.entropy.symbols import COLOUR_STRIDE, PARAMETERS
from bayesinr.kernels.compiling import kernel

_COLUMNS = 4 * 3  # Of a place: each band's colours.


@kernel
def _put_gaps(
    values: np.ndarray, places: np.ndarray, first: int, squashed: np.ndarray, gaps: np.ndarray
) -> None:
    for site in range(len(places)):
        for colour in range(values.shape[1]):
            gaps[places[site], first + colour] = squash_one(values[site, colour], squashed)


@kernel
def _features(
    gaps: np.ndarray,
    places: np.ndarray,
    taps: np.ndarray,
    level: int,
    head: np.ndarray,
    mean: np.ndarray,
    targets: np.ndarray,
    squashed: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gaps and the first ones' sizes, each colour's own features, and last the level."""
    for site in range(len(places)):
        start = _COLUMNS * np.int64(places[site])
        for tap in range(len(taps)):
            out[site, tap] = gaps[np.uint64(start + taps[tap])]
        for tap in range(SIZED_GAPS):
            out[site, len(taps) + tap] = abs(out[site, tap])
        for colour in range(mean.shape[1]):
            at = len(taps) + SIZED_GAPS + colour * (4 + PARAMETERS)
            residual = squash_one(targets[site, colour] - mean[site, colour], squashed)
            own = squash_one(mean[site, colour], squashed)
            out[site, at], out[site, at + 1] = residual, own
            out[site, at + 2], out[site, at + 3] = abs(residual), abs(own)
            for number in range(PARAMETERS):
                out[site, at + 4 + number] = head[site, colour * COLOUR_STRIDE + number] >> 2
        out[site, LOOKAHEAD_FEATURES - 1] = level


class Lookahead:
    """For one level, from before its first pass."""

    def __init__(self, level: Level, bands: list[np.ndarray]) -> None:
        """`bands` are the target's, in levels."""
        self.index, self.grid, self.networks = level.index, level.grid, level.context.lookahead
        self.gaps, canvas = np.zeros((level.grid.size, _COLUMNS), np.int16), level.canvas
        places = level.grid.positions().reshape(level.grid)
        for number, band in enumerate(bands):
            own, gaps = places[: len(band), : band.shape[1]].ravel(), band.reshape(-1, 3)
            gaps = gaps * np.float32(1 / canvas.step)
            if number == LOW:
                gaps -= level.planes[LOW].take(own, 0)
            if not canvas.map.is_flat:
                gaps /= level.ratios(own)
            if number != LOW and level.known is not None:
                gaps -= level.known[number].take(own, 0)
            _put_gaps(gaps, own, 3 * number, SQUASHED, self.gaps)

    def features(self, slot: RunLocation, coded: CodedRun) -> np.ndarray:
        """(sites, LOOKAHEAD_FEATURES), as activations."""
        bands, colours, *steps = zip(*GAP_TAPS[slot.band, slot.colours.start], strict=True)
        taps = _COLUMNS * self.grid.offsets(zip(*steps, strict=True))
        taps += 3 * np.array(bands) + colours
        out = np.zeros((len(slot.places), LOOKAHEAD_FEATURES), np.int16)
        level = UNIT * min(self.index, LOOKAHEAD_LEVELS) // 2
        own = coded.head, coded.mean, coded.targets
        _features(self.gaps.reshape(-1), slot.places, taps, level, *own, SQUASHED, out)
        return out

    def shifts(self, slot: RunLocation, coded: CodedRun) -> np.ndarray:
        """(sites, colours), in local steps."""
        network, features = (
            self.networks[slot.pass_number][slot.colours.start],
            self.features(slot, coded),
        )
        outputs = network(features, extra=features)[:, : coded.mean.shape[1]]
        return outputs * np.float32(SHIFT_SCALE / UNIT)

    def take_errors(self, slot: RunLocation, errors: np.ndarray) -> None:
        """Once all of a slot has been quantised."""
        _put_gaps(errors, slot.places, 3 * slot.band + slot.colours.start, SQUASHED, self.gaps)
