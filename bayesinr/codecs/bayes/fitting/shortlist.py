"""The shortlist of bases for each tile, computed on a torch device.

Every tile must be tried under every basis, and each of its eight *turns* (rotations and
reflections). That is most of the work in a step of the field's fit. This is the same estimate as
`TileCosts.shortlist` makes with the CPU's kernels, but with all the bases in one batched product. A
tile is given as a *vector*: its luma pixels less their mean, and then its eight neighbours' means.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.layout import NEIGHBOURS, TURNS
from bayesinr.codecs.bayes.search.tile_costs import SHORTLIST_LENGTH, TileCosts
from bayesinr.runtime.devices import batch_bytes
from bayesinr.runtime.threads import Threads

_CPU_BATCH_BYTES = 2**24  # A larger batch would not stay in the CPU's cache.
_BYTES_PER_TERM = 16  # A batch has about four float32 tensors of its terms alive at once.


class _StackedScreens(NamedTuple):
    """The fields of every basis's `Screen`, each stacked along a new first axis."""

    projections: Tensor  # (bases, vector, terms): to the largest weights, and 8 cross terms.
    nats_per_term: Tensor  # (bases, terms, profiles)
    nats_per_energy: Tensor  # (bases, profiles)
    constant_nats: Tensor  # (bases, turns, profiles)


class DeviceTileCosts(TileCosts):
    """The costs of tiles under a prior, with the shortlist made on a torch device."""

    def __init__(
        self, prior: FieldPrior, device: torch.device, *, is_orthonormal: bool = False
    ) -> None:
        """Copy the screens to the device. `is_orthonormal` says that the bases are not rounded."""
        super().__init__(prior, is_orthonormal=is_orthonormal)
        self._device = device
        self._permutations = torch.from_numpy(self.vector_permutations).to(device)
        stacks = [np.array(by_basis, np.float32) for by_basis in zip(*self.screens, strict=True)]
        self._stacked = _StackedScreens(*(torch.from_numpy(stack).to(device) for stack in stacks))

    def shortlist(self, vectors: np.ndarray, threads: Threads) -> np.ndarray:
        """Return each tile's likeliest choices of `basis * TURNS + turn`, with the best first.

        `vectors` is (tiles, vector), in units of the noise. `threads` is not used.
        """
        most_bytes = _CPU_BATCH_BYTES if self._device.type == "cpu" else batch_bytes(self._device)
        basis_count, _, term_count = self._stacked.projections.shape
        bytes_per_tile = _BYTES_PER_TERM * TURNS * basis_count * term_count
        batch_size = max(most_bytes // bytes_per_tile, 1)
        shortlists = [
            _shortlist_batch(batch[:, self._permutations], self._stacked)
            for batch in torch.from_numpy(vectors).to(self._device).split(batch_size)
        ]
        return torch.cat(shortlists).cpu().numpy()


def _shortlist_batch(turned: Tensor, screens: _StackedScreens) -> Tensor:
    """Return the (tiles, 8) shortlists of some tiles' (tiles, turns, vector) turned vectors."""
    vectors = turned.flatten(0, 1)
    terms = vectors @ screens.projections
    squares = terms[..., :-NEIGHBOURS].square()
    cross_products = terms[..., -NEIGHBOURS:] * vectors[:, -NEIGHBOURS:]
    term_nats = torch.cat([squares, cross_products], 2) @ screens.nats_per_term
    energies = turned[:, :1, :-NEIGHBOURS].square().sum(2, keepdim=True)
    # (bases, tiles, turns, profiles)
    nats = (
        term_nats.unflatten(1, turned.shape[:2])
        + energies * screens.nats_per_energy[:, None, None]
        + screens.constant_nats[:, None]
    )
    nats_by_choice = nats.amin(3).transpose(0, 1).flatten(1)
    length = min(SHORTLIST_LENGTH, nats_by_choice.shape[1])
    return nats_by_choice.topk(length, largest=False).indices
