"""These functions set up small fits, and read a fit's log."""

import csv
import tomllib
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
from helpers import QUICK_PHOTO, photo

from bayesinr.codecs.loading import parse_config
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.codecs.siren.config import SirenNetwork
from bayesinr.codecs.siren.tiles import Tiling
from bayesinr.entropy.blocks import Blocks
from bayesinr.image.picture import Picture
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import SirenShape, WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import seeded
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup

EXAMPLES = [Example.of(Picture(pixels=photo(48, 40, 60 * n)), 900 + 50 * n) for n in range(4)]


def small_fit(device, **changes):
    """Return three small posteriors on a device, and their blocks. `changes` are settings."""
    shape = SirenShape(8, 6, 3, 0, 30.0, 6.0)
    prior = WeightPrior(shape, 0 * shape.scales, 4 * shape.scales, np.ones(shape.size, np.int32))
    network = SirenNetwork(embedding=8, tile=16, overlap=0, top_frequency=4.0)
    inputs = torch.from_numpy(Tiling(16, 16, network).inputs()).to(device)
    targets = (inputs[:, :3] * 0.3).expand(3, -1, -1)
    points = Points(inputs, targets, torch.ones_like(targets))
    posteriors = Posteriors(prior, points, PosteriorSettings(**changes), seeded(device))
    return posteriors, Blocks(prior.kl_shares, np.array([4, 3, 2]))


def blocks_of(shares, counts):
    """Return the blocks of weights with these shares of the KL, for each of some block counts."""
    return Blocks(np.array(shares, np.int32), np.array(counts))


@dataclass(frozen=True)
class RecordingRanks(Ranks):
    """These ranks also keep every mean that they return."""

    means: list[torch.Tensor] = field(default_factory=list)

    def mean(self, tensor):
        """Return the mean of every rank's tensor, and keep it."""
        self.means.append(super().mean(tensor))
        return self.means[-1]


def photo_trainer(ranks, *, uses_torch=False, log=None):
    """Return a trainer of a small `photo` prior, which always starts from the same weights."""
    config = parse_config(tomllib.loads(QUICK_PHOTO))
    pool = SimpleNamespace(rng=np.random.default_rng(0), reuse=1)
    return PhotoTrainer(Setup(config, None, False, pool, [], ranks, 1, uses_torch, log))


def first_gradient(ranks, examples, *, uses_torch=False):
    """Return the flat gradient of a new `photo` trainer's first step, averaged over the ranks."""
    recording = RecordingRanks(ranks.device, ranks.rank, ranks.count, ranks.group)
    photo_trainer(recording, uses_torch=uses_torch).learn(examples, 0)
    (gradient,) = recording.means
    return gradient


def log_rows(path):
    """Return the rows of a fit's log, each as a dictionary."""
    with open(path, newline="") as file:
        return [*csv.DictReader(file)]
