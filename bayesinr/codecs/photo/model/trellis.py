"""Trellis-coded quantisation for a batch: `entropy/trellis.py`, cut into runs searched at once."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.model.objective import index_nats
from bayesinr.entropy.trellis import arrivals

STATES = 32
# Paths merge within a few times the state's five bits. So a run that starts and ends this far
# outside its own sites picks for them nearly what one long search would. It starts in state 0:
# among zeros paths never merge, and a free start would promise 4% more than a real file can have.
_RUN, _MARGIN = 48, 16
_NEVER = 1e9


@lru_cache(maxsize=8)
def branches_on(device: torch.device) -> Tensor:
    """The first branch into each state, and then the second, as `2 * state + parity`."""
    return torch.from_numpy(arrivals(STATES).T.flatten()).to(device)


def _subsets(distance: Tensor, parameters: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """Each is (4, sites), by `2 * quantiser + parity`: the best offset's cost, and its size."""
    quantiser = (torch.arange(6, device=distance.device) // 3).to(distance)[:, None]
    below = ((distance + quantiser[::3]) / 2).floor()
    odd = below + (below + 1) % 2
    even = 2 * below + 1 - odd
    indices = torch.stack([even, odd, 0 * odd], 1).flatten(0, 1)
    sizes = (2 * indices - quantiser).clamp(min=0)
    costs = index_nats(parameters[:, None], sizes, quantiser) + weight * (distance - sizes).square()
    (costs, sizes), is_zero = (
        (x.unflatten(0, (2, 3)) for x in (costs, sizes)),
        costs[2::3] < costs[::3],
    )
    costs[:, 0], sizes[:, 0] = costs[:, 0].minimum(costs[:, 2]), sizes[:, 0] * ~is_zero
    return costs[:, :2].flatten(0, 1), sizes[:, :2].flatten(0, 1)


def _viterbi(costs: Tensor) -> Tensor:
    """From (steps, 4, runs) to each step's subset on the best path, (steps, runs)."""
    branches = branches_on(costs.device)
    sources, subsets = branches >> 1, branches & 3
    totals, taken = costs.new_zeros(STATES, costs.shape[2]), []
    totals[1:] = _NEVER
    for step in costs:
        first, second = totals.index_select(0, sources).add_(step.index_select(0, subsets)).chunk(2)
        taken.append(second < first)
        totals = torch.minimum(first, second)
    state, path = totals.argmin(0, keepdim=True), []
    for choices in reversed(taken):
        path.append(branches[state + STATES * choices.gather(0, state)])
        state = path[-1] >> 1
    return torch.cat(path[::-1]) & 3


@torch.no_grad()
def search(
    residual: Tensor, parameters: Tensor, valid: Tensor, weight: float
) -> tuple[Tensor, Tensor]:
    """The offsets and the quantisers of least `nats + weight * error**2`.

    They and `residual` are (colours, sites), and `parameters` is (5, colours, sites). `valid` is 0
    at the padding, where the path goes on as through a zero, for free.
    """
    count, is_valid = residual.numel(), valid.expand_as(residual).flatten() > 0
    costs, sizes = _subsets(residual.abs().flatten(), parameters.flatten(1), weight)
    parity = (torch.arange(4, device=costs.device) % 2)[:, None]
    costs = torch.where(is_valid, costs, _NEVER * parity)
    run = min(count, _RUN)
    margin = _MARGIN * (count > _RUN)
    runs = F.pad(costs, (margin, margin + -count % run)).unfold(1, run + 2 * margin, run)
    chosen = _viterbi(runs.permute(2, 0, 1).contiguous())[margin : margin + run].T.flatten()[:count]
    offsets = sizes.gather(0, chosen[None]).view_as(residual).copysign(residual)
    return offsets * valid, (chosen >> 1).view_as(residual) * valid
