"""A tile's predictors: which neighbours they weigh, which planes use each, and their bytes.

A predictor has two sets of weights, and the *activity* of a sample's nearest neighbours chooses
between them. So noise can be averaged where it is flat, while edges are followed closely.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.lanes.planes import Planes
from bayesinr.codecs.exact.layout import ABOVE, LEFT, Tap
from bayesinr.errors import damaged
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.lanes import AnyArray

# A *tap* is a neighbour's (down, right).
CORNER = (-1, -1)
ABOVE_RIGHT = (-1, 1)
FAR_LEFT = (0, -2)
FAR_ABOVE = (-2, 0)

# The *inputs* are these neighbours less the mean of the left and upper ones, and then these places
# in each reference less its value here. The last two follow a film that moves by a part of a pixel.
PLANE_TAPS: list[Tap] = [
    *(ABOVE, CORNER, ABOVE_RIGHT, FAR_LEFT, FAR_ABOVE),
    *((-2, 1), (-1, -2), (-2, -1), (-2, -2), (0, -3), (-3, 0)),
]
_TAPS: list[Tap] = [LEFT, ABOVE, CORNER, ABOVE_RIGHT, FAR_LEFT, FAR_ABOVE, (0, 1), (1, 0)]
REFERENCE_TAPS = [_TAPS, _TAPS[:4], _TAPS[:3]]
# Entry `n` is how many inputs a predictor has if it reads `n` references.
INPUTS_BY_REFERENCES = np.cumsum([len(taps) for taps in (PLANE_TAPS, *REFERENCE_TAPS)])
INPUTS = int(INPUTS_BY_REFERENCES[-1])

# The activity is the sum of the distances within these pairs.
ACTIVITY_PAIRS: list[tuple[Tap, Tap]] = [
    (LEFT, CORNER),
    (ABOVE, CORNER),
    (ABOVE, ABOVE_RIGHT),
    (LEFT, FAR_LEFT),
    (ABOVE, FAR_ABOVE),
]

WEIGHT_UNIT = 256  # A weight is stored as a whole number, which is the weight times this.
MOST_WEIGHT = 2**13  # It is in that unit.

# A row of `Predictors.settings` has these columns.
REFERENCES = 0  # How many references it reads.
HAS_COPIES = 1
THRESHOLD = 2  # The second set of weights is for activities above this. If 0, the sets are equal.
MOST_THRESHOLD = 2**24  # A float32 holds it exactly.
_MOST_VARINT_BYTES = 5
_IMPOSSIBLE = 2**40  # It stands for a varint that is cut or too long.


class Predictors(NamedTuple):
    """A tile's predictors."""

    # A *cycle* is the planes of one moment or depth. Each plane of the first cycle has a predictor
    # to itself. After that, a channel keeps one for so many cycles.
    span: int
    numbers: AnyArray  # They are the number of each plane's predictor.
    settings: AnyArray  # It is int64, with a row for each predictor.
    weights: AnyArray  # They are float32, as (predictors, 2 sets, `INPUTS`).


def new_predictors(planes: Planes, span: int) -> Predictors:
    """Return predictors of zeros for these planes."""
    cycles, channels = np.divmod(np.arange(len(planes.schedule)), planes.cycle)
    numbers = (cycles + (span - 1)) // span * planes.cycle + channels
    count = int(numbers.max()) + 1
    settings = np.zeros((count, THRESHOLD + 1), np.int64)
    return Predictors(span, numbers, settings, np.zeros((count, 2, INPUTS), np.float32))


def any_has_copies(predictors: Predictors) -> bool:
    """Return whether any of the predictors allows copies."""
    return bool(predictors.settings[:, HAS_COPIES].any())


def pack_predictors(predictors: Predictors) -> bytes:
    """Return the predictors' settings and weights as a file holds them."""
    varint_count = len(predictors.settings) + predictors.weights.size
    data = np.empty(_MOST_VARINT_BYTES * varint_count, np.uint8)
    return data[: _pack(predictors, data)].tobytes()


def unpack_predictors(data: bytes, planes: Planes, span: int) -> Predictors:
    """Return the predictors that `pack_predictors` made into `data`, or raise a `FormatError`."""
    # This refuses a few bytes that ask for room for millions of predictors. Each predictor takes at
    # least a byte for each of the plane's own taps.
    plane_count = len(planes.schedule)
    least_count = max(plane_count // span, min(plane_count, planes.cycle))
    if len(data) < least_count * len(PLANE_TAPS):
        raise damaged("its predictors are impossible")
    predictors = new_predictors(planes, span)
    if not _unpack(np.frombuffer(data, np.uint8), predictors):
        raise damaged("its predictors are impossible")
    return predictors


@kernel
def _pack(predictors: Predictors, data: np.ndarray) -> int:
    """Write the predictors to `data`, and return the number of bytes.

    Each is a varint of its settings, and then a varint for each weight of its one or two sets. The
    weights 0, +1, -1, +2 and so on, as whole numbers, are *folded* into 0, 1, 2, 3 and so on.
    """
    position = 0
    for number in range(len(predictors.settings)):
        settings = predictors.settings[number]
        header = settings[REFERENCES] + 4 * settings[HAS_COPIES] + 8 * settings[THRESHOLD]
        position = _write_varint(data, position, header)
        for weight_set in range(2 if settings[THRESHOLD] else 1):
            for index in range(INPUTS_BY_REFERENCES[settings[REFERENCES]]):
                units = int(predictors.weights[number, weight_set, index] * WEIGHT_UNIT)
                folded = 2 * units - 1 if units > 0 else -2 * units
                position = _write_varint(data, position, folded)
    return position


@kernel
def _unpack(data: np.ndarray, predictors: Predictors) -> bool:
    """Read the predictors from `data`, and return whether they are possible and are all of it."""
    position = 0
    for number in range(len(predictors.settings)):
        header, position = _read_varint(data, position)
        settings = predictors.settings[number]
        settings[REFERENCES] = header & 3
        settings[HAS_COPIES] = (header >> 2) & 1
        settings[THRESHOLD] = header >> 3
        if settings[THRESHOLD] > MOST_THRESHOLD or (number == 0 and settings[REFERENCES]):
            return False
        for weight_set in range(2 if settings[THRESHOLD] else 1):
            for index in range(INPUTS_BY_REFERENCES[settings[REFERENCES]]):
                folded, position = _read_varint(data, position)
                if folded > 2 * MOST_WEIGHT:
                    return False
                units = (folded + 1) // 2 if folded % 2 else -(folded // 2)
                # The first set is also stored as the second, which overwrites it if there is one.
                predictors.weights[number, weight_set, index] = units / WEIGHT_UNIT
                predictors.weights[number, 1, index] = units / WEIGHT_UNIT
    return position == len(data)


@part
def _write_varint(data: np.ndarray, position: int, number: int) -> int:
    """Write a varint at a position, and return the position after it."""
    while number > 0x7F:
        data[position] = number | 0x80
        number >>= 7
        position += 1
    data[position] = number
    return position + 1


@part
def _read_varint(data: np.ndarray, position: int) -> tuple[int, int]:
    """Return the varint at a position, or else `_IMPOSSIBLE`, and the position after it."""
    number = 0
    for place in range(min(_MOST_VARINT_BYTES, len(data) - position)):
        byte = int(data[position + place]) + 0  # The sum makes it an int64.
        number |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return number, position + place + 1
    return _IMPOSSIBLE, position
