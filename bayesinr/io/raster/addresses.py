"""Erasing the offsets of a file's chunks from its remainder, where its own index repeats them.

HDF5 lists each chunk's *address*, which is its offset from the file's origin, as eight bytes with
the lowest first. Deflate needs two or three bytes for each. A layout has those offsets anyway, so
it turns the addresses into zeros and records only their *places*, which follow at even steps.

No index is parsed. An address is simply searched for, and a match by chance does no harm.
"""

from collections.abc import Sequence

import numpy as np

_ADDRESS = np.dtype("<u8")
_BLOCK_BYTES = 2**20  # The remainder is searched a block at a time, which bounds the memory.
NOWHERE = 0  # The place of an address that is not erased. No index lies at the very start.


def places_of(addresses: Sequence[int], remainder: bytes) -> list[int]:
    """Return where each of some distinct addresses first stands in a remainder, or `NOWHERE`."""
    order = np.argsort(addresses)
    wanted = np.array(addresses, _ADDRESS)[order]
    places = np.full(len(wanted), NOWHERE)
    count = max(len(remainder) - _ADDRESS.itemsize + 1, 0)
    words = np.ndarray(count, _ADDRESS, remainder, strides=1)  # One starts at every byte.
    for start in reversed(range(1, count, _BLOCK_BYTES)):
        block = words[start : start + _BLOCK_BYTES]
        candidates = np.flatnonzero((wanted[0] <= block) & (block <= wanted[-1]))
        ranks = np.searchsorted(wanted, block[candidates])
        is_match = wanted[ranks] == block[candidates]
        matched_ranks, firsts = np.unique(ranks[is_match], return_index=True)
        places[order[matched_ranks]] = start + candidates[is_match][firsts]
    return places.tolist()


def toggled(remainder: bytes, addresses: Sequence[int], places: Sequence[int]) -> bytes:
    """Return a remainder with each address erased at its place, or put back if it was erased.

    It raises `ValueError` if an address does not fit its place.
    """
    changed = bytearray(remainder)
    for address, place in zip(addresses, places, strict=True):
        if place == NOWHERE:
            continue
        end = place + _ADDRESS.itemsize
        if place < 0 or end > len(changed) or not 0 <= address < 2**64:
            raise ValueError("an address does not fit its place")
        word = int.from_bytes(changed[place:end], "little") ^ address
        changed[place:end] = word.to_bytes(_ADDRESS.itemsize, "little")
    return bytes(changed)
