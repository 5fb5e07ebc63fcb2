"""Run under `torchrun` by a test: each rank takes its share of fixed data."""

import tomllib
from types import SimpleNamespace

import numpy as np
import torch
from helpers import CPU, QUICK_PHOTO, photo

from bayesinr.codecs.loading import parse_config
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.image.picture import Picture
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.prior import best_prior
from bayesinr.training.ranks import joined
from bayesinr.training.trainer import Setup


def results(ranks):
    own = slice(ranks.rank, None, ranks.count)
    mu, std = torch.rand(2, 6, 50, generator=torch.Generator().manual_seed(0))
    prior, nats = best_prior(WeightPrior(None, mu[0], std[0], None), mu[own], std[own], ranks.mean)

    config, gradients = parse_config(tomllib.loads(QUICK_PHOTO)), []
    trainer = PhotoTrainer(
        Setup(config, None, False, SimpleNamespace(rng=np.random.default_rng(0)), [], ranks)
    )
    clipped = trainer.optimiser._clipped
    trainer.optimiser._clipped = lambda x: gradients.append(x) or clipped(x)
    crops = [Picture(pixels=photo(12, 12, 40 * n, 90 * n)) for n in range(4)]
    trainer.learn([*map(Example.of, crops, [900, 1000, 1100, 1200])][own], 0)
    return {
        "mu": prior.mu,
        "std": prior.std,
        "nats": torch.tensor(nats),
        "gradient": torch.cat(gradients),
    }


if __name__ == "__main__":
    with joined(CPU) as ranks:
        with joined(CPU) as guest:  # It finds a caller's group, which must go on working.
            assert guest.agree(ranks.rank) == 0.5
        np.savez(f"{ranks.rank}.npz", **results(ranks))
