"""A posterior has the right gradient, and stays as it is when its prior changes."""

import pytest
import torch
from fits import small_fit
from helpers import CPU

from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import SirenShape, WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import seeded


@pytest.mark.parametrize(
    "shape", [SirenShape(32, 16, 4), SirenShape(21, 19, 3, 5, 1.0, 6.0, 2), SirenShape(4, 3, 1)]
)
@pytest.mark.parametrize("shared_inputs", [True, False])
@pytest.mark.parametrize("engine", ["", "torch"])
def test_the_formula_gives_autograd_s_gradient(shape, shared_inputs, engine, monkeypatch):
    monkeypatch.setenv("BAYESINR_ENGINE", engine)
    generator = seeded(CPU)
    inputs, targets, counts = (
        torch.rand(3, 100, width, generator=generator)
        for width in (shape.dim_emb, shape.dim_out, shape.dim_out)
    )
    points = Points(inputs[0] if shared_inputs else inputs, targets, counts)
    posteriors = Posteriors(
        WeightPrior.unfitted(shape, 1, 0), points, PosteriorSettings(), generator
    )
    posteriors.parameters.normal_(generator=generator)
    posteriors.freeze(
        torch.rand(3, shape.size, generator=generator) < 0.2, posteriors.parameters[1]
    )
    monkeypatch.setattr(torch, "randn", lambda size, **_: torch.full(size, 0.7))
    given = torch.tensor(0.3), torch.arange(5, 75), 2.0
    for ours, theirs in zip(
        posteriors.by_formula(*given), posteriors.by_autograd(*given), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * float(theirs.abs().max()))


def test_a_new_prior_leaves_the_posteriors_as_they_are():
    posteriors, _ = small_fit(CPU)
    for _ in range(5):
        posteriors.step(torch.tensor(0.01))
    before, prior = posteriors.moments(), posteriors.prior
    posteriors.rebase(prior._replace(mu=prior.mu + 0.01, std=prior.std * 0.3))
    torch.testing.assert_close(posteriors.moments(), before)
