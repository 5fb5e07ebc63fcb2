"""The compiled steps between the context model's networks: their features, and the predicted means.

Each kernel loops over some *positions* of a level's padded grid, and fills row `i` of its last
argument for `positions[i]`. All of it is exact. These arguments recur:

- `planes` is all the planes of a level end to end, (planes * positions, 3 colours), in steps.
- `tap_offsets` lead from a position to its *taps* in `planes`: the known values that predict it.
- `head` is a network's int16 outputs. An *activation* like these stands for itself over `UNIT`.
- `squashed` and `scales` are the tables `SQUASHED` and `SCALES` of `arithmetic`.

Indices are cast to unsigned integers, which spares numba's check for a negative one.

The *entry features* start a level's state. They come from the low band's *slopes* and *bends*,
which are its first and second differences. A coefficient is a predicted *mean* plus a coded
*offset*, and its *scale* is the width of the distribution that is predicted for it. A *reference*
is an earlier picture that this one is predicted from.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import GRID, LARGEST_COEFFICIENT, UNIT
from bayesinr.codecs.photo.layout import (
    CHANGED_TAPS,
    COEFFICIENT_FEATURES,
    MIDDLE_STEP,
    SHARE,
    STEP_FEATURE_RANGE,
    WEIGHTS,
    Entry,
)
from bayesinr.codecs.photo.runs import CodedRun
from bayesinr.codecs.photo.step_map import INDICES_PER_SHIFT, SHIFTS_PER_OCTAVE
from bayesinr.entropy.symbols import COLOUR_STRIDE, LOG_SCALE
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.network import LIMIT

# Where each group of entry features starts, as plain numbers that a kernel can read.
_CHROMA = Entry.CHROMA.at.start
_BENDS = Entry.BENDS.at.start
_TOGETHER = Entry.TOGETHER.at.start
_LOW = Entry.LOW.at.start
_COARSENESS = Entry.COARSENESS.at.start
_ODD_ROW = Entry.ODD_ROW.at.start
_STEP_MAP = Entry.STEP_MAP.at.start
_FINEST_STEP, _COARSEST_STEP = STEP_FEATURE_RANGE
_ACTIVATION_PER_SHIFT = UNIT / SHIFTS_PER_OCTAVE  # So that a network reads an octave as 1.
# The low band's four differences: first and second, along the rows and along the columns.
_SLOPE_X, _BEND_X, _SLOPE_Y, _BEND_Y = range(4)


class EntryInputs(NamedTuple):
    """What the features that start a level's state are made from.

    A *shift* is the logarithm of a local quantiser step over the file's, in 32nds of an octave.
    """

    differences: np.ndarray  # (positions, 4, 3): the low band's, as activations.
    window_offsets: np.ndarray  # From a position to each one of the 3x3 around it.
    low_band: np.ndarray  # (positions, 3), in steps.
    colour_scale: np.float32  # The low band times this is an activation.
    shifts: np.ndarray  # (positions, 1): those of the step map's cells.
    luma_step_index: int  # The file's step index, with this level's weight for luma.
    # Luma's shift less the coarser level's, the same for chroma, and chroma's less luma's.
    shift_differences: np.ndarray


class ComparedPlanes(NamedTuple):
    """A level's planes, beside those of the earlier picture that it is predicted from."""

    current: np.ndarray  # (planes * positions, 3)
    reference: np.ndarray  # (planes * positions, 3)
    reference_band: np.ndarray  # (positions, 3): the reference's band that is being coded.


@part
def _clamp(x: float, limit: float) -> float:
    """Return the number from `-limit` to `limit` that is nearest to `x`."""
    if x < -limit:
        return -limit
    return limit if x > limit else x


@part
def _snapped(x: float) -> np.float32:
    """Return the nearest valid coefficient: a multiple of `1 / GRID`, within the range."""
    return np.float32(_clamp(np.rint(x * GRID) * (1 / GRID), LARGEST_COEFFICIENT))


@part
def _activation(x: float | np.float32) -> float:
    """Return the nearest valid activation: a whole number of at most `LIMIT`."""
    return _clamp(np.float64(np.rint(x)), float(LIMIT))


@part
def squash_one(x: float | np.float32, squashed: np.ndarray) -> int:
    """Return the activation that a network reads for a coefficient: sign(x) log(1 + |x|)."""
    size = squashed[np.uint32(_clamp(abs(np.float64(x)) * GRID, len(squashed) - 1.0))]
    return -size if x < 0 else size


@kernel
def entry_features(
    inputs: EntryInputs, positions: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the features that `Entry` lists. `rows` has the grid row of each position."""
    differences = inputs.differences
    for i in range(len(positions)):
        position = np.uint64(positions[i])
        for near in range(len(inputs.window_offsets)):
            neighbour = np.uint64(positions[i] + inputs.window_offsets[near])
            for kind in range(4):
                out[i, 4 * near + kind] = differences[neighbour, kind, 0]
        for colour in range(3):
            out[i, _BENDS + colour] = abs(differences[position, _BEND_X, colour])
            out[i, _BENDS + 3 + colour] = abs(differences[position, _BEND_Y, colour])
            out[i, _LOW + colour] = _activation(
                inputs.low_band[position, colour] * inputs.colour_scale
            )
        for number in range(3):
            octaves = inputs.shift_differences[number] * _ACTIVATION_PER_SHIFT
            out[i, _STEP_MAP + 1 + number] = _activation(octaves)
        for chroma in range(2):
            colour = 1 + chroma
            for kind in range(4):
                out[i, _CHROMA + 2 * kind + chroma] = differences[position, kind, colour]
            across = differences[position, _SLOPE_X, 0] * differences[position, _SLOPE_X, colour]
            down = differences[position, _SLOPE_Y, 0] * differences[position, _SLOPE_Y, colour]
            out[i, _TOGETHER + chroma] = _activation((across + down) / (4 * UNIT))
        shift = inputs.shifts[position, 0]
        coarseness = inputs.luma_step_index + INDICES_PER_SHIFT * shift - MIDDLE_STEP
        out[i, _COARSENESS] = _activation(min(max(coarseness, _FINEST_STEP), _COARSEST_STEP) / 2)
        out[i, _ODD_ROW] = UNIT * (rows[i] & 1)
        out[i, _STEP_MAP] = _activation(shift * _ACTIVATION_PER_SHIFT)


@kernel
def squash_taps(
    planes: np.ndarray,
    positions: np.ndarray,
    tap_offsets: np.ndarray,
    squashed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the luma of each tap, as an activation."""
    for i in range(len(positions)):
        for tap in range(len(tap_offsets)):
            tapped = np.uint64(positions[i] + tap_offsets[tap])
            out[i, tap] = squash_one(planes[tapped, 0], squashed)


@kernel
def compare_taps(
    planes: ComparedPlanes,
    positions: np.ndarray,
    tap_offsets: np.ndarray,
    squashed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with a pass's features of the reference, as activations.

    They are the reference's luma, the sizes of its three colours, and how far each tap's luma is
    from the reference's.
    """
    band = planes.reference_band
    for i in range(len(positions)):
        out[i, 0] = squash_one(band[positions[i], 0], squashed)
        for colour in range(3):
            out[i, 1 + colour] = squash_one(abs(band[positions[i], colour]), squashed)
        for tap in range(len(tap_offsets)):
            tapped = np.uint64(positions[i] + tap_offsets[tap])
            change = abs(planes.current[tapped, 0] - planes.reference[tapped, 0])
            out[i, CHANGED_TAPS + tap] = squash_one(change, squashed)


@kernel
def weigh_taps(
    planes: np.ndarray,
    positions: np.ndarray,
    tap_offsets: np.ndarray,
    head: np.ndarray,
    tap_sums: np.ndarray,
) -> None:
    """Fill `tap_sums` with each colour's weighted sum of the taps, in steps times `UNIT`.

    All three colours use the weights in luma's `head`, which count eighths.
    """
    for i in range(len(positions)):
        y_sum = u_sum = v_sum = 0.0
        for tap in range(len(tap_offsets)):
            weight = head[i, WEIGHTS + tap] / 8
            tapped = np.uint64(positions[i] + tap_offsets[tap])
            y_sum += weight * planes[tapped, 0]
            u_sum += weight * planes[tapped, 1]
            v_sum += weight * planes[tapped, 2]
        tap_sums[i, 0] = y_sum
        tap_sums[i, 1] = u_sum
        tap_sums[i, 2] = v_sum


@kernel
def luma_means(
    head: np.ndarray, scales: np.ndarray, tap_sums: np.ndarray, mean: np.ndarray
) -> None:
    """Fill `mean` with luma's sum of the taps, plus a predicted share of its scale."""
    for i in range(len(head)):
        from_scale = head[i, SHARE] * scales[head[i, LOG_SCALE] + LIMIT]
        mean[i, 0] = _snapped((tap_sums[i, 0] + from_scale) / UNIT)


@kernel
def chroma_means(
    head: np.ndarray,
    scales: np.ndarray,
    tap_sums: np.ndarray,
    luma_values: np.ndarray,
    luma_offsets: np.ndarray,
    mean: np.ndarray,
) -> None:
    """Fill `mean` for both chromas as `luma_means` does, with a further term that follows luma.

    That term weighs the decoded luma and its offset from its own mean, in quarters.
    """
    for i in range(len(head)):
        luma_value = np.float64(luma_values[i, 0])
        luma_offset = np.float64(luma_offsets[i, 0])
        for chroma in range(2):
            start = chroma * COLOUR_STRIDE
            from_scale = head[i, start + SHARE] * scales[head[i, start + LOG_SCALE] + LIMIT]
            from_luma = (
                head[i, start + WEIGHTS] * luma_value + head[i, start + WEIGHTS + 1] * luma_offset
            )
            mean[i, chroma] = _snapped(
                (tap_sums[i, 1 + chroma] + from_scale + from_luma / 4) / UNIT
            )


@kernel
def store_decoded(
    coded: CodedRun,
    positions: np.ndarray,
    squashed: np.ndarray,
    band: np.ndarray,
    features: np.ndarray,
) -> None:
    """Add luma's or chroma's offsets to their means, into `coded.values` and into the `band`.

    `features` gets what the networks read of them: the values, the offsets, the sizes of both, and
    the quantisers. Luma's five come first, then the chromas' in pairs, and last the product of luma
    with each chroma. So luma must be stored before chroma.
    """
    colour_count = coded.mean.shape[1]
    first_colour = colour_count - 1  # Luma is one colour from 0, and chroma is two from 1.
    for i in range(len(positions)):
        for n in range(colour_count):
            value = _snapped(coded.mean[i, n] + coded.offsets[i, n])
            coded.values[i, n] = value
            band[positions[i], first_colour + n] = value
            value_feature = squash_one(value, squashed)
            offset_feature = squash_one(coded.offsets[i, n], squashed)
            start = first_colour * COEFFICIENT_FEATURES + n
            features[i, start] = value_feature
            features[i, start + colour_count] = offset_feature
            features[i, start + 2 * colour_count] = abs(value_feature)
            features[i, start + 3 * colour_count] = abs(offset_feature)
            features[i, start + 4 * colour_count] = coded.quantisers[i, n] * (UNIT // 2)
            if first_colour:
                product = np.rint(features[i, 0] * value_feature / (2 * UNIT))
                features[i, 3 * COEFFICIENT_FEATURES + n] = _clamp(product, float(LIMIT))
