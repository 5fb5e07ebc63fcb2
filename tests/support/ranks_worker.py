"""A test runs this under `torchrun`. Each rank saves what it gets from its share of fixed data."""

import numpy as np
import torch
from fits import first_gradient
from helpers import CPU, photo

from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.image.picture import Picture
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.prior import best_prior
from bayesinr.training.ranks import joined


def results(ranks):
    """Return a prior and a gradient that all the ranks find together, each from its share."""
    share = slice(ranks.rank, None, ranks.count)
    mu, std = torch.rand(2, 6, 50, generator=torch.Generator().manual_seed(0))
    start = WeightPrior(None, mu[0], std[0], None)
    prior, nats = best_prior(start, mu[share], std[share], ranks.mean)

    crops = [Picture(pixels=photo(12, 12, 40 * n, 90 * n)) for n in range(4)]
    examples = [*map(Example.of, crops, [900, 1000, 1100, 1200])]
    return {
        "mu": prior.mu,
        "std": prior.std,
        "nats": torch.tensor(nats),
        "gradient": first_gradient(ranks, examples[share]),
    }


if __name__ == "__main__":
    with joined(CPU) as ranks:
        with joined(CPU) as guest:  # It finds a caller's group, which must go on working.
            assert guest.agree(ranks.rank) == 0.5
        np.savez(f"{ranks.rank}.npz", **results(ranks))
