"""The state machine of trellis-coded quantisation (Marcellin and Fischer, 1990).

There are two quantisers, and in state `s` the one in use is `s & 1`. An index `k` then stands for
an *offset* of `2k - quantiser * sign(k)` steps from the predicted mean. The parity of `k` picks the
next state, so the decoder follows the states at no cost in bits.
"""

from functools import cache

import numpy as np

# Ungerboeck's parity checks (h0, h1), by number of states.
_PARITY_CHECKS = {8: (0o13, 0o04), 32: (0o45, 0o10), 256: (0o515, 0o362), 1024: (0o2327, 0o1162)}
# The state returns to 0 after this many indices, so that stretches can be searched side by side.
STRETCH = 512


@cache
def transitions(states: int) -> np.ndarray:
    """Return the next state, as (state, parity). One state is plain quantisation."""
    feedback, feedforward = _PARITY_CHECKS[states] if states > 1 else (0, 0)
    state = np.arange(states)[:, None]
    parity = np.arange(2)
    return (state >> 1) ^ ((state & 1) * (feedback >> 1)) ^ (parity * (feedforward >> 1))
