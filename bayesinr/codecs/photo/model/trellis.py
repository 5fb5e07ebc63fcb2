"""Trellis-coded quantisation for a batch: `entropy/trellis.py`, rearranged for a GPU.

A Viterbi search is sequential, and a GPU pays for each operation however small it is. So the
coefficients are cut into runs that are searched side by side, and the search moves in *strides* of
five coefficients. Exactly one path of that length leads from any of the 32 states to any other.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.model.objective import size_nats
from bayesinr.entropy.state_machine import transitions

_STRIDE = 5
STATES = 2**_STRIDE
_SUBSETS = 4  # A subset of the offsets is numbered 2 * quantiser + parity.
# Paths merge within a few strides. So a run that starts and ends this far outside its own sites
# picks for them nearly what one long search would. It starts in state 0: among zeros paths never
# merge, and a free start would promise 4% more than a real file can have.
_RUN, _MARGIN = 10 * _STRIDE, 3 * _STRIDE
_NEVER = 1e9


class _Tables(NamedTuple):
    subsets: Tensor  # (first state, last state, _STRIDE): those along the path of a stride.
    summing: Tensor  # (STATES**2, _STRIDE * _SUBSETS): it adds up each path's costs.
    quantisers: Tensor  # (2, 1): 0 and 1.
    # The next three have a row for each index that is tried: the nearest even one, the nearest odd
    # one, and zero, which may be cheaper than either.
    first_indices: Tensor  # (3, 1, 1): the least that it can be.
    index_strides: Tensor  # (3, 1, 1): the gap between those that it can be.
    roundings: Tensor  # (3, 2, 1), by quantiser: it makes a floor give the nearest.
    padding_costs: Tensor  # (_SUBSETS, 1): a path crosses the padding as it would a zero, for free.


@cache  # Never emptied, since a CUDA graph keeps the tables' addresses.
def _tables_on(device: torch.device) -> _Tables:
    subsets = np.empty((STATES, STATES, _STRIDE), np.int64)
    for first, *parities in itertools.product(range(STATES), *[range(2)] * _STRIDE):
        state, path = first, []
        for parity in parities:
            path.append(2 * (state & 1) + parity)
            state = transitions(STATES)[state, parity]
        subsets[first, state] = path
    summing = np.eye(_SUBSETS, dtype=np.float32)[subsets].reshape(STATES**2, -1)
    quantisers = np.array([[0], [1]], np.float32)
    padding_costs = np.array([[0], [_NEVER], [0], [_NEVER]], np.float32)
    first_indices = np.array([0, 1, 0], np.float32)[:, None, None]
    index_strides = np.array([2, 2, 0], np.float32)[:, None, None]
    roundings = (quantisers - 2 * first_indices + 2) / 4
    arrays = subsets, summing, quantisers, first_indices, index_strides, roundings, padding_costs
    return _Tables(*(torch.from_numpy(x).to(device) for x in arrays))


def _best_of_subsets(distance: Tensor, parameters: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """Return the cost of each subset's best offset, and that offset's size. Each is (4, sites).

    `distance` is (sites,): how far each coefficient lies from its predicted mean, in steps.
    """
    tables = _tables_on(distance.device)
    # An index's offset is `2 * index - quantiser`, so those of one subset lie four steps apart.
    strides = torch.add(tables.roundings, distance, alpha=1 / 4).floor_()
    indices = torch.addcmul(tables.first_indices, tables.index_strides, strides)
    sizes = (2 * indices).sub_(tables.quantisers).clamp_(min=0)
    errors = distance - sizes
    costs = size_nats(parameters, indices, tables.quantisers)
    costs.addcmul_(errors, errors, value=weight)
    sizes[0].masked_fill_(costs[2] < costs[0], 0)
    costs[0].clamp_(max=costs[2])
    return costs[:2].transpose(0, 1).flatten(0, 1), sizes[:2].transpose(0, 1).flatten(0, 1)


def _viterbi(costs: Tensor) -> Tensor:
    """Return the subsets along each run's cheapest path from state 0, as (runs, steps).

    `costs` is (steps, 4, runs), and the steps make whole strides.
    """
    tables = _tables_on(costs.device)
    by_stride = costs.reshape(-1, _STRIDE * _SUBSETS, costs.shape[2])
    summing = tables.summing.expand(len(by_stride), -1, -1)
    first, *others = torch.bmm(summing, by_stride).unflatten(1, (STATES, STATES))
    totals = first[0]
    sources = []  # For each stride after the first: the best state to come from, by state and run.
    for path_costs in others:
        totals, source = path_costs.add_(totals[:, None]).min(0)
        sources.append(source)
    states = [totals.argmin(0, keepdim=True)]
    for source in reversed(sources):
        states.append(source.gather(0, states[-1]))
    states.append(torch.zeros_like(states[0]))
    path = torch.cat(states[::-1]).T
    return tables.subsets[path[:, :-1], path[:, 1:]].flatten(1)


@torch.no_grad()
def search(
    residual: Tensor, parameters: Tensor, valid: Tensor, weight: float
) -> tuple[Tensor, Tensor]:
    """Return the offsets and the quantisers of least `nats + weight * error**2`.

    They and `residual` are (colours, sites), and `parameters` is (5, colours, sites). `valid` is
    (1, sites), and 0 in the padding.
    """
    count = residual.numel()
    costs, sizes = _best_of_subsets(residual.abs().flatten(), parameters.flatten(1), weight)
    padding_costs = _tables_on(costs.device).padding_costs[..., None]
    costs = torch.where(valid > 0, costs.unflatten(1, residual.shape), padding_costs).flatten(1)
    if count > _RUN:
        run, margin = _RUN, _MARGIN
    else:
        run, margin = count + -count % _STRIDE, 0
    runs = F.pad(costs, (margin, margin + -count % run)).unfold(1, run + 2 * margin, run)
    subsets = _viterbi(runs.permute(2, 0, 1))[:, margin : margin + run].flatten()[:count]
    offsets = sizes.gather(0, subsets[None]).view_as(residual).copysign(residual)
    return offsets * valid, (subsets >> 1).view_as(residual) * valid
