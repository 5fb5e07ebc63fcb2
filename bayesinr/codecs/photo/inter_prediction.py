"""Inter prediction: how the context model uses a *reference*, which is an earlier picture.

The reference's wavelet coefficients are further inputs to the model's *state*, once as a level of
the pyramid begins and again in each of its passes. Without a reference, a coefficient's mean is a
weighted sum of its *taps*, the values nearby that are already known. With one, the model also gives
a *trust* from 0 to 1. The mean moves that far towards the reference's own coefficient, plus the
change that the taps predict.

Every function here takes a level that has `reference_planes`.
"""

import numpy as np

from bayesinr.codecs.photo import context_kernels
from bayesinr.codecs.photo.arithmetic import SQUASHED, UNIT, squash
from bayesinr.codecs.photo.entry import squashed_differences
from bayesinr.codecs.photo.layout import BEND_X, DETAIL_BANDS, LOW, PASSES, REFERENCE_FEATURES
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.runs import InterPrediction
from bayesinr.entropy.symbols import CERTAIN, TABLES
from bayesinr.kernels.lanes import LANES, padded
from bayesinr.runtime.threads import Threads

# A sigmoid, from the range coder's exact table, which has an entry for every eighth activation.
_TRUSTS = (TABLES.yes / CERTAIN).repeat(8)
_TRUSTS_MIDDLE = len(_TRUSTS) // 2  # The entry for an activation of 0.
_CHANGE_FEATURES = 4 * 3  # The low band's four differences, in three colours.
_SIGNED_FEATURES = REFERENCE_FEATURES // 2  # The other half are the sizes of these.


def enter_level(level: Level, threads: Threads) -> None:
    """Add to the state how the low band has changed, and what the reference's detail bands hold.

    This also fills in the reference's bends, which are its low band's second differences.
    """
    reference = level.reference_planes
    assert reference is not None
    low_change = level.planes[LOW] - reference[LOW]
    changes = squashed_differences(level, low_change, reference, slice(0, level.grid.rows))
    # That left the bends of the change in `reference`. Its own are the picture's less those.
    np.subtract(level.planes[BEND_X:], reference[BEND_X:], out=reference[BEND_X:])
    all_positions = level.grid.positions()

    def enter_part(part: slice) -> None:
        """Update the state at a part of the positions."""
        positions = all_positions[part]
        features = np.zeros((len(positions), padded(REFERENCE_FEATURES)), np.int16)
        by_kind = changes.take(positions, 0).swapaxes(1, 2)
        features[:, :_CHANGE_FEATURES] = by_kind.reshape(-1, _CHANGE_FEATURES)
        details = np.hstack([reference[band].take(positions, 0) for band in DETAIL_BANDS])
        features[:, _CHANGE_FEATURES:_SIGNED_FEATURES] = squash(details)
        np.abs(features[:, :_SIGNED_FEATURES], out=features[:, _SIGNED_FEATURES:REFERENCE_FEATURES])
        level.context.refer(
            level.state, positions, extra=features, add_to=level.state, at=positions
        )

    threads.share(enter_part, len(all_positions))


def enter_pass(level: Level, pass_number: int, positions: np.ndarray) -> None:
    """Add to the state at some positions the reference's coefficient, and how each tap changed."""
    reference = level.reference_planes
    assert reference is not None
    planes = context_kernels.ComparedPlanes(
        current=level.planes.reshape(-1, 3),
        reference=reference.reshape(-1, 3),
        reference_band=reference[PASSES[pass_number].band],
    )
    features = np.zeros((len(positions), LANES), np.int16)
    context_kernels.compare_taps(
        planes, positions, level.tap_offsets(pass_number), SQUASHED, features
    )
    network = level.context.references[pass_number].refer
    network(level.state, positions, extra=features, add_to=level.state, at=positions)


def predict(
    level: Level, pass_number: int, positions: np.ndarray, head: np.ndarray, out: InterPrediction
) -> np.ndarray:
    """Fill `out`, and return what the reference adds to the weighted sum of the taps.

    `head` holds the taps' weights. The result is (positions, 3), in local steps times `UNIT`.
    """
    reference = level.reference_planes
    assert reference is not None
    logits = level.context.references[pass_number].trust(level.state, positions)
    out.trusts[:] = _TRUSTS.take(logits[:, [0, 1, 1]] + _TRUSTS_MIDDLE)  # The chromas share one.
    coefficients = reference[PASSES[pass_number].band].take(positions, 0)
    tap_offsets = level.tap_offsets(pass_number)
    context_kernels.weigh_taps(reference.reshape(-1, 3), positions, tap_offsets, head, out.misses)
    np.subtract(coefficients * UNIT, out.misses, out=out.misses)
    out.luma[:] = coefficients[:, :1]
    return out.trusts * out.misses
