"""The compiled steps between the context model's networks: their features, and the predicted means.

Each kernel loops over some *positions* of a level's padded grid, and fills row `i` of its last
argument for `positions[i]`. All of it is exact. These arguments recur:

- `planes` is all the planes of a level end to end, (planes * positions, 3 colours), in steps.
- `tap_offsets` lead from a position to its *taps* in `planes`: the known values that predict it.
- `head` is a network's int16 outputs. An *activation* like these stands for itself over `UNIT`.
- `squashed` and `scales` are the tables `SQUASHED` and `SCALES` of `arithmetic`.

Indices are cast to unsigned integers, which spares numba's check for a negative one.

A coefficient is a predicted *mean* plus a coded *offset*, and its *scale* is the width of the
distribution that is predicted for it. A *reference* is an earlier picture that this one is
predicted from.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from bayesinr.codecs.photo.arithmetic import UNIT, activation_one, snap_one, squash_one
from bayesinr.codecs.photo.layout import CHANGED_TAPS, COEFFICIENT_FEATURES, SHARE, WEIGHTS
from bayesinr.codecs.photo.runs import CodedRun
from bayesinr.entropy.symbols import COLOUR_STRIDE, LOG_SCALE
from bayesinr.kernels.jit import kernel, part, vector_kernel
from bayesinr.kernels.lanes import FLOAT, I32, Array, Variable, broadcast, current_builder, steps
from bayesinr.kernels.network import LIMIT


class ComparedPlanes(NamedTuple):
    """A level's planes, beside those of the earlier picture that it is predicted from."""

    current: np.ndarray  # (planes * positions, 3)
    reference: np.ndarray  # (planes * positions, 3)
    reference_band: np.ndarray  # (positions, 3): the reference's band that is being coded.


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
        position = positions[i]
        for tap in range(len(tap_offsets)):
            tapped = np.uint64(position + tap_offsets[tap])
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


@vector_kernel
def weigh_taps(
    planes: Array, positions: Array, tap_offsets: Array, head: Array, tap_sums: Array
) -> None:
    """Fill `tap_sums` with each colour's weighted sum of the taps, in steps times `UNIT`.

    All three colours use the weights in luma's `head`, which count eighths. They go together in one
    vector of float64, in which every product and every sum is exact. Its fourth lane is not used.
    """
    builder = current_builder()
    doubles = ir.VectorType(ir.DoubleType(), 4)
    samples = planes.flat()
    for i in steps(positions.shape[0]):
        position = positions.integer(i)
        sums = Variable(ir.Constant(doubles, None))
        for tap in steps(tap_offsets.shape[0]):
            start = 3 * (position + tap_offsets.integer(tap))
            colours = builder.fpext(samples.read(start, ir.VectorType(FLOAT, 4), 4), doubles)
            weight = builder.sitofp(head.integer(i, tap + WEIGHTS).value, ir.DoubleType())
            sums.value = builder.fadd(sums.value, builder.fmul(colours, broadcast(weight, 4)))
        eighths = builder.fmul(sums.value, ir.Constant(doubles, [1 / 8] * 4))
        for colour in range(3):
            tap_sums.write((i, colour), builder.extract_element(eighths, I32(colour)))


@kernel
def luma_means(
    head: np.ndarray, scales: np.ndarray, tap_sums: np.ndarray, mean: np.ndarray
) -> None:
    """Fill `mean` with luma's sum of the taps, plus a predicted share of its scale."""
    for i in range(len(head)):
        from_scale = head[i, SHARE] * scales[np.uint64(head[i, LOG_SCALE] + LIMIT)]
        mean[i, 0] = snap_one((tap_sums[i, 0] + from_scale) / UNIT)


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
            scale = scales[np.uint64(head[i, start + LOG_SCALE] + LIMIT)]
            from_scale = head[i, start + SHARE] * scale
            from_luma = (
                head[i, start + WEIGHTS] * luma_value + head[i, start + WEIGHTS + 1] * luma_offset
            )
            mean[i, chroma] = snap_one(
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
    if coded.mean.shape[1] == 1:
        for i in range(len(positions)):
            value, _ = _decode_one(coded, i, 0, 1, squashed, features)
            band[np.uint64(positions[i]), 0] = value
        return
    for i in range(len(positions)):
        for chroma in range(2):
            value, feature = _decode_one(coded, i, chroma, 2, squashed, features)
            band[np.uint64(positions[i]), 1 + chroma] = value
            product = activation_one(features[i, 0] * feature / (2 * UNIT))
            features[i, 3 * COEFFICIENT_FEATURES + chroma] = product


@part
def _decode_one(
    coded: CodedRun,
    i: int,
    colour: int,
    colour_count: int,
    squashed: np.ndarray,
    features: np.ndarray,
) -> tuple[np.float32, int]:
    """Store one coefficient's value and five features. Return the value, as it is and squashed.

    `colour` counts within the `colour_count` that `coded` has: 1 for luma, and 2 for the chromas.
    """
    offset = coded.offsets[i, colour]
    quantiser = coded.quantisers[i, colour]
    value = snap_one(coded.mean[i, colour] + offset)
    value_feature = squash_one(value, squashed)
    offset_feature = squash_one(offset, squashed)
    coded.values[i, colour] = value
    start = (colour_count - 1) * COEFFICIENT_FEATURES + colour
    features[i, start] = value_feature
    features[i, start + colour_count] = offset_feature
    features[i, start + 2 * colour_count] = abs(value_feature)
    features[i, start + 3 * colour_count] = abs(offset_feature)
    features[i, start + 4 * colour_count] = quantiser * np.float32(UNIT // 2)
    return value, value_feature
