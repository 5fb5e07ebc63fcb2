"""From samples of any type to the small whole numbers that a predictor codes, and back.

A *mapping* gives each sample a number. Less the least of them, and less any low bits past
`MOST_BITS`, that is its *code*. An *exception*, such as a NaN, has the code 0 and is listed.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coding import Bound
from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.codecs.exact import remainders
from bayesinr.codecs.exact.extremes import guarded_levels, snapped_to_grid
from bayesinr.codecs.exact.floats import Cells, Grid, bits_of, grid_of, some_of
from bayesinr.codecs.exact.layout import MOST_BITS
from bayesinr.codecs.exact.shuffled import listed, take_list
from bayesinr.errors import damaged

_REPEATING_SHARE = 0.25
_RAGGED_SHARE = 0.1
_MOST_GUARDED_LEVELS = 2**17  # A table costs about a byte for each 250 levels.
_EXCEPTION_RUN_BYTES = 2  # About what it costs to enter a run of exceptions and to leave it.
_EXCEPTIONS = 4  # A flag beside the mapping. The shift is above it.
_FAR, _FAR_IF_COMMON = 64, 4  # Times the range of the other values.
_TABLE_BITS, _FLOAT_TABLE_BITS = (
    3,
    10,
)  # What ranks must gain for each value, beside its gap's bits.


class _Mapping(IntEnum):
    ITSELF = 0
    RANKS = 1
    GRID = 2
    CELLS = 3


class _Numbers(NamedTuple):
    mapping: _Mapping
    numbers: np.ndarray
    content: bytes = b""  # What undoes the mapping.
    error: int = 0  # By how much the predictor may move a number.


class Codes(NamedTuple):
    codes: np.ndarray  # In the samples' shape.
    top: int
    error: int  # By how much a code may move.
    content: bytes  # What `samples_of` needs beside them.


def _ordered(values: np.ndarray) -> np.ndarray:
    """Unsigned integers in the values' order."""
    bits, sign = bits_of(values), 1 << 8 * values.itemsize - 1
    if values.dtype.kind == "f":
        return np.where(np.signbit(values), ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def _unordered(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    sign = 1 << 8 * dtype.itemsize - 1
    if dtype.kind == "f":
        return np.where(keys >= sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)


def _packed_table(table: np.ndarray) -> bytes:
    """Return the fields of a mapping by ranks, from its `_ordered` values."""
    return listed(np.diff(table, prepend=table.dtype.type(0)))


def _as_ranks(
    values: np.ndarray, unit: float, is_on_grid: bool, is_bounded: bool
) -> _Numbers | None:
    """Where so few values occur that listing them pays. Without that, values lie `unit` apart."""
    keys = _ordered(values)
    if values.itemsize <= 2:
        table = np.flatnonzero(every := np.bincount(keys)).astype(keys.dtype)
        counts = every[table]
    else:
        table, counts = np.unique(keys, return_counts=True)
    if not 1 < len(table) < min(2**MOST_BITS - 1, len(values) / 2):
        return None
    if is_bounded:  # Ranks forgo the bound, which a run of padding far from the rest is not worth.
        starts = keys[1:][keys[1:] != keys[:-1]]
        counts = np.bincount(np.searchsorted(table, starts), minlength=len(table))
    gaps = np.diff(_unordered(table, values.dtype).astype(np.float64) if is_on_grid else table)
    sides = np.stack([np.append(gaps[0], gaps), np.append(gaps, gaps[-1])]).astype(np.float64)
    # A value far from the rest, or at a gap's edge, gains little.
    spacing = np.minimum(sides.mean(0), 2 * sides.min(0))
    gained, own = np.log2(np.maximum(spacing / unit, 0.25)), values.dtype.kind == "f"
    cost = np.maximum(gained, 0).sum() + len(table) * (_FLOAT_TABLE_BITS if own else _TABLE_BITS)
    if not gained @ counts > cost + 0.02 * counts.sum():
        return None
    content = _packed_table(table)
    if values.itemsize <= 2:
        return _Numbers(_Mapping.RANKS, ((every > 0).cumsum(dtype=np.int32) - 1)[keys], content)
    return _Numbers(_Mapping.RANKS, np.searchsorted(table, keys), content)


def _usual(samples: np.ndarray, bound: Bound) -> np.ndarray:
    """Which are no exceptions. A wide type's no-data value often lies far from all others."""
    usual = np.isfinite(samples)
    if bound.error and bound.keys:
        usual &= samples != _keys(samples.dtype, bound)
    if samples.itemsize > 2 and usual.any():
        values = samples[usual]
        low, high = values.min(), values.max()
        if len(inner := values[(values != low) & (values != high)]):
            least, most = float(inner.min()), float(inner.max())
            for end, gap in ((low, least - float(low)), (high, float(high) - most)):
                is_common = (some_of(values) == end).mean() > 0.01
                if gap > (_FAR_IF_COMMON if is_common else _FAR) * (most - least):
                    usual &= samples != end
    return usual.ravel()


def _keys(dtype: np.dtype, bound: Bound) -> np.ndarray:
    return np.array(bound.keys).astype(dtype)


def _bounded_grid(values: np.ndarray, bound: Bound, own: Grid | None) -> Grid | None:
    """`None` where the values' `own` grid, or their precision, is as coarse already."""
    ends, step = np.array([values.min(), values.max()]), 2 * bound.error
    is_whole = values.dtype.kind != "f" or (own and own[:2] == (1, 1) and not bound.is_stable)
    if is_whole:
        step = 2 * math.floor(bound.error) + 1
    largest = max(abs(float(x)) for x in ends)
    precision = largest * np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps
    least = max(float(precision), 1 if is_whole else own.step / own.divisor if own else 0)
    return Grid(step, 1, ends) if step > least else None


def _on_grid(samples: np.ndarray, usual: np.ndarray, grid: Grid) -> _Numbers:
    """Return the indices of the samples that are on `grid`, and take the others out of `usual`."""
    indices = grid.indices(np.where(usual.reshape(samples.shape), samples, grid.ends[0]))
    usual &= (bits_of(grid.values(indices)) == bits_of(samples)).ravel()
    return _Numbers(_Mapping.GRID, indices.ravel()[usual], grid.pack())


def _of_snapped(snapped: np.ndarray, usual: np.ndarray, grid: Grid) -> _Numbers:
    """Return the numbers of samples that are mostly on `grid`, and set `usual` to match.

    Those that are off it are exceptions, unless a table of all the values costs less.
    """
    is_finite = np.isfinite(snapped).ravel()
    by_grid = _on_grid(snapped, usual, grid)
    is_listed = is_finite & ~usual
    runs = np.count_nonzero(is_listed[1:] & ~is_listed[:-1])
    keys = _ordered(snapped.ravel()[is_finite])
    table = np.unique(keys)
    content = _packed_table(table)
    is_cheaper = len(content) <= len(by_grid.content) + _EXCEPTION_RUN_BYTES * runs
    if not is_cheaper or len(table) >= 2**MOST_BITS - 1:
        return by_grid
    usual[:] = is_finite
    return _Numbers(_Mapping.RANKS, np.searchsorted(table, keys), content)


def _as_guarded(values: np.ndarray, bound: Bound) -> _Numbers | None:
    """Return codes that the predictor may move, unless none can move or their table is long."""
    least = values.min()
    greatest = values.max()
    inner = values[(values != least) & (values != greatest)]
    if not len(inner):
        return None
    span = int(inner.max()) - int(inner.min())
    error = min(int(bound.error), span)
    if span + 4 * error > _MOST_GUARDED_LEVELS:
        return None
    codes, table = guarded_levels(values, error)
    return _Numbers(_Mapping.RANKS, codes, _packed_table(_ordered(table)), error)


def _repeats(samples: np.ndarray, error: float) -> bool:
    """Whether an edge is often followed by the very same value, as in a band that was enlarged.

    Only a fixed grid keeps such values the same.
    """
    steps = np.abs(np.diff(samples[:, :: samples.shape[1] // 16 | 1].astype(np.int64), axis=2))
    after_edges = steps[:, :, 1:][steps[:, :, :-1] > 2 * error + 1]
    return bool(np.count_nonzero(after_edges == 0) > _REPEATING_SHARE * len(after_edges))


def _has_ragged_extremes(samples: np.ndarray) -> bool:
    """Return whether the rows often enter and leave an extreme, as clipped noise does.

    Saying where that happens is then most of the cost, which is less on a fixed grid.
    """
    is_extreme = (samples == samples.min()) | (samples == samples.max())
    changes = np.count_nonzero(is_extreme[:, :, 1:] != is_extreme[:, :, :-1])
    return bool(changes > _RAGGED_SHARE * samples.size)


def _quantised(
    samples: np.ndarray, usual: np.ndarray, grid: Grid, bound: Bound
) -> tuple[np.ndarray, _Numbers]:
    """Return the samples as the exceptions will list them, and the numbers of the `usual` ones."""
    # Moving each sample towards its prediction gives smaller files than a fixed grid does.
    needs_grid = samples.dtype.kind == "f" or bound.keys or bound.is_stable or not usual.all()
    if not needs_grid and not _repeats(samples, bound.error) and not _has_ragged_extremes(samples):
        guarded = _as_guarded(samples.ravel(), bound)
        if guarded:
            return samples, guarded
    snapped = snapped_to_grid(samples, grid, bound.error, bound.keys)
    return snapped, _of_snapped(snapped, usual, grid)


def _numbers_of(
    samples: np.ndarray, usual: np.ndarray, bound: Bound
) -> tuple[np.ndarray, _Numbers]:
    """Return the samples as the exceptions will list them, and the numbers of the `usual` ones.

    `usual` is changed in place where the mapping has other exceptions.
    """
    values = samples.ravel() if usual.all() else samples.ravel()[usual]
    if not len(values):
        return samples, _Numbers(_Mapping.ITSELF, np.zeros(0, np.int32))
    is_float = values.dtype.kind == "f"
    exact_grid = grid_of(values) if is_float else None
    coarse_grid = _bounded_grid(values, bound, exact_grid) if bound.error else None
    grid = coarse_grid or exact_grid
    unit = grid.step / grid.divisor if grid else 1
    ranks = _as_ranks(values, unit, bool(grid) or not is_float, bool(coarse_grid))
    if ranks:
        return samples, ranks
    if coarse_grid:
        return _quantised(samples, usual, coarse_grid, bound)
    if exact_grid:
        return samples, _on_grid(samples, usual, exact_grid)
    if is_float:
        return samples, _Numbers(_Mapping.CELLS, *Cells.of(values).split(values))
    numbers = values.astype(np.int32 if values.itemsize <= 2 else np.int64)
    return samples, _Numbers(_Mapping.ITSELF, numbers)


@np.errstate(all="ignore")
def codes_of(samples: np.ndarray, bound: Bound) -> Codes:
    usual = _usual(samples, bound)
    samples, (mapping, numbers, content, error) = _numbers_of(samples, usual, bound)
    low, high = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, 0)
    shift, has_exceptions = max((high - low + 1).bit_length() - MOST_BITS, 0), not usual.all()
    codes, top = numbers - low, high - low >> shift
    if shift:
        content = remainders.packed(bits_of(codes), np.full(len(codes), shift)) + content
        codes = bits_of(codes) >> shift
    codes = codes.astype(np.int32, copy=False)
    if has_exceptions:
        every, content = np.zeros(samples.size, np.int32), content + listed(samples.ravel()[~usual])
        every[usual] = codes + 1
        codes, top = every, top + 1
    return Codes(
        codes.reshape(samples.shape),
        top,
        min(error, top),
        _head(mapping, has_exceptions, shift, low) + content,
    )


def _head(mapping: _Mapping, has_exceptions: bool, shift: int, low: int) -> bytes:
    least = low.to_bytes(min((low.bit_length() + 8) // 8, 8) * bool(low), "little", signed=True)
    return varint(mapping | _EXCEPTIONS * has_exceptions | shift << 3) + framed(least)


def _values_of(mapping: int, numbers: np.ndarray, cursor: Cursor, dtype: np.dtype) -> np.ndarray:
    if mapping == _Mapping.RANKS:
        steps = take_list(cursor, np.dtype(f"u{dtype.itemsize}"), 2**MOST_BITS)
        return _unordered(steps.cumsum(dtype=steps.dtype), dtype).take(
            numbers.clip(0, len(steps) - 1)
        )
    if mapping == _Mapping.GRID:
        return Grid.take(cursor, dtype).values(numbers)
    if mapping == _Mapping.CELLS and dtype.kind == "f":
        return Cells.joined(numbers.astype(np.int64), cursor, dtype)
    return numbers.astype(dtype)


@np.errstate(all="ignore")
def samples_of(codes: np.ndarray, content: bytes, dtype: np.dtype) -> np.ndarray:
    flags, least = (cursor := Cursor(content)).varint(), cursor.framed()
    if (shift := flags >> 3) > 64 - MOST_BITS + 1 or len(least) > 8:
        raise damaged("its mapping of values is impossible")
    numbers, low = codes.ravel(), int.from_bytes(least, "little", signed=True)
    if flags & _EXCEPTIONS:
        numbers = numbers[usual := numbers > 0] - 1
    if shift or len(least) > 3:
        numbers = numbers.astype(np.int64) << shift
    if shift:
        numbers += remainders.take(cursor, np.full(len(numbers), shift))
    values = _values_of(flags & 3, numbers + low, cursor, dtype)
    if flags & _EXCEPTIONS:
        others = take_list(cursor, dtype, codes.size)
        if len(others) + len(values) != codes.size:
            raise damaged("its exceptions do not fit its samples")
        samples = np.empty(codes.size, dtype)
        samples[usual], samples[~usual], values = values, others, samples
    if not cursor.is_done:
        raise damaged("it has bytes left over")
    return values.reshape(codes.shape)
