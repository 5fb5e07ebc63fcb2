"""Trellis-coded quantisation finds the cheapest path, and its indices come back."""

import itertools

import numpy as np
import pytest
import torch

from bayesinr.codecs.photo.model.objective import index_nats
from bayesinr.codecs.photo.payload import TRELLIS_STATES
from bayesinr.entropy import trellis
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.step_size import ERROR_WEIGHT


def searched(residual, parameters, states):
    offsets, quantisers = np.zeros((2, *residual.shape), np.float32)
    trellis.search(residual, parameters, states, ERROR_WEIGHT, offsets, quantisers)
    return offsets, quantisers


@pytest.mark.parametrize("states", TRELLIS_STATES)
def test_the_trellis_matches_brute_force(states):
    """Over every sequence of parities, which is every path. Each takes its best sizes."""
    rng, count = np.random.default_rng(states), 15
    residual = rng.uniform(-2.9, 2.9, (count, 1)).astype(np.float32)
    logits = (8 * rng.integers(-12, 12, (count, 5)) + 4).astype(np.int16)
    logits[:, 0] = 0
    offsets, quantisers = searched(residual, logits, states)
    chosen = (torch.from_numpy(x.T) for x in (logits / np.float32(128), offsets, quantisers))
    nats = float(index_nats(*chosen).sum())

    parities = torch.tensor(list(itertools.product(range(2), repeat=count)))
    state, total, left = torch.zeros(len(parities), dtype=torch.long), 0, set()
    for site, parity in enumerate(parities.T):
        offset = (2 * torch.stack([parity, parity + 2]) - state % 2).clamp(min=0).float()
        given_here = torch.from_numpy(logits[site, :, None] / np.float32(128))
        cost = index_nats(given_here, offset, (state % 2).float())
        total += (cost + ERROR_WEIGHT * (abs(residual[site, 0]) - offset) ** 2).amin(0)
        left |= set(state.tolist())
        state = torch.from_numpy(trellis.transitions(states))[state, parity]
    found = nats + ERROR_WEIGHT * ((residual - offsets) ** 2).sum()
    assert len(left) == states and found == pytest.approx(float(total.min()), abs=0.01)


def test_extreme_indices_round_trip_under_any_parameters():
    rng = np.random.default_rng(0)
    residual = (rng.normal(size=(1500, 2)) * 10 ** rng.uniform(-1, 8, (1500, 1))).astype(np.float32)
    parameters = rng.integers(-2047, 2048, (1500, 16)).astype(np.int16)
    chosen, writer = np.stack(searched(residual, parameters, 32)), RangeCoder()
    code_indices(writer, 32, parameters, *chosen.copy())
    code_indices(RangeCoder(writer.written()), 32, parameters, *(back := np.zeros_like(chosen)))
    assert (back == chosen).all()
