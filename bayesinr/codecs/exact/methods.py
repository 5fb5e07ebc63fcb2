"""The methods by which the `exact` codec may hold a tile, and what both directions know of them.

A *tile* is an array of (rows, columns, channels) samples, which may have slices before those. The
first byte of its data names the method.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.errors import damaged

# The learned method needs this many rows and columns. In a thinner plane, its network would have
# too few positions to work on at once.
LEAST_LEARNED_SIDE = 8


class Method(IntEnum):
    """A tile's first byte. Lower values mean Deflate, and say how its input was differenced."""

    WEBP = 4
    VERSION_2 = 5  # The predictor of the format's second version, which is now only read.
    TWO_COLOURS = 6
    ZSTD = 7
    LINEAR = 8  # Prediction by an adaptive linear filter, which is now only read.
    LEARNED = 9  # Prediction by the prior's network.
    GROUPS = 10  # Runs of channels, each of which is a tile with a method of its own.
    LANES = 11  # Prediction by fitted weights, in vector lanes.


def stacked_rows(samples: np.ndarray) -> np.ndarray:
    """Return a tile as (rows, columns, channels), with any slices one under another."""
    return samples.reshape(-1, *samples.shape[-2:])


def read_groups(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number of channels and the data of each group in a tile of the method `GROUPS`."""
    cursor = Cursor(data[1:])
    while not cursor.is_done:
        channel_count = cursor.varint()
        group_data = cursor.framed()
        is_nested = group_data[:1] == data[:1]
        if not channel_count or is_nested:
            raise damaged("its channels' groups are impossible")
        yield channel_count, group_data


def uses_method(data: bytes, method: Method) -> bool:
    """Return whether a method coded a tile, or any group of its channels."""
    if data[0] == Method.GROUPS:
        return any(group_data[0] == method for _, group_data in read_groups(data))
    return data[0] == method
