"""Run under `torchrun` by a test: each rank takes its share of fixed data."""

import tomllib
from unittest.mock import patch

import numpy as np
import torch
from helpers import CPU, QUICK_PHOTO, photo

from bayesinr.codecs.loading import parse_config
from bayesinr.codecs.photo.model import objective
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.images.picture import Picture
from bayesinr.training.alternation import best_prior
from bayesinr.training.ranks import joined
from bayesinr.training.trainer import Setup
from bayesinr.variational.shape import WeightPrior


def results(ranks):
    own = slice(ranks.rank, None, ranks.count)
    mu, std = torch.rand(2, 6, 50, generator=torch.Generator().manual_seed(0))
    prior, nats = best_prior(WeightPrior(None, mu[0], std[0], None), mu[own], std[own], ranks)

    config, gradients = parse_config(tomllib.loads(QUICK_PHOTO)), []
    trainer = PhotoTrainer(Setup(config, None, False, None, [], ranks))
    trainer.optimiser.step = lambda _: gradients.extend(
        (0 * p.detach() if p.grad is None else p.grad).flatten() for p in trainer.parameters
    )
    crops = [Picture(pixels=photo(12, 12, 40 * n, 90 * n)) for n in range(4)]
    with patch.object(objective, "STATES", 1):  # A trellis runs on from crop to crop.
        trainer.learn(crops[own], [900, 1000, 1100, 1200][own], 0)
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
