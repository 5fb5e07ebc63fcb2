"""One tile of samples, as they are or within a bound, by whichever method is smallest.

A tile is (rows, columns, channels), or has slices before those. Its first byte names the method.
"""

import math
import zlib
from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby

import numpy as np

from bayesinr.bitstream.coding import LOSSLESS, Bound
from bayesinr.bitstream.deflate import RAW, deflate
from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.codecs.exact import simple
from bayesinr.codecs.exact.config import LAYERS
from bayesinr.codecs.exact.shuffled import as_zstd, from_zstd
from bayesinr.codecs.job import Coding
from bayesinr.errors import FormatError, damaged

_THOROUGH_PIXELS = 2**19  # WebP's best effort takes seconds on this many.
_MOST_WEBP_PIXELS = 2**24  # It takes about 30 bytes of memory for each.
_SAMPLE_PIXELS, _SAMPLE_SHARE, _STRIPS = 2**13, 32, 4
_LEAST_SIDE = 8  # In a thinner plane, the network has too few sites to work on at once.
_SMALL_BYTES = 2**12
_FLAT_SHARE, _WORTH_THE_TILES = 0.7, 0.999


class Method(IntEnum):
    """Below these, the byte says how Deflate's input was differenced."""

    WEBP = 4
    VERSION_2 = 5
    TWO_COLOURS = 6
    ZSTD = 7
    LINEAR = 8
    LEARNED = 9
    GROUPS = 10


def _rows(samples: np.ndarray) -> np.ndarray:
    """With its slices one under another."""
    return samples.reshape(-1, *samples.shape[-2:])


def _sample(rows: np.ndarray) -> np.ndarray:
    """A few strips along the longer side, spread over the picture."""
    height, width = rows.shape[:2]
    count = max(_SAMPLE_PIXELS // width, height // _SAMPLE_SHARE, 4 * _STRIPS) // _STRIPS
    if count * _STRIPS >= height:
        return rows[:, : max(width // 8, _SAMPLE_PIXELS // height, 1)]
    starts = (np.arange(_STRIPS) + 0.5) * (height - count) / _STRIPS
    return np.concatenate([rows[start : start + count] for start in starts.astype(int)])


def _as_deflate(rows: np.ndarray) -> bytes:
    sample = _sample(rows)
    axes = min(range(4), key=lambda x: len(deflate(simple.differenced(sample, x))))
    return bytes([axes]) + deflate(simple.differenced(rows, axes))


def _as_predicted(samples: np.ndarray, coding: Coding, bound: Bound, period: int) -> bytes:
    from bayesinr.codecs.exact.predicted import as_predicted

    samples = samples.reshape(-1, *samples.shape[-3:])
    if coding.is_fast or min(samples.shape[1:3]) < _LEAST_SIDE:
        return bytes([Method.LINEAR]) + as_predicted(samples, bound, period, None)
    return bytes([Method.LEARNED]) + as_predicted(samples, bound, period, _layers(coding))


def _layers(coding: Coding) -> list[np.ndarray]:
    return [coding.prior().tensors[name] for name in LAYERS]


def _rough_bytes(sample: np.ndarray) -> int:
    return min(len(zlib.compress(simple.differenced(sample, x), 1, RAW)) for x in (0, 2))


def might_fit(samples: np.ndarray, limit: int) -> bool:
    """Whether `pack` is worth a try. For a photo, this says no in a few milliseconds."""
    sample = _sample(samples)
    scale, rough = samples.size / sample.size, _rough_bytes(sample)
    if (rough - 200) * scale > 10 * limit:
        return False
    nearer = len(simple.as_webp(sample)) if simple.suits_webp(sample) else 0.7 * rough
    is_drawn = 4 * rough < sample.size  # A drawing repeats itself further than a sample shows.
    return (nearer - 100) * scale < (5 if is_drawn else 1.6) * limit


def _is_flat(sample: np.ndarray) -> bool:
    """Whether most pixels are like the one to their left or the one above, as a drawing's are."""
    own = sample[1:, 1:]
    same = (own == sample[1:, :-1]).all(2) | (own == sample[:-1, 1:]).all(2)
    return not same.size or same.mean() > _FLAT_SHARE


def _unpredicted(rows: np.ndarray, size: int, coding: Coding, rival: float) -> Iterator[bytes]:
    """By those methods that may come below `size` bytes, for samples that repeat or are noise."""
    sample, quick = _sample(rows), math.inf
    scale, is_plain = rows.size / sample.size, 3 * size < rows.nbytes
    if rows.nbytes <= _SMALL_BYTES or (is_plain and _rough_bytes(sample) * scale < 1.5 * size):
        yield _as_deflate(rows)
    if coding.has_zstd:
        yield (made := bytes([Method.ZSTD]) + as_zstd(rows, 3))
        if (quick := len(made)) < (1.5 if is_plain else 1.08) * size:
            yield made[:1] + as_zstd(rows, 9 if coding.is_fast else 19)
    if not simple.suits_webp(rows) or rows[..., 0].size > _MOST_WEBP_PIXELS:
        return
    if not (is_plain or quick < 1.3 * size):
        return
    if quick < 1.3 * size or _is_flat(sample) or (len(simple.as_webp(sample)) - 100) * scale < size:
        yield (made := bytes([Method.WEBP]) + simple.as_webp(rows))
        least = min(len(made), size, quick)
        is_near = len(made) < 1.3 * least and 0.8 * least < rival and 4 * least < rows.size
        if is_near and rows[..., 0].size <= _THOROUGH_PIXELS:
            yield made[:1] + simple.as_webp(rows, method=6, quality=100)


def smaller_unpredicted(samples: np.ndarray, size: int, coding: Coding) -> bytes | None:
    """Several tiles as one, if that is below their `size`, as it may be for a drawing or floats."""
    rows = _rows(samples)
    is_drawn = simple.suits_webp(rows) and _is_flat(_sample(rows))
    if not is_drawn and rows.dtype.kind != "f":
        return None
    made = min(_unpredicted(rows, size, coding, math.inf), key=len, default=None)
    return made if made and len(made) < _WORTH_THE_TILES * size else None


def pack(
    samples: np.ndarray,
    coding: Coding,
    bound: Bound = LOSSLESS,
    *,
    period: int = 1,
    rival: float = 0,
) -> bytes:
    """Each `period` slices are the channels of one moment or depth.

    WebP takes its slowest effort where that may bring a drawing below `rival` bytes.
    """
    channels = range(samples.shape[-1])
    runs = [[*x] for _, x in groupby(channels, lambda n: bool(bound.error) and n in bound.exact)]
    if len(runs) > 1:
        parts = [slice(run[0], run[-1] + 1) for run in runs]
        made = (pack(samples[..., x], coding, bound.of_channels(x), period=period) for x in parts)
        groups = (varint(len(run)) + framed(x) for run, x in zip(runs, made, strict=True))
        return bytes([Method.GROUPS]) + b"".join(groups)
    samples = np.ascontiguousarray(samples)
    if (best := simple.as_two_colours(rows := _rows(samples))) is None:
        best = _as_predicted(samples, coding, LOSSLESS if bound.exact else bound, period)
    elif len(best := bytes([Method.TWO_COLOURS]) + best) < 20 + 2 * rows[0, 0].nbytes:
        return best
    return min([best, *_unpredicted(rows, len(best), coding, rival)], key=len)


def _groups(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each one's channels and bytes."""
    cursor = Cursor(data[1:])
    while not cursor.is_done:
        channels, own = cursor.varint(), cursor.framed()
        if not channels or own[:1] == data[:1]:
            raise damaged("its channels' groups are impossible")
        yield channels, own


def is_learned(data: bytes) -> bool:
    """Whether it needs the prior."""
    parts = [x for _, x in _groups(data)] if data[0] == Method.GROUPS else [data]
    return any(x[0] == Method.LEARNED for x in parts)


def unpack(
    data: bytes, shape: tuple[int, ...], dtype: np.dtype, name: str, coding: Coding
) -> np.ndarray:
    """`name` says in an error what the samples are."""
    (method,), like = Cursor(data).take(1), np.broadcast_to(np.zeros((), dtype), shape)
    rows, rest = _rows(like), data[1:]
    if method < Method.WEBP:
        samples = simple.from_deflate(rest, method, rows, name)
    elif method == Method.WEBP:
        samples = simple.from_webp(rest, rows, name)
    elif method == Method.TWO_COLOURS:
        samples = simple.from_two_colours(rest, rows)
    elif method == Method.ZSTD:
        samples = from_zstd(rest, like.size, dtype)
    elif method == Method.GROUPS:
        groups = [*_groups(data)]
        if sum(count for count, _ in groups) != shape[-1]:
            raise damaged("its channels' groups are impossible")
        parts = [unpack(x, (*shape[:-1], count), dtype, name, coding) for count, x in groups]
        samples = np.concatenate(parts, -1)
    elif method in list(Method):
        from bayesinr.codecs.exact.predicted import from_predicted, from_version_2

        if method == Method.VERSION_2:
            return from_version_2(rest, rows, name).reshape(shape)
        if method == Method.LEARNED and min(shape[-3:-1]) < _LEAST_SIDE:
            raise damaged(f"its {name} does not fit the picture")
        layers = _layers(coding) if method == Method.LEARNED else None
        samples = from_predicted(rest, like.reshape(-1, *shape[-3:]), layers)
    else:
        raise FormatError(f"its {name} is coded in a newer way, or damaged; upgrade bayesinr")
    return samples.reshape(shape)
