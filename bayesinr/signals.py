"""The method for any signal, as four public functions. `inr/` holds the steps that they call.

A *signal* is `(coordinates, values)`, of the shapes (points, dimensions) and (points, channels).
`learn_prior` fits a Gaussian prior over a SIREN's weights to many signals, and `fit_posterior` fits
a posterior to one. `encode_posterior` codes a sample of that in about as many bits as its KL from
the prior, and `decode_sample` reads it back. *Beta* is the weight of the KL against squared error.
"""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesinr.entropy.message import Message
from bayesinr.errors import ConfigError
from bayesinr.inr.coders.sample_format import STATE_BITS, Sample, embedding_in, header_for
from bayesinr.inr.coders.trellis import TrellisCoder
from bayesinr.inr.coding import code_posteriors
from bayesinr.inr.fitting.gradient import is_faster_on_gpu
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.fitting.user_input import (
    Signal,
    Values,
    checked_signal,
    network_inputs,
    points_of,
)
from bayesinr.inr.model import SirenPosterior, SirenPrior
from bayesinr.inr.network.embedding import MOST_TOP_FREQUENCY, Embedding, top_frequency_of
from bayesinr.inr.network.forward import run_siren
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.posterior import Posteriors, fit_to_kl
from bayesinr.inr.prior import PriorFit
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine, seeded
from bayesinr.runtime.threads import Threads

_SETTINGS = PosteriorSettings(pixel_share=1.0, max_points=2048, std_init=-3.0)
_MOST_BITS_PER_WEIGHT = 16
# The values' standard deviation must lie in this range. A fit squares their squares, which float32
# must hold.
_LEAST_SPREAD = 1e-5
_MOST_SPREAD = 1e9

_MOST_POOL_SIGNALS = 512  # A prior is fitted to at most this many signals.
_POOL_POINTS = 2**13  # One step takes about this many points, of all those signals together.
_ROUND_STEPS = 15
_FIRST_ROUND_STEPS = 150  # At first the posteriors start from nothing.

_SETTLE_STEPS = 300  # Coding takes these before its first stage,
_REFINE_STEPS = 60  # and these after each.
_MOST_STEP_PER_STD = 0.2  # Adam's steps must not shake a narrow posterior out of its place.


def learn_prior(
    prior: SirenPrior,
    signals: Iterable[Signal],
    *,
    kl_bits: float,
    rounds: int = 200,
    top_frequency: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
) -> None:
    """Fit `prior` in place, for signals like these at about `kl_bits` each.

    A round fits the signals' posteriors for a few steps, and sets the prior in closed form. A new
    prior also takes its embedding from the signals: the coordinates' range, and frequencies up to
    `top_frequency` times the lowest, which is estimated if it is not given. Of more than 512
    signals, a random 512 are used.
    """
    machine = _machine_for(prior, device, _POOL_POINTS)
    nats = _checked_nats(prior, kl_bits)
    if rounds < 1 or (top_frequency is not None and not 1 <= top_frequency <= MOST_TOP_FREQUENCY):
        raise ConfigError(
            f"rounds must be at least 1, and top_frequency from 1 to {MOST_TOP_FREQUENCY}"
        )
    progress = progress or no_progress
    with machine.torch() as torch_device:
        checked = [checked_signal(prior.shape, *signal) for signal in signals]
        if len({coordinates.shape[1] for coordinates, _ in checked}) != 1:
            raise ConfigError("give at least one signal, and all of them the same dimensions")
        order = np.random.default_rng(seed).permutation(len(checked))
        pool = [checked[number] for number in order[:_MOST_POOL_SIGNALS]]

        embedding = prior.embedding
        if embedding is None or top_frequency:
            embedding = Embedding.fitted(pool, prior.shape.dim_emb, top_frequency)
        start = _starting_prior(prior, torch.cat([values for _, values in pool]), seed)
        points = points_of(prior.shape, embedding, pool, torch_device)
        settings = _SETTINGS.model_copy(update={"max_points": max(_POOL_POINTS // len(pool), 64)})
        posteriors = Posteriors(start, points, settings, seeded(torch_device, seed))

        fit = PriorFit(posteriors, _first_beta(prior, points), nats)
        for number in range(rounds):
            fit.run_round(_ROUND_STEPS if number else _FIRST_ROUND_STEPS)
            progress((number + 1) / rounds)
        prior.take(fit.prior, embedding, fit.beta)


def fit_posterior(
    prior: SirenPrior,
    coordinates: Values,
    values: Values,
    *,
    kl_bits: float,
    steps: int = 1500,
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
) -> SirenPosterior:
    """Return the posterior of least squared error whose KL from `prior` is `kl_bits`.

    `posterior(coordinates, prior)` gives a sample's outputs, and each layer's KLs in nats.
    """
    machine = _machine_for(prior, device, _SETTINGS.max_points)
    nats = _checked_nats(prior, kl_bits)
    shape = prior.shape
    if steps < 1:
        raise ConfigError(f"steps must be at least 1, not {steps}")
    with machine.torch() as torch_device:
        signal = checked_signal(shape, coordinates, values)
        dimensions = signal[0].shape[1]
        # A coded sample holds the top frequency as a float32.
        top_frequency = float(np.float32(top_frequency_of([signal])))
        if prior.embedding is None and shape.dim_emb % (2 * dimensions):
            raise ConfigError(
                f"dim_emb must be a multiple of {2 * dimensions}, or call learn_prior"
            )
        embedding = prior.embedding or Embedding.plain(dimensions, shape.dim_emb, top_frequency)
        points = points_of(shape, embedding, [signal], torch_device)
        posteriors = Posteriors(prior.flat(), points, _SETTINGS, seeded(torch_device, seed))
        first_beta = _first_beta(prior, points)
        beta = fit_to_kl(posteriors, first_beta, nats, steps, progress or no_progress)

        mu, raw_std = posteriors.parameters[:, 0]
        # A prior's embedding may have any dimensions, so 1 stands in to pass the module's check.
        dim_in = 1 if prior.embedding else dimensions
        posterior = SirenPosterior.holding(
            prior, mu, raw_std, dim_in=dim_in, top_frequency=top_frequency
        )
    posterior.beta = beta
    return posterior


def encode_posterior(
    prior: SirenPrior,
    posterior: SirenPosterior,
    coordinates: Values,
    values: Values,
    *,
    kl_bits: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
) -> bytes:
    """Return one set of weights from `posterior`, coded in its KL or `kl_bits`, and 3 bytes more.

    The weights are coded in stages, and after each the rest are fitted to the signal again, which
    is why the signal is needed. `posterior` stays as it is. A prior that `learn_prior` has not
    fitted holds no embedding, so 4 more bytes name the posterior's.
    """
    machine = _machine_for(prior, device, _SETTINGS.max_points)
    flat = prior.flat()
    mean_shapes = [parameter.shape for parameter in posterior.parameters()][::2]
    if mean_shapes != flat.shape.shapes:
        raise ConfigError("the posterior must be one network, of the same shape as the prior")
    header = header_for(prior, posterior)
    with machine.torch() as torch_device, Threads(machine.threads) as threads:
        coordinates, values = checked_signal(flat.shape, coordinates, values)
        embedding = embedding_in(header, prior, coordinates.shape[1])
        points = points_of(flat.shape, embedding, [(coordinates, values)], torch_device)
        posteriors = Posteriors(flat, points, _SETTINGS, seeded(torch_device, seed))
        mu, std = posterior.moments(prior)
        posteriors.set_moments(mu.to(posteriors.prior_mu)[None], std.to(posteriors.prior_mu)[None])

        nats = float(posteriors.kl().sum()) if kl_bits is None else _checked_nats(prior, kl_bits)
        if not nats <= _MOST_BITS_PER_WEIGHT * flat.shape.size:  # This also refuses a NaN.
            raise ConfigError(f"the posterior's KL, {nats / math.log(2):.0f} bits, is too large")
        _limit_learning_rate(posteriors)
        beta = posterior.beta or _beta_from_error(posteriors)

        sizes = np.array([max(round(nats / math.log(2) / 8), 1)])
        (coded,) = code_posteriors(
            posteriors,
            TrellisCoder(
                flat.kl_shares, sizes, STATE_BITS, _SETTINGS.stages, torch_device, threads
            ),
            posteriors.prior_mu.new_tensor([beta]),
            settle_steps=_SETTLE_STEPS,
            refine_steps=_REFINE_STEPS,
            progress=progress or no_progress,
        )
    return Sample(header, coded.data).pack(prior)


def decode_sample(prior: SirenPrior, data: bytes) -> Callable[[Any], Any]:
    """Return the network that `encode_posterior` wrote, as a function of any coordinates.

    The function gives (points, channels): a tensor for a tensor, and otherwise an array.
    """
    sample = Sample.unpack(prior, memoryview(data).tobytes())
    flat = prior.flat()
    shape = flat.shape
    stream = np.unpackbits(np.frombuffer(sample.message, np.uint8))
    weights = flat.weights(Message(flat.kl_shares, len(stream), STATE_BITS).whitened(stream))

    def network(coordinates: Any) -> Any:
        """Return the signal's values at these (points, dimensions), worked out in float64."""
        is_tensor = isinstance(coordinates, Tensor)
        rows = coordinates if is_tensor else torch.from_numpy(np.array(coordinates, float))
        if rows.dim() == 1:
            rows = rows[:, None]
        embedding = embedding_in(sample.header, prior, rows.shape[-1])
        inputs = network_inputs(shape, embedding, rows).double()
        layers = shape.layers(inputs.new_tensor(weights))
        outputs = run_siren(inputs, layers, shape.w0, shape.dim_skip)
        return outputs.to(torch.result_type(rows, 1.0)) if is_tensor else outputs.numpy()

    return network


def _machine_for(prior: SirenPrior, device: str, points: int) -> Machine:
    """Return the machine for a fit whose steps each take this many points."""
    return Machine(device).for_work(is_faster_on_gpu=is_faster_on_gpu(prior.shape, points))


def _checked_nats(prior: SirenPrior, kl_bits: float) -> float:
    """Return a budget in nats, or raise a `ConfigError` if this prior cannot spend it."""
    most_bits = _MOST_BITS_PER_WEIGHT * prior.shape.size
    if not isinstance(kl_bits, Real) or not 0 < kl_bits <= most_bits:
        raise ConfigError(f"kl_bits must be above 0 and, for this prior, at most {most_bits}")
    return kl_bits * math.log(2)


def _first_beta(prior: SirenPrior, points: Points) -> float:
    """Return the beta that the prior was fitted at, or else a guess from the values' variance."""
    if prior.beta is not None:
        return float(prior.beta)
    return max(float(points.targets.var(correction=0)), 1e-20) / 50


def _beta_from_error(posteriors: Posteriors) -> float:
    """Return twice a sample's mean square error, which is the beta of a Gaussian likelihood."""
    error, _ = posteriors.step(posteriors.prior_mu.new_zeros(()), pace=0)  # It moves nothing.
    return 2 * float(error) / posteriors.points.targets.numel()


def _limit_learning_rate(posteriors: Posteriors) -> None:
    """Lower the learning rate in place, to suit the narrowest quarter of the weights."""
    _, std = posteriors.whitened()
    rate = min(_SETTINGS.learning_rate, _MOST_STEP_PER_STD * float(std.quantile(0.25)))
    posteriors.settings = _SETTINGS.model_copy(update={"learning_rate": rate})


def _starting_prior(prior: SirenPrior, values: Tensor, seed: int) -> WeightPrior:
    """Return the prior to start a fit from, for signals with these (points, channels) values.

    A prior whose means are all 0 is new, and gets random ones. Its linear layers then take the
    values' mean and scale, so that their unit changes nothing.
    """
    spread = float((values - values[0]).var(0, correction=0).mean().sqrt()) or 1
    if not _LEAST_SPREAD <= spread <= _MOST_SPREAD:
        raise ConfigError(
            f"the values vary by {spread:.1e}; scale them to vary by {_LEAST_SPREAD:.0e} to "
            f"{_MOST_SPREAD:.0e}"
        )
    start = prior.flat()
    if start.mu.any():
        return start
    shape = prior.shape
    start = start._replace(mu=WeightPrior.unfitted(shape, 1, seed).mu)
    for vector in (start.mu, start.std):
        for linear_layer in shape.layers(vector)[shape.num_layers - 1 :]:
            linear_layer *= 4 * spread
    last_bias = shape.layers(start.mu)[-1][-1]
    last_bias += values.mean(0).numpy()
    return start
