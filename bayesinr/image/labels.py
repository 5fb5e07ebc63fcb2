"""Telling a map of classes or objects from a continuous-tone picture.

A label is a name, so an error of 1 is as wrong as any other. No file says that it holds labels,
so they are told by their looks, in the few windows of a picture that have the most edges:

- A map has few values, or else each of its values covers patches. Every value has one vote on
  that, so a flat background, which photos and scans have too, counts for little.
- A map's neighbouring patches have unrelated values, where a gentle slope has consecutive ones.

Taking a picture for a map costs only bytes, so a doubtful case is a map. That judgement sorts every
pixel of the windows, so a sparse look at the picture first rules out what is plainly a photo.
"""

from collections.abc import Iterable, Iterator

import numpy as np

WINDOWS = 8  # The most windows that are judged together.
_WINDOW_SIDE = 128
_SCANNED_ROWS = 1024  # About this many rows of a slice are searched for its edges.
_MOST_COLOURS = 4  # The most channels that may spell one label together.
_LEAST_AREA = 4  # A map has at least this many pixels for each value, on average.

_ALWAYS_CLASSES = 4  # So few values are no continuous tone, however they lie.
_FEW_CLASSES = 32
_PALETTE_SIZE = 256
# A value's coherence is the share of its pixels' neighbours that have it too, beyond chance. It is
# 0.5 for squares of 2 by 2 pixels.
_SMOOTH_COHERENCE = 0.6
_PATCHY_COHERENCE = 0.45
_SPECKLED_COHERENCE = 0.25
_LEAST_JUMP_SHARE = 0.35  # Squares that are numbered row by row jump at half of their edges.
_LEAST_BACKGROUND_SHARE = 0.6  # So many edges touch the background if objects lie apart.
_MOST_PIECES = 1.1  # An object is in at most this many rectangles, on average.
# A window was enlarged if no more than this share of its rows and columns differ from the last.
_ENLARGED_SHARE = 0.55

_LARGEST_TABLE = 2**19  # Values below this are ranked by a table, which is faster than sorting.
_PROBE_PITCH = 8  # The sparse look takes one pixel in this many, both down and across.
_LEAST_GRAINY_SHARE = 0.25  # A map with as much speckle as `_is_patchy` allows has about 0.1.


def is_label_map(pixels: np.ndarray) -> bool:
    """Return whether a picture of (rows, columns, channels) is a map of classes or objects."""
    if _is_plainly_continuous([pixels]):
        return False
    return _are_labels(busiest_windows(pixels[None], WINDOWS))


def label_channels(windows: list[np.ndarray], channels: list[int]) -> list[int]:
    """Return those of `channels` that hold labels, in windows of (rows, columns, channels)."""
    if 0 < len(channels) <= _MOST_COLOURS:
        if _are_labels([window[..., channels] for window in windows]):
            return channels
        if len(channels) == 1:
            return []
    labelled = [
        channel
        for channel in channels
        if _are_labels([window[..., [channel]] for window in windows])
    ]
    # The last axis of a stack of labels may have been taken for its channels.
    is_stack = len(channels) > _MOST_COLOURS and 2 * len(labelled) >= len(channels)
    return channels if is_stack else labelled


def busiest_windows(block: np.ndarray, count: int) -> list[np.ndarray]:
    """Return up to `count` windows of (slices, rows, columns, channels), with the most edges first.

    Each is (rows, columns, channels). A window of one colour is left out.
    """
    _, rows, columns, _ = block.shape
    if not block.size:
        return []
    height = min(rows, max(_WINDOW_SIDE, _WINDOW_SIDE**2 // columns))
    width = min(columns, _WINDOW_SIDE**2 // height)
    stride = min(-(-rows // _SCANNED_ROWS), _WINDOW_SIDE // 8)
    candidates = []
    for top in range(0, rows, height):
        band = block[:, top : top + height]
        scanned = _bit_patterns(band[:, ::stride])
        edges = _count_by_column(scanned[:, 1:] != scanned[:, :-1])
        edges[:, 1:] += _count_by_column(scanned[:, :, 1:] != scanned[:, :, :-1])
        totals = np.add.reduceat(edges, np.arange(0, columns, width), axis=1)
        for place in np.argsort(-totals, axis=None, kind="stable")[:count]:
            slice_number, across = np.unravel_index(place, totals.shape)
            window = band[slice_number, :, across * width : (across + 1) * width]
            candidates.append((totals[slice_number, across], window))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [window.copy() for total, window in candidates[:count] if total]


def _bit_patterns(samples: np.ndarray) -> np.ndarray:
    """Return a view of the samples as unsigned integers, in which a NaN equals itself."""
    return samples.view(f"{samples.dtype.byteorder}u{samples.itemsize}")


def _count_by_column(flags: np.ndarray) -> np.ndarray:
    """Count the true flags of (slices, rows, columns, channels), and return (slices, columns)."""
    # Summing one axis at a time, and first in a narrow type, is ten times as fast as both at once.
    return flags.sum(axis=1, dtype=np.uint16).sum(axis=2, dtype=np.int64)


def _is_plainly_continuous(regions: list[np.ndarray]) -> bool:
    """Return whether a sparse look at regions of (rows, columns, channels) rules out a map.

    It does if the pixels that it probes in the busiest windows are often grainy, and those have
    more values than speckled classes would.
    """
    probes_a_side = _WINDOW_SIDE // _PROBE_PITCH
    probe_count = 0
    grainy_counts = list[int]()
    grainy_pixels = []
    for region in regions:
        if min(region.shape[:2]) < 3:
            return False
        probed_pixels, is_grainy = _probe_grain(_bit_patterns(region))
        probe_count += is_grainy.size
        grainy_pixels.append(probed_pixels[is_grainy])
        tops, lefts = (np.arange(0, side, probes_a_side) for side in is_grainy.shape)
        by_band = np.add.reduceat(is_grainy, tops, axis=0, dtype=np.int64)
        grainy_counts += np.add.reduceat(by_band, lefts, axis=1).ravel().tolist()
    judged_count = min(probe_count, WINDOWS * probes_a_side**2)
    if sum(sorted(grainy_counts)[-WINDOWS:]) < _LEAST_GRAINY_SHARE * judged_count:
        return False
    channels = np.concatenate(grainy_pixels).T
    # Every photo comes this way. Without the counts, `np.unique` would stop to import `numpy.ma`.
    counts_by_channel = (np.unique(channel, return_counts=True)[1] for channel in channels)
    return any(len(counts) > _FEW_CLASSES for counts in counts_by_channel)


def _probe_grain(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sparse grid of a region's pixels, and (rows, columns) of whether each is *grainy*.

    A grainy pixel and its left and right neighbours have three different values, and so have it
    and its upper and lower neighbours. No pixel of a patch is grainy, nor a dot on a background.
    """
    rows, columns, _ = region.shape

    def probes(down: int, across: int) -> np.ndarray:
        """Return (channels, rows, columns) of the pixels at this offset from the grid's."""
        shifted = region[1 + down : rows - 1 + down, 1 + across : columns - 1 + across]
        return np.moveaxis(shifted[::_PROBE_PITCH, ::_PROBE_PITCH], 2, 0).copy()

    centre = probes(0, 0)
    is_grainy = np.ones(centre.shape[1:], bool)
    for before, after in ((probes(0, -1), probes(0, 1)), (probes(-1, 0), probes(1, 0))):
        is_grainy &= (before != centre).any(axis=0)
        is_grainy &= (centre != after).any(axis=0)
        is_grainy &= (before != after).any(axis=0)
    return np.moveaxis(centre, 0, 2), is_grainy


def _are_labels(windows: list[np.ndarray]) -> bool:
    """Return whether these windows of (rows, columns, channels) are from one map."""
    if not windows or not all(map(_is_whole, windows)) or _is_plainly_continuous(windows):
        return False
    labels, levels = _numbered(windows)
    count = len(levels)
    area = sum(window.size for window in labels)
    if count < 2 or area < _LEAST_AREA * count:
        return False
    if count <= _ALWAYS_CLASSES:
        return True
    if not _is_patchy(labels, levels):
        return False
    # A picture that was enlarged by repeating its samples has patches too.
    reduced = [_without_repeats(window) for window in labels]
    if sum(window.size for window in reduced) > _ENLARGED_SHARE**2 * area:
        return True
    is_coloured = levels.shape[1] > 1
    if count <= (_PALETTE_SIZE if is_coloured else _FEW_CLASSES) or _is_patchy(reduced, levels):
        return True
    return not is_coloured and all(map(_has_each_value_once, reduced))


def _is_whole(samples: np.ndarray) -> bool:
    """Return whether all the samples are whole numbers, but for any NaN."""
    return samples.dtype.kind != "f" or np.array_equal(samples, np.rint(samples), equal_nan=True)


def _numbered(windows: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Number the distinct pixel values from 0.

    Returns each window's (rows, columns) of numbers, and (numbers, channels) of *levels*: the rank
    that a number's value has in each channel.
    """
    pixels = np.concatenate([window.reshape(-1, window.shape[2]) for window in windows])
    ranks = np.stack([_ranks(channel) for channel in pixels.T], axis=1)
    numbers = ranks[:, 0]
    for channel in ranks.T[1:]:
        numbers = _ranks(numbers * (channel.max() + 1) + channel)
    levels = np.empty((numbers.max() + 1, ranks.shape[1]), np.int64)
    levels[numbers] = ranks
    ends = np.cumsum([window[..., 0].size for window in windows])
    parts = zip(np.split(numbers, ends[:-1]), windows, strict=True)
    return [part.reshape(window.shape[:2]) for part, window in parts], levels


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return for each of a row of values how many distinct values are smaller."""
    is_tabulable = values.dtype.kind in "ui" and values.min() >= 0 and values.max() < _LARGEST_TABLE
    if not is_tabulable:
        return np.unique(values, return_inverse=True)[1]
    is_present = np.zeros(int(values.max()) + 1, bool)
    is_present[values] = True
    return (is_present.cumsum() - 1)[values]


def _neighbour_pairs(labels: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield (2, pairs) of the numbers that lie side by side, or one above the other."""
    for window in labels:
        yield np.stack([window[:, :-1].ravel(), window[:, 1:].ravel()])
        yield np.stack([window[:-1].ravel(), window[1:].ravel()])


def _is_patchy(labels: list[np.ndarray], levels: np.ndarray) -> bool:
    """Return whether the numbers lie in patches, as a map's do and a slope's do not."""
    count = len(levels)
    pairs = np.concatenate([*_neighbour_pairs(labels)], axis=1)
    is_edge = pairs[0] != pairs[1]
    if not is_edge.any():
        return False
    neighbours = np.bincount(pairs.ravel(), minlength=count).clip(min=1)
    like_neighbours = 2 * np.bincount(pairs[0, ~is_edge], minlength=count)
    chance = neighbours / neighbours.sum()
    coherence = np.median((like_neighbours / neighbours - chance) / (1 - chance))
    if count <= _FEW_CLASSES and coherence >= _SMOOTH_COHERENCE:
        return True
    edges = pairs[:, is_edge]
    # Objects that lie apart on a background may be as small as one pixel.
    background = neighbours.argmax()
    lie_apart = (edges == background).any(axis=0).mean() >= _LEAST_BACKGROUND_SHARE
    if lie_apart and (coherence >= _SPECKLED_COHERENCE or all(map(_has_each_value_once, labels))):
        return True
    least_coherence = _SPECKLED_COHERENCE if count <= _FEW_CLASSES else _PATCHY_COHERENCE
    if coherence < least_coherence:
        return False
    steps = np.abs(levels[edges[0]] - levels[edges[1]]).max(axis=1)
    return bool((steps > 1).mean() >= _LEAST_JUMP_SHARE)


def _without_repeats(window: np.ndarray) -> np.ndarray:
    """Return (rows, columns) without each row and column that equals the one before it."""
    new_rows = np.append(True, (window[1:] != window[:-1]).any(axis=1))
    new_columns = np.append(True, (window[:, 1:] != window[:, :-1]).any(axis=0))
    return window[np.ix_(new_rows, new_columns)]


def _has_each_value_once(window: np.ndarray) -> bool:
    """Return whether nearly each value but the commonest is one rectangle, as an object is."""
    padded = np.pad(window, ((1, 0), (1, 0)), constant_values=-1)
    is_corner = (window != padded[1:, :-1]) & (window != padded[:-1, 1:])
    pieces = np.sort(np.unique(window[is_corner], return_counts=True)[1])[:-1]
    return bool(pieces.sum() <= _MOST_PIECES * len(pieces))
