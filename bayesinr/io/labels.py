"""Finding the channels of a volume that hold labels, which a bound must leave alone."""

import numpy as np

from bayesinr.image.labels import WINDOWS, busiest_windows, label_channels
from bayesinr.io.layout import Samples, blocks_of, shape_of
from bayesinr.runtime.blobs import HELD_BYTES

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Any first few of its multiples are spread evenly, modulo 1.


def with_labels_exact(samples: Samples) -> Samples:
    """Return `samples` with the channels that hold labels among its exact ones.

    Where slices take turns as channels, labels in one of those make all of them exact.
    """
    channels = [n for n in range(samples.values.shape[3]) if n not in samples.exact]
    if not channels:
        return samples
    labelled = set[int]()
    for windows in _windows_by_turn(samples):
        labelled.update(label_channels(windows, channels))
    return samples._replace(exact=tuple(sorted({*samples.exact, *labelled})))


def _windows_by_turn(samples: Samples) -> list[list[np.ndarray]]:
    """Return some windows for each of the slices that take turns as channels.

    Of a large volume, only as many blocks are read as it takes to find enough windows with edges.
    """
    shape = shape_of(samples.values)
    period = samples.period
    period_bytes = period * shape.nbytes // max(shape.size[0], 1)
    depth = period * max(HELD_BYTES // (4 * max(period_bytes, 1)), 1)
    blocks = [*blocks_of(shape, depth)]
    count = -(-WINDOWS // max(len(blocks), 1))
    turns = [list[np.ndarray]() for _ in range(period)]
    for number in np.argsort((np.arange(len(blocks)) * _GOLDEN_RATIO + 0.5) % 1):
        block = samples.values[blocks[number]]
        for turn, windows in enumerate(turns):
            if len(windows) < WINDOWS:
                windows += busiest_windows(block[turn::period], count)
        if all(len(windows) >= WINDOWS for windows in turns):
            break
    return turns
