"""The tables that learn how often each of the fast method's symbols occurs in each context.

A context's *counts* start from a prior that both sides compute, so no table is sent. Both sides
turn them into *edges*, the cumulative frequencies, at growing intervals. A context's edges fill one
vector, so the decoder finds a symbol by one comparison. Its *countdown* is how many more symbols it
counts before its edges are *refreshed* from its counts.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.lanes.planes import Front, Wavefront
from bayesinr.codecs.exact.lanes.tokens import (
    CANDIDATES,
    CONTEXTS,
    DARK_QUARTERS,
    FINE_LEVELS,
    FIRST_COPY_CONTEXT,
    FIRST_DARK_CONTEXT,
    FIRST_ERROR_CONTEXT,
    FRACTIONS,
    IDLE,
    LEVELS,
    NO_COPY,
    TOKENS,
    token_edges,
)
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.lanes import AnyArray, aligned_zeros

PROBABILITY_BITS = 15
ROW = TOKENS + 1  # A context has so many edges. Its counts are followed by its countdown.
_COUNTDOWN = TOKENS

_INCREMENT = 256  # A symbol adds this to its count, so the prior can have fractions of one.
_TOKEN_PRIOR = 96 * _INCREMENT  # It is the sum of a context's first counts.
_COPY_PRIOR = _INCREMENT // 8  # It is each copy's first count.
_MOST_TOTAL = 2048 * _INCREMENT  # Counts are halved beyond this, so that they follow the picture.
_LONGEST_INTERVAL = 256  # A context is refreshed after at most so many symbols.
# Counting takes as long as coding. So after a tile's first samples, only some wavefronts are
# counted. Their stride is odd, so that they cross all the columns.
_ALL_COUNTED = 2**16
_COUNTED_STRIDE = 3


class Tables(NamedTuple):
    """The flat tables of all the contexts, with `ROW` entries for each."""

    edges: AnyArray  # They are uint16. Symbol `n` has the *slots* from edge `n` to edge `n + 1`.
    counts: AnyArray  # They are uint32.


def new_tables(*, has_copies: bool) -> Tables:
    """Return tables that have learned nothing. They have contexts of copies only if asked."""
    prior = _prior_tables()
    length = (CONTEXTS if has_copies else FIRST_COPY_CONTEXT) * ROW
    edges = aligned_zeros((length,), np.uint16)
    edges[:] = prior.edges[:length]
    return Tables(edges, prior.counts[:length].copy())


@cache
def _prior_tables() -> Tables:
    """Return the tables that every tile starts from."""
    counts = np.zeros((CONTEXTS, ROW), np.uint32)
    counts[IDLE, 0] = _INCREMENT
    counts[FIRST_ERROR_CONTEXT:FIRST_COPY_CONTEXT, : TOKENS - 1] = _prior_counts()
    # A dark context starts as its level does with the second fraction.
    fine_counts = counts[FIRST_ERROR_CONTEXT + 1 :: FRACTIONS][:FINE_LEVELS]
    counts[FIRST_DARK_CONTEXT:FIRST_ERROR_CONTEXT] = fine_counts.repeat(DARK_QUARTERS, 0)
    counts[FIRST_COPY_CONTEXT:, : CANDIDATES + 1] = _COPY_PRIOR
    tables = Tables(np.zeros(counts.size, np.uint16), counts.ravel())
    _refresh_all(tables)
    return tables


def _prior_counts() -> np.ndarray:
    """Return each context's first counts of all tokens but the last, by Student's t distribution.

    They are found in float64, by lone IEEE operations, so all machines agree.
    """
    levels, fractions = np.divmod(np.arange(LEVELS * FRACTIONS)[:, None], FRACTIONS)
    # In steps. A level is an exponent and two bits of a mantissa, and level 0 is a sixteenth.
    spreads = ((4 + levels % 4) << (levels // 4)) / 64
    edges = token_edges(levels)
    starts = edges[:, :-1]
    widths = np.diff(edges)
    # An odd folded error lies on the mean's side of the rounded mean, and an even one on the other.
    shifts = np.where((levels < FINE_LEVELS) & (widths == 1), (3 - 2 * fractions) / 16, 0)
    middles = (2 * starts + widths) / 4  # In steps. Folding has doubled the errors.
    distances = (middles + np.where(starts % 2, shifts, -shifts)) / spreads
    # With 7 degrees of freedom, the density is proportional to `(distance**2 + 7) ** -4`.
    bases = distances * distances + 7
    squares = bases * bases
    masses = widths / (squares * squares)
    totals = masses.cumsum(1)[:, -1:]  # Unlike a sum, this adds them in order.
    return np.floor(masses / totals * _TOKEN_PRIOR).astype(np.uint32)


@kernel
def _refresh_all(tables: Tables) -> None:
    """Set the edges and the countdown of every context from its counts."""
    for context in range(CONTEXTS):
        _refresh(tables.edges, tables.counts, context)


@kernel
def _refresh(edges: np.ndarray, counts: np.ndarray, context: int) -> None:
    """Set a context's edges and its countdown from its counts, and halve those if they are many."""
    symbols = TOKENS if context < FIRST_COPY_CONTEXT else CANDIDATES + 1
    if context == IDLE:
        symbols = 1
    row_edges = edges[context * ROW :]
    row_counts = counts[context * ROW :]
    total = 0
    for symbol in range(TOKENS):
        total += row_counts[symbol]
    # Each symbol has one slot, and its share of the others. The scale has 32 bits after its point.
    scale = ((2**PROBABILITY_BITS - symbols) << 32) // total
    below = 0
    for symbol in range(symbols):
        row_edges[symbol] = symbol + ((below * scale) >> 32)
        below += row_counts[symbol]
    for symbol in range(symbols, ROW):
        row_edges[symbol] = 2**PROBABILITY_BITS
    if total > _MOST_TOTAL:
        for symbol in range(TOKENS):
            row_counts[symbol] >>= 1
    # The next refresh comes when the counts have grown by about a quarter.
    row_counts[_COUNTDOWN] = min(total // (4 * _INCREMENT) + 1, _LONGEST_INTERVAL)


@part
def count_front(
    tables: Tables, front: Front, wavefront: Wavefront, has_copies: bool, samples_before: int
) -> None:
    """Count a coded wavefront's symbols, if it is one of those that are counted."""
    if samples_before >= _ALL_COUNTED and wavefront.number % _COUNTED_STRIDE:
        return
    if has_copies:
        for lane in range(wavefront.length):
            _count(tables, front.patterns[lane], front.copies[lane])
            if front.copies[lane] == NO_COPY:
                _count(tables, front.contexts[lane], front.tokens[lane])
    else:
        for lane in range(wavefront.length):
            _count(tables, front.contexts[lane], front.tokens[lane])


@part
def _count(tables: Tables, context: int, symbol: int) -> None:
    """Count a symbol in a context, and refresh the context's edges if that is due."""
    row = context * ROW
    tables.counts[row + symbol] += _INCREMENT
    countdown = np.uint32(tables.counts[row + _COUNTDOWN] - 1)
    tables.counts[row + _COUNTDOWN] = countdown
    if countdown == 0:
        _refresh(tables.edges, tables.counts, context + 0)  # The sum makes it an int64.
