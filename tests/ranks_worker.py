"""Run under `torchrun` by a test: each rank takes its share of fixed data."""

import tomllib
from unittest.mock import patch

import numpy as np
import torch
from helpers import CPU, QUICK_PHOTO, photo

from bayesinr.images.picture import Picture
from bayesinr.model.flat import WeightPrior
from bayesinr.prior.config import parse_config
from bayesinr.training import photo_trainer
from bayesinr.training.alternation import best_prior
from bayesinr.training.ranks import joined


def results(ranks):
    own = slice(ranks.rank, None, ranks.count)
    mu, std = torch.rand(2, 6, 50, generator=torch.Generator().manual_seed(0))
    prior, nats = best_prior(WeightPrior(None, mu[0], std[0], None), mu[own], std[own], ranks)

    config, gradients = parse_config(tomllib.loads(QUICK_PHOTO)), []
    trainer = photo_trainer.PhotoTrainer(config, None, None, [], ranks, tuning=False)
    trainer.optimiser.step = lambda _: gradients.extend(
        (0 * p.detach() if p.grad is None else p.grad).flatten() for p in trainer.parameters
    )
    crops = [Picture(pixels=photo(12, 12, 40 * n, 90 * n)) for n in range(4)]
    with patch.object(photo_trainer, "_STATES", 1):  # A trellis runs on from crop to crop.
        trainer.learn(crops[own], [900, 1000, 1100, 1200][own], 0)
    return {
        "mu": prior.mu,
        "std": prior.std,
        "nats": torch.tensor(nats),
        "gradient": torch.cat(gradients),
    }


if __name__ == "__main__":
    with joined(CPU) as ranks:
        np.savez(f"{ranks.rank}.npz", **results(ranks))
