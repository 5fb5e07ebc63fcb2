"""What the fast method's encoder and decoder share of their entropy coder.

It is rANS (Duda, 2013), in several states that take their words from one stream, as in Giesen's
"Interleaved entropy coders" (2014). Sample `n` of a wavefront has state `n % state_count`. A
*group* is as many samples as one vector of states codes at once. With the most states, two vectors
take turns, so that one need not wait for the other.

A symbol owns a range of the 2**15 *slots*, as wide as its frequency. Its two *edges* are the first
slot and the one after its last, and its *entry* is the index of the first of them in the tables.

A wavefront is coded in *passes* over its groups: one for any copies, one for the tokens, and one
for each word's worth of the bits that follow those. The functions here emit vector code.
"""

from collections.abc import Iterator
from typing import NamedTuple

from bayesinr.codecs.exact.lanes.planes import Front
from bayesinr.codecs.exact.lanes.tables import Tables
from bayesinr.kernels.lanes import I32, LANES, Int, steps
from bayesinr.kernels.words import Words, first_lanes, where

WORD_BITS = 16
LEAST_STATE = 2**WORD_BITS  # A state lies from this up to its square, and starts and ends as this.
MOST_STATES = 2 * LANES
MOST_PASSES = 4  # A sample takes at most one word in each.
# A tile's first varint is its predictors' `span - 1` times this, plus log2 of its number of states.
SPAN_FACTOR = 8


class Group(NamedTuple):
    """Samples of a wavefront that are coded at once, each by a state of its own."""

    lane: Int  # It is the first one's number in the wavefront.
    size: Int
    first_state: Int  # It is 0, or `LANES` for the second vector of states.


def groups_of(length: Int, state_count: int) -> Iterator[Group]:
    """Emit a loop over a wavefront's groups, and yield one to trace the body."""
    full_size = Int(state_count).at_most(LANES)
    for lane in steps(length, full_size):
        size = (length - lane).at_most(full_size)
        yield Group(lane, size, first_state=lane & (state_count - 1))


def widths_from(front: Front, group: Group, shift: Int) -> Words:
    """Return how many of the bits after each token of a group lie in the word from bit `shift`."""
    widths = Words.read(front.widths, group.lane).at_least(shift) - shift
    return where(first_lanes(group.size), widths.at_most(WORD_BITS), 0)


def edge_pairs(tables: Tables, entries: Iterator[Int]) -> Words:
    """Return the two edges of sixteen symbols: the first in the low 16 bits, and then the next."""
    return Words.of([tables.edges.read(entry, I32, 2) for entry in entries])


def slots_of(pairs: Words) -> tuple[Words, Words]:
    """Return each symbol's first slot and its number of slots, from its pair of edges."""
    starts = pairs.low_bits(16)
    return starts, (pairs >> 16) - starts
