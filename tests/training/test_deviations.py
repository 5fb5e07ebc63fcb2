"""The last stage of a fit learns the deviations of the SIREN's prior."""

import numpy as np
import pytest
from helpers import (
    CPU,
    photo,
)

import bayesinr
from bayesinr.codecs.registry.trainers import trainer_class
from bayesinr.image.picture import Picture
from bayesinr.inr.prior import PriorFit
from bayesinr.training import deviations
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


@pytest.mark.parametrize("name", ["photo", "bayes"])
def test_a_fast_machine_does_not_widen_the_sirens_prior_without_end(monkeypatch, name):
    prior, rounds = bayesinr.load_prior(name), []
    pictures = Pool([Picture(pixels=photo(128, 128))], lambda x: [x], np.random.default_rng(0))
    setup = Setup(prior.config, prior, True, pictures, [], Ranks(CPU), 1, False, None)
    monkeypatch.setattr(deviations, "_CROP_COUNT", 1)
    monkeypatch.setattr(PriorFit, "run_round", lambda _, steps: rounds.append(steps))
    trainer_class(name)(setup).finish(prior.tensors, lambda: len(rounds) < 1000)
    assert 0 < len(rounds) <= 250
