"""The symbols of the fast method, and the numbers of their contexts.

A *folded error* is a prediction's error as a number from 0 up. It is coded as a *token*, which
names a range, and then some bits that place it within the range. Where errors are large, all ranges
are wider, so that a few tokens serve at every scale. The other kind of symbol is a *copy*: the
number of the candidate that a code equals, or `NO_COPY` for none.
"""

import numpy as np

from bayesinr.kernels.lanes import Int
from bayesinr.kernels.words import Words, where

TOKENS = 31
# The first tokens stand for themselves, and the next for half an octave each. After the last, the
# whole folded error is stored.
_PLAIN_TOKENS = 16
_ESCAPE = TOKENS - 1
# Token `n` of half an octave starts at binary 10 or 11, and is followed by `n // 2` less this many
# bits. So token 16 starts at 2 << 3, where the plain ones stop.
_WIDTH_OFFSET = 5
CANDIDATES = 4
NO_COPY = CANDIDATES

# The idle context has one certain symbol, so coding it changes nothing. It is for unused lanes.
IDLE = 0
# A context of tokens is a *level*, which is a quarter octave of the expected error, and a
# *fraction*, which says how far the mean lies from a whole number. Only the fine levels have one.
LEAST_SPREAD = 1 / 16
LEVELS = 96
FINE_LEVELS = 22
FRACTIONS = 4
# Counts of a few photons are lopsided, as they cannot fall below 0. So where a fine level's mean is
# *dark*, its context has the mean itself in place of the fraction, in so many quarters.
DARK_QUARTERS = 8
FIRST_DARK_CONTEXT = 1
FIRST_ERROR_CONTEXT = FIRST_DARK_CONTEXT + FINE_LEVELS * DARK_QUARTERS
# The ranges double with each octave of levels after this, so the tokens keep a mean of 3 to 6.
_FIRST_WIDE_LEVEL = 21
FIRST_COPY_CONTEXT = FIRST_ERROR_CONTEXT + LEVELS * FRACTIONS
CONTEXTS = FIRST_COPY_CONTEXT + 2**11  # The context of a copy is a pattern of eleven bits.


def most_bits_of(top: int, bound: int) -> int:
    """Return the most bits that a folded error can have, for codes from 0 to `top`."""
    return (2 * ((top + bound) // (2 * bound + 1))).bit_length()


def token_edges(levels: np.ndarray) -> np.ndarray:
    """Return, for a column of levels, the least folded error that each token's range would have."""
    wide_tokens = np.arange(_PLAIN_TOKENS, TOKENS)
    wide_edges = (2 + wide_tokens % 2) << (wide_tokens // 2 - _WIDTH_OFFSET)
    edges = np.append(np.arange(_PLAIN_TOKENS), wide_edges)
    low_bits = np.maximum(levels - _FIRST_WIDE_LEVEL, 0) // 4  # An octave has four levels.
    return np.left_shift(edges, low_bits)


def tokens_of(folded: Words, contexts: Words) -> Words:
    """Return the tokens of folded errors in these contexts."""
    high = folded >> _low_bits(contexts)
    # The logarithm of 16, in half octaves, is 8. The sum makes that token 16.
    half_octaves = Words.logarithm(high.as_floats(), 1) + _PLAIN_TOKENS // 2
    return where(high < _PLAIN_TOKENS, high, half_octaves.at_most(_ESCAPE))


def range_of(tokens: Words, contexts: Words, most_bits: Int) -> tuple[Words, Words]:
    """Return each token's least folded error, and the width of the bits that are added to it."""
    is_plain = tokens < _PLAIN_TOKENS
    widths = where(is_plain, 0, (tokens >> 1) - _WIDTH_OFFSET) + _low_bits(contexts)
    starts = where(is_plain, tokens, (tokens & 1) + 2) << widths
    has_range = tokens < _ESCAPE
    return where(has_range, starts, 0), where(has_range, widths.at_most(most_bits), most_bits)


def _low_bits(contexts: Words) -> Words:
    """Return how many low bits of a folded error these contexts leave out of its token."""
    first_wide = FIRST_ERROR_CONTEXT + _FIRST_WIDE_LEVEL * FRACTIONS
    return (contexts.at_least(first_wide) - first_wide) >> 4  # An octave has sixteen contexts.
