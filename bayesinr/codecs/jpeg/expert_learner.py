"""Fitting the experts of one network, which `experts` describes, to the blocks of some frames.

The border's summaries are principal components. The experts start as a mixture of Gaussians, from a
few rounds of clustering. Gradient steps then fit the mixture's predictions themselves. An expert is
held as its *whitening*: the lower triangular matrix that takes a block's entries to its misses,
each times its gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.bitstream.coefficients import FREQUENCIES, POSITIONS, SIDE, Component
from bayesinr.codecs.jpeg.config import EXPERT_FACTOR_LIMIT, LEAST_EXPERT_ODDS
from bayesinr.codecs.jpeg.initialisation import dct_matrix, neighbourhoods
from bayesinr.codecs.jpeg.layout import (
    BORDER,
    BORDER_BLOCKS,
    EXPERT_ENTRIES,
    EXPERT_LIMIT,
    EXPERT_POSITIONS,
    EXPERT_SQUARINGS,
    EXPERTS,
)
from bayesinr.priors.prior import Tensors
from bayesinr.training.ranks import Ranks

_BLOCKS_PER_COMPONENT = 2000  # So many are taken at random from each example's component.
_BORDER_DEPTH = 4  # The border is found from the pixels within this distance of the block.
_FADING = 0.4  # Each further pixel counts for this share of the one before.
_CORNERS = ((-SIDE, 0), (0, -SIDE), (-SIDE, -SIDE), (-SIDE, SIDE))  # Of the neighbours, in pixels.
# This is the deviation of a value's rounding. Adding it keeps the covariances from being singular.
_NOISE = 0.3
_ROUNDS = 14
_RANDOM_ROUNDS = 3  # So many first rounds find the blocks' scales, and split them at random.
_ROUND_BLOCKS = 20_000  # Each round of clustering takes so many blocks at random.
_POOLED_BLOCKS = 3  # Each cluster has so many blocks' worth of the covariance of them all.
_FIRST_ENERGY = 4.0  # In squared values. The kernels start at 1, so their gains are smaller.
_BATCH_BLOCKS = 512
_LEARNING_RATE = 0.015
_CHANGE_SCALE = 0.3  # The whitenings learn at this share of the rate.
_DECAY_SHARE = 0.7  # The learning rate falls to 0 over this last share of the steps.
_FREEDOM = 6  # The loss is that of Student's distribution with so many degrees of freedom.
_POWER = 2**EXPERT_SQUARINGS  # An expert's weight falls with its energy to this power.


class _Parameters(NamedTuple):
    """What the gradient steps change."""

    changes: Tensor  # (EXPERTS, entries, entries): each whitening is multiplied by one plus this.
    log_odds: Tensor  # These two are (EXPERT_POSITIONS, EXPERTS).
    log_variances: Tensor


def _border_of(neighbours: np.ndarray) -> np.ndarray:
    """Return the tensor `border` that suits these values of neighbours, (blocks, 4 * POSITIONS).

    Its rows give the principal components of the pixels near a block, less the mean of those that
    adjoin it. One more row gives the DC of a flat block of that mean. Each `to_x` below is a matrix
    that takes the neighbours' values to x.
    """
    dct = dct_matrix(SIDE)
    basis = dct[FREQUENCIES[:, 0], :, None] * dct[FREQUENCIES[:, 1], None, :]
    to_pixels = np.kron(np.eye(BORDER_BLOCKS), basis.reshape(POSITIONS, -1).T)
    places = np.concatenate([np.argwhere(np.ones((SIDE, SIDE))) + corner for corner in _CORNERS])
    distances = np.abs(places - places.clip(0, SIDE - 1))
    # Pixels beyond a corner fade more slowly along the row, since slanting edges come from there.
    depths = distances.max(1) + distances.min(1) / 2
    to_dc = to_pixels[depths == 1].mean(0) * SIDE
    is_near = depths <= _BORDER_DEPTH
    to_near = (to_pixels[is_near] - to_dc / SIDE) * _FADING ** (depths[is_near, None] - 1)

    pixels = neighbours @ to_near.T.astype(np.float32)
    pixels /= np.sqrt(np.square(pixels).mean(1, keepdims=True) + 1)
    _, components = np.linalg.eigh(pixels.T @ pixels)
    return np.vstack([components.T[::-1][:BORDER] @ to_near, to_dc]).astype(np.float32)


def _whitenings(covariances: Tensor) -> Tensor:
    """Return the whitening of each covariance, scaled to have a determinant of 1."""
    factors = torch.linalg.cholesky(covariances.double())
    scales = factors.diagonal(dim1=-2, dim2=-1).log().mean(-1).exp()
    whitenings: Tensor = torch.linalg.inv(factors) * scales[..., None, None]
    return whitenings.tril().float()


def _clustered(entries: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the whitenings of a mixture of Gaussians in which each block has its own scale."""
    count = min(len(entries), _ROUND_BLOCKS)
    whitenings = torch.eye(EXPERT_ENTRIES)[None]
    for number in range(_ROUNDS):
        blocks = entries[rng.integers(len(entries), size=count)]
        blocks += torch.from_numpy(rng.standard_normal(blocks.shape, np.float32)) * _NOISE
        sizes = torch.stack([(blocks @ whitening.T).norm(dim=1) for whitening in whitenings])
        size, clusters = sizes.min(0)  # A block joins the expert that misses it least.
        if number < _RANDOM_ROUNDS:
            clusters = torch.from_numpy(rng.integers(EXPERTS, size=count))
        # A flat block takes few bits whatever is predicted, and so counts for less.
        weights = (size / size.median() / 1.5).clamp(max=1).sqrt()
        blocks *= (weights / size)[:, None]
        pooled = blocks.T @ blocks * (_POOLED_BLOCKS / count) + 1e-9 * torch.eye(EXPERT_ENTRIES)
        members = [blocks[clusters == expert] for expert in range(EXPERTS)]
        whitenings = _whitenings(torch.stack([x.T @ x + pooled for x in members]))
    return whitenings


class ExpertLearner:
    """One network's experts in torch, with their optimiser and their blocks."""

    def __init__(
        self, components: Sequence[Component], rng: np.random.Generator, ranks: Ranks
    ) -> None:
        """Take random blocks of these components, and cluster them. Every rank starts alike."""
        self._rng = rng
        self._ranks = ranks
        device = ranks.device
        samples = [neighbourhoods(x, _BLOCKS_PER_COMPONENT, rng) for x in components]
        steps = np.stack([component.table[:EXPERT_POSITIONS] for component in components])
        self._steps = torch.from_numpy(steps.astype(np.float32)).clamp(min=1).to(device)

        def neighbours_in(sample: np.ndarray) -> np.ndarray:
            """Return the values of each block's neighbours as one row."""
            return np.concatenate(sample[1:], 1)

        border = _border_of(np.concatenate([neighbours_in(x[:, ::8]) for x in samples]))
        self._border = torch.from_numpy(border).to(device)
        ranks.align([self._border])
        border = self._border.cpu().numpy()
        entries = []
        for sample in samples:
            summaries = neighbours_in(sample) @ border.T
            values = sample[0, :, :EXPERT_POSITIONS].copy()
            values[:, 0] -= summaries[:, BORDER]
            entries.append(np.hstack([summaries[:, :BORDER], values]))
        all_entries = torch.from_numpy(np.concatenate(entries)).clamp(-EXPERT_LIMIT, EXPERT_LIMIT)
        self._entries = all_entries.to(device)
        self._first_whitenings = _clustered(all_entries, rng).to(device)
        ranks.align([self._first_whitenings])

        # The odds and the variances start near those of the mixture of Gaussians. `counts` has the
        # number of entries that are known at each position.
        log_gains = self._first_whitenings.diagonal(dim1=1, dim2=2).log().T
        counts = torch.arange(BORDER, EXPERT_ENTRIES, device=device)[:, None]
        self._parameters = _Parameters(
            changes=torch.zeros_like(self._first_whitenings),
            log_odds=log_gains.cumsum(0)[BORDER - 1 : -1] * (2 * _POWER / counts),
            log_variances=(-2 * log_gains[BORDER:] - counts.log()).contiguous(),
        )
        parameters = [parameter.requires_grad_() for parameter in self._parameters]
        self._adam = torch.optim.Adam(parameters, betas=(0.9, 0.99))

    def _whitenings(self) -> Tensor:
        """Return the whitenings as they stand, as (entries, EXPERTS, entries)."""
        changes = self._parameters.changes.tril() * _CHANGE_SCALE
        return (self._first_whitenings + changes @ self._first_whitenings).transpose(0, 1)

    def _nats(self, entries: Tensor, steps: Tensor) -> Tensor:
        """Return about the mean nats of some blocks' values. Both arrays have a block a column."""
        whitenings = self._whitenings()
        gains = whitenings.diagonal(dim1=0, dim2=2).T
        misses = (whitenings.flatten(0, 1) @ entries).view(EXPERT_ENTRIES, EXPERTS, -1)
        is_earlier = torch.ones_like(whitenings[:, 0]).tril(-1)[BORDER:]
        energies = (is_earlier @ misses.square().flatten(1)).view(EXPERT_POSITIONS, EXPERTS, -1)
        energies = energies + _FIRST_ENERGY
        shares = (self._parameters.log_odds[..., None] - _POWER * energies.log()).softmax(1)

        residuals = misses[BORDER:] / gains[BORDER:, :, None]
        weighted = shares * residuals
        residual = weighted.sum(1)
        disagreement = ((weighted * residuals).sum(1) - residual.square()).clamp(min=0)
        variance = (self._parameters.log_variances.exp()[:, None] @ (shares * energies))[:, 0]
        rounding = steps.square() / 9  # About the variance that quantisation adds.
        # A value that is nearly always rounded to 0 takes few bits, and so counts for little.
        importance = (variance / (variance + rounding)).detach()
        variance = variance + disagreement + rounding
        tail = torch.log1p(residual.square() / variance / (_FREEDOM - 2))
        return ((variance.log() + (_FREEDOM + 1) * tail) * importance).mean() / 2

    @torch.enable_grad()
    def step(self, done: float) -> None:
        """Take one step. `done` is the share of the experts' steps that has gone."""
        blocks = torch.from_numpy(self._rng.integers(len(self._entries), size=_BATCH_BLOCKS))
        nats = self._nats(self._entries[blocks].T, self._steps[blocks // _BLOCKS_PER_COMPONENT].T)
        gradients = torch.autograd.grad(nats, self._parameters)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = self._ranks.mean(gradient.contiguous()).nan_to_num_(0, 0, 0)
        self._adam.param_groups[0]["lr"] = _LEARNING_RATE * min(1, (1 - done) / _DECAY_SHARE)
        self._adam.step()

    @torch.no_grad()
    def tensors(self) -> Tensors:
        """Return this network's part of the experts' tensors, as they stand."""
        whitenings = self._whitenings()
        gains = whitenings.diagonal(dim1=0, dim2=2).T
        # A miss is an entry less its prediction, so the taps are the negated rest of its row.
        taps = (-whitenings / gains[..., None]).transpose(0, 1).tril(-1).transpose(0, 1)
        log_odds = self._parameters.log_odds
        odds = (log_odds - log_odds.amax(1, keepdim=True)).exp()
        variances = self._parameters.log_variances.exp() * _FIRST_ENERGY
        tensors = {
            "expert_taps": taps.clamp(-EXPERT_FACTOR_LIMIT, EXPERT_FACTOR_LIMIT),
            "expert_gains": (gains.abs() / _FIRST_ENERGY**0.5).clamp(max=EXPERT_FACTOR_LIMIT),
            "expert_odds": odds.clamp(min=LEAST_EXPERT_ODDS),
            "expert_variances": variances.clamp(max=EXPERT_FACTOR_LIMIT),
        }
        # Rounding to float16 lets the prior's file deflate. The border must cancel DCs precisely.
        rounded = {name: x.half().float().contiguous().cpu().numpy() for name, x in tensors.items()}
        return rounded | {"border": self._border.cpu().numpy()}
