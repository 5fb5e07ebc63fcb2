"""Relative entropy coding's trellis search on a device: `entropy/viterbi.py`, for many at once.

A message is sequential, so it is cut into segments. A short search around each cut, free at both
ends, finds the state that the best path has there. Then each segment is searched between its two.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.entropy.message import MOST_SHIFT, Message, Tails
from bayesinr.entropy.viterbi import Search, value_tables
from bayesinr.runtime.devices import batch_bytes

_SEGMENT_BITS = 1024
_MERGING_STATES = 5  # Paths have merged this many states' bits from a free end.
_NEVER = 1e30


class _Span(NamedTuple):
    message: Message
    terms: np.ndarray
    places: slice
    first: tuple[int, int] = (0, 0)  # The bits of the state before it that are known, and those.
    last: int = -1  # The state after it, if that is known.

    def steps(self) -> np.ndarray:
        """(steps, 6): whether a bit shifts in, and then any weight's shift, offset and terms."""
        shifts = self.message.shifts[self.places]
        ends = np.maximum(shifts, 1).cumsum()
        steps = np.zeros((ends[-1], 6), np.float32)
        steps[:, 0] = (shifts > 0).repeat(np.maximum(shifts, 1))
        own = shifts, self.message.offsets[self.places], self.terms[self.places]
        steps[ends - 1, 1:] = np.column_stack(own)
        return steps


@lru_cache(maxsize=2)
def _tables(state_bits: int, tails: Tails, device: torch.device) -> tuple[Tensor, Tensor]:
    """All values, and (shifts, states): where a state's lies, before a weight's offset."""
    (values, starts, strides), state = value_tables(state_bits, tails), np.arange(1 << state_bits)
    new, old = np.divmod(state, 1 << state_bits - np.arange(MOST_SHIFT + 1)[:, None])
    places = (starts[:, None] + new * strides[:, None] + old).astype(np.int32)
    return torch.from_numpy(values).to(device), torch.from_numpy(places).to(device)


def best_bits(steps: Tensor, ends: Tensor, state_bits: int, tails: Tails) -> Tensor:
    """(state_bits + steps, spans): the first state's bits, and the newest bit after each step.

    `steps` is (steps, spans, 6), and `ends` is (3, spans), as a `_Span` has them.
    """
    (values, places), (known, first, last) = (
        _tables(state_bits, tails, steps.device),
        ends[..., None],
    )
    states, half = torch.arange(1 << state_bits, device=steps.device), 1 << state_bits - 1
    costs, trail = _NEVER * (states & known != first).float(), []
    shifts_in, whole = steps[..., :1] > 0, steps[..., 1:3].int()
    for is_shift, (shift, offset), terms in zip(shifts_in, whole.mT, steps[..., 3:], strict=True):
        even, odd = costs[:, ::2], costs[:, 1::2]  # A state's oldest bit is its lowest.
        trail.append(odd < even)
        costs = torch.where(
            is_shift[..., None], even.minimum(odd)[:, None], costs.unflatten(1, (2, -1))
        )
        at = places.index_select(0, shift).add_(offset[:, None])
        value = values.index_select(0, at.flatten()).view_as(at)
        square, linear, constant = terms.split(1, 1)
        costs = (
            costs.flatten(1).add_(constant).addcmul_(torch.addcmul(linear, square, value), value)
        )
    state, newest = torch.where(last < 0, costs.argmin(1, keepdim=True), last), []
    for is_shift, oldest in zip(shifts_in.flip(0), reversed(trail), strict=True):
        newest.append(state // half)
        state = torch.where(is_shift, 2 * (state % half) + oldest.gather(1, state % half), state)
    return torch.cat([state >> states[:state_bits] & 1, *newest[::-1]], 1).T.to(torch.uint8)


def _searched(spans: list[_Span], device: torch.device) -> list[np.ndarray]:
    """Each one's bits: those of the state before it, and all that its weights shift in."""
    if not spans:
        return []
    own, length, found = [span.steps() for span in spans], spans[0].message.state_bits, []
    most = max(map(len, own))
    at_once = max(batch_bytes(device) // ((most + 64) << length - 1), 1)
    for start in range(0, len(spans), at_once):
        steps = np.stack(
            [np.pad(x, ((0, most - len(x)), (0, 0))) for x in own[start:][:at_once]], 1
        )
        ends = torch.tensor([(*x.first, x.last) for x in spans[start:][:at_once]]).T.to(device)
        bits = best_bits(torch.from_numpy(steps).to(device), ends, length, spans[0].message.tails)
        is_kept = np.pad(steps[..., 0] > 0, ((length, 0), (0, 0)), constant_values=True)
        found += [x[kept] for x, kept in zip(bits.cpu().numpy().T, is_kept.T, strict=True)]
    return found


def settle_together(
    searches: list[Search],
    posteriors: list[tuple[np.ndarray, np.ndarray]],
    stop: int | None,
    device: torch.device,
) -> None:
    """`Search.settle` for messages of one kind, each with its whitened means and deviations."""
    wholes, cuts, windows = list[_Span](), list[list[int]](), list[_Span]()
    if stop is not None and searches[0].settled >= stop:
        return
    for search, posterior in zip(searches, posteriors, strict=True):
        message, until = search.message, len(search.message.order) if stop is None else stop
        places, reach = search.reach(until), _MERGING_STATES * message.state_bits
        whole = _Span(message, search.terms(*posterior), places, search.known_state())
        ends = message.ends[places]
        marks = np.arange(ends[0] + _SEGMENT_BITS, ends[-1] - reach, _SEGMENT_BITS)
        before, at, after = (
            np.searchsorted(message.ends, marks + x).tolist() for x in (-reach, 0, reach)
        )
        windows += [_Span(message, whole.terms, slice(*x)) for x in zip(before, after, strict=True)]
        wholes.append(whole)
        cuts.append(at)
        search.settled = until
    around, segments = zip(windows, _searched(windows, device), strict=True), []
    for search, whole, own in zip(searches, wholes, cuts, strict=True):
        length, states = whole.message.state_bits, []
        for cut, (window, bits) in zip(own, around, strict=False):
            start = whole.message.shifts[window.places.start : cut].sum()
            states.append(int(bits[start : start + length] @ (1 << np.arange(length))))
        firsts = whole.first, *(((1 << length) - 1, state) for state in states)
        limits = pairwise([whole.places.start, *own, whole.places.stop])
        segments += [
            (search, whole._replace(places=slice(*places), first=first, last=last))
            for places, first, last in zip(limits, firsts, [*states, -1], strict=True)
        ]
    for (search, span), bits in zip(
        segments, _searched([x for _, x in segments], device), strict=True
    ):
        search.bits_of(span.places)[:] = bits
