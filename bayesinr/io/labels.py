"""Finding the channels of a volume that hold labels, which a bounded error must leave alone.

A label is a number that names a class or an object, so a value that is off by one is simply wrong.
`image/labels.py` judges windows of samples. This module picks them from a volume of any size.
"""

import numpy as np

from bayesinr.image.labels import WINDOWS, busiest_windows, label_channels
from bayesinr.io.layout import Samples, blocks_of, shape_of
from bayesinr.runtime.blobs import HELD_BYTES
from bayesinr.sensor import Turns

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Any first few of its multiples are spread evenly, modulo 1.
_BLOCKS_HELD = 4  # Blocks are sized so that this many of them could be held.
# More planes than this along a channel axis are spectral bands, and are judged together. One coarse
# band often looks like labels, and would make all the others exact.
_MOST_CHANNELS_APART = 8


def with_labels_exact(samples: Samples) -> Samples:
    """Return `samples` with the channels that hold labels among its exact ones.

    Where slices take turns as channels, labels in one of those make all of them exact.
    """
    channel_count = samples.values.shape[3]
    channels = [channel for channel in range(channel_count) if channel not in samples.exact]
    if not channels:
        return samples
    exact = set(samples.exact)
    for windows in _windows_by_turn(samples):
        exact.update(label_channels(windows, channels))
    return samples._replace(exact=tuple(sorted(exact)))


def _windows_by_turn(samples: Samples) -> list[list[np.ndarray]]:
    """Return some windows for each of the slices that take turns as channels.

    Of a large volume, only as many blocks are read as it takes to find enough windows with edges.
    """
    shape = shape_of(samples.values)
    period = samples.period
    turns = samples.turns
    if turns is None or turns.channels > _MOST_CHANNELS_APART:
        turns = Turns(period)
    period_bytes = period * shape.nbytes // max(shape.size[0], 1)
    periods_a_block = max(HELD_BYTES // (_BLOCKS_HELD * max(period_bytes, 1)), 1)
    blocks = list(blocks_of(shape, depth=period * periods_a_block))
    windows_a_block = -(-WINDOWS // max(len(blocks), 1))
    spread_order = np.argsort((np.arange(len(blocks)) * _GOLDEN_RATIO + 0.5) % 1)
    windows_by_turn = [list[np.ndarray]() for _ in range(turns.channels)]
    for number in spread_order:
        block = samples.values[blocks[number]]
        first = blocks[number][0].start
        slice_turns = np.array([turns.turn_of(first + place) for place in range(len(block))])
        for turn, windows in enumerate(windows_by_turn):
            if len(windows) < WINDOWS:
                planes = block if turns.channels == 1 else block[slice_turns == turn]
                windows += busiest_windows(planes, windows_a_block)
        if all(len(windows) >= WINDOWS for windows in windows_by_turn):
            break
    return windows_by_turn
