"""The method for any signal, as four public functions. `inr/` holds the steps that they call.

A *signal* is `(coordinates, values)`, of the shapes (points, dimensions) and (points, channels).
`learn_prior` fits a Gaussian prior over a SIREN's weights to many signals, and `fit_posterior` fits
a posterior to one. `encode_posterior` codes a sample of that in about as many bits as its KL from
the prior, and `decode_sample` reads it back. *Beta* is the weight of the KL against squared error.

A long signal may come in *patches*, with values of (patches, points, channels). Each patch then has
a network of its own, and all are fitted as one batch under one budget of KL.

The network reads an *embedding* of the coordinates, which is their cosines and sines at several
frequencies. Its *top frequency* is the highest over the lowest. A model is *plain* if it computes
the standard SIREN, and *edited* if the user has changed it. A *message* is one network's coded
weights. A *whitened* weight is counted in the prior's deviations from the prior's mean.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesinr.entropy.message import Message
from bayesinr.errors import ConfigError
from bayesinr.inr.coders.sample_format import STATE_BITS, Sample
from bayesinr.inr.coders.trellis import TrellisCoder
from bayesinr.inr.coding import code_posteriors
from bayesinr.inr.fitting.gradient import is_faster_on_gpu, threads_for
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.fitting.user_input import Patch, Signal, Values, checked_signal
from bayesinr.inr.model import SirenPosterior, SirenPrior
from bayesinr.inr.network.embedding import MOST_TOP_FREQUENCY, Embedding, top_frequency_of
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.posterior import Posteriors, fit_to_kl
from bayesinr.inr.prior import PriorFit
from bayesinr.inr.probe import definition_of
from bayesinr.inr.signal_model import SignalModel
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine, seeded
from bayesinr.runtime.threads import Threads, available_cores
from bayesinr.settings import CPU

_SETTINGS = PosteriorSettings(pixel_share=1.0, max_points=2048, std_init=-3.0)
_MOST_BITS_PER_WEIGHT = 16
# The values' standard deviation must lie in this range. A fit squares their squares, which float32
# must hold.
_LEAST_SPREAD = 1e-5
_MOST_SPREAD = 1e9

_MOST_POOL_PATCHES = 512  # A prior is fitted to at most this many signals or patches.
_POOL_POINTS = 2**13  # One step takes about this many points, of all those together.
_ROUND_STEPS = 15
_FIRST_ROUND_STEPS = 150  # At first the posteriors start from nothing.
_PROBED_PATCHES = 32  # Without a learned embedding, about this many set the top frequency.

# Each *stage* of coding fixes some of the weights, and the rest are then fitted to make up for it.
_SETTLE_STEPS = 300  # The fit takes this many steps before the first stage.
_REFINE_STEPS = 60  # It takes this many after each stage.
_MOST_STEP_PER_STD = 0.2  # Adam's steps must not shake a narrow posterior out of its place.
_MOST_RANKED_WEIGHTS = 2**24  # Torch takes a quantile of no more.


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
    `top_frequency` times the lowest, which is estimated unless it is given here or by the model.
    Of more than 512 signals or patches, a random 512 are used.
    """
    if rounds < 1 or (top_frequency is not None and not 1 <= top_frequency <= MOST_TOP_FREQUENCY):
        raise ConfigError(
            f"rounds must be at least 1, and top_frequency from 1 to {MOST_TOP_FREQUENCY}"
        )
    progress = progress or no_progress
    checked = [checked_signal(prior.shape, *signal) for signal in signals]
    if len({signal.dimensions for signal in checked}) != 1:
        raise ConfigError("give at least one signal, and all of them the same dimensions")
    dimensions = checked[0].dimensions
    patches = [patch for signal in checked for patch in signal.patches]
    patches_per_signal = len(patches) / len(checked)
    nats_per_patch = _checked_nats(prior, kl_bits, patches_per_signal) / patches_per_signal
    order = np.random.default_rng(seed).permutation(len(patches))
    pool = [patches[number] for number in order[:_MOST_POOL_PATCHES]]
    settings = _SETTINGS.model_copy(update={"max_points": max(_POOL_POINTS // len(pool), 64)})

    with _working_on(device, prior, pool, settings) as torch_device:
        embedding = prior.embedding
        if embedding is None or top_frequency:
            top_frequency = top_frequency or prior.new_posterior(dimensions).chosen_top_frequency
            embedding = Embedding.fitted(pool, prior.shape.dim_emb, top_frequency)
        embedded_prior = copy.deepcopy(prior)  # The caller's stays as it is until the fit is done.
        embedded_prior.origin, embedded_prior.frequencies = embedding
        posterior = embedded_prior.new_posterior(dimensions)
        model = SignalModel(embedded_prior, posterior, dimensions)
        start = _starting_prior(prior, model, torch.cat([values for _, values in pool]), seed)
        points = model.points_of(pool, torch_device)
        generator = seeded(torch_device, seed)
        posteriors = Posteriors(start, points, settings, generator, runner=model.runner)

        fit = PriorFit(posteriors, _first_beta(prior, points), nats_per_patch)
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

    `posterior(coordinates, prior)` gives a sample's outputs, and each layer's KLs in nats. For a
    signal in patches, the posterior's parameters and those results have a first axis of patches.
    """
    if steps < 1:
        raise ConfigError(f"steps must be at least 1, not {steps}")
    signal = checked_signal(prior.shape, coordinates, values)
    patches = signal.patches
    nats = _checked_nats(prior, kl_bits, len(patches))
    with _working_on(device, prior, patches, _SETTINGS) as torch_device:
        posterior = prior.new_posterior(signal.dimensions)
        if prior.embedding is None:
            features_per_frequency = 2 * signal.dimensions
            if posterior.has_fourier_embedding() and prior.shape.dim_emb % features_per_frequency:
                raise ConfigError(
                    f"dim_emb must be a multiple of {features_per_frequency}, or call learn_prior"
                )
            probed = patches[:: math.ceil(len(patches) / _PROBED_PATCHES)]
            top_frequency = posterior.chosen_top_frequency or top_frequency_of(probed)
            posterior.top_frequency = float(np.float32(top_frequency))  # As a sample holds it.
        model = SignalModel(prior, posterior, signal.dimensions)
        posteriors = _posteriors_of(prior, model, patches, torch_device, seed)
        first_beta = _first_beta(prior, posteriors.points)
        posterior.beta = fit_to_kl(posteriors, first_beta, nats, steps, progress or no_progress)

        mu, std = posteriors.moments()
        if signal.is_in_patches:
            posterior.set_moments(prior, mu, std, model.runner.sampling)
        else:
            posterior.set_moments(prior, mu[0], std[0], model.runner.sampling)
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
    fitted holds no embedding, so 4 more bytes name the posterior's. An edited model takes 5 more,
    and patches take one or two each.
    """
    signal = checked_signal(prior.shape, coordinates, values)
    patches = signal.patches
    with _working_on(device, prior, patches, _SETTINGS) as torch_device:
        model = SignalModel(prior, posterior, signal.dimensions)
        if model.is_plain:
            _refuse_edited_prior(prior, model, signal.dimensions)
        edit = model.edit()
        mu, std = posterior.moments(prior)
        if mu.shape[:-1] != ((len(patches),) if signal.is_in_patches else ()):
            raise ConfigError("the posterior must be one network, or have one for each patch")
        posteriors = _posteriors_of(prior, model, patches, torch_device, seed)
        like = posteriors.parameters[0]
        posteriors.set_moments(mu.to(like).view_as(like), std.to(like).view_as(like))

        nats = float(posteriors.kl().sum())
        if kl_bits is not None:
            nats = _checked_nats(prior, kl_bits, len(patches))
        if not nats <= _MOST_BITS_PER_WEIGHT * like.numel():  # This also refuses a NaN.
            raise ConfigError(f"the posterior's KL, {nats / math.log(2):.0f} bits, is too large")
        _limit_learning_rate(posteriors)
        beta = posterior.beta or _beta_from_error(posteriors)
        # The budget is turned from nats into whole bytes, of which there is at least one.
        sizes = _shared_out(max(round(nats / math.log(2) / 8), 1), posteriors.kl().sum(1))
        messages = _coded_messages(posteriors, sizes, beta, progress or no_progress)
    # `reading` tells the decoder how to embed coordinates, and `edit` identifies an edited model.
    return Sample(model.reading, edit, signal.is_in_patches, messages).pack(prior)


def decode_sample(
    prior: SirenPrior, data: bytes, *, model: SirenPosterior | None = None
) -> Callable[[Any], Any]:
    """Return the network that `encode_posterior` wrote, as a function of any coordinates.

    The function gives (points, channels), or (patches, points, channels): a tensor for a tensor,
    and otherwise an array. `model` is needed only if the posterior had edits that the prior does
    not name. It is any posterior with those edits, and its means and deviations are not read.
    """
    sample = Sample.unpack(prior, memoryview(data).tobytes())
    with Machine(CPU).torch(), threads_for(prior.shape, points=0):
        signal_model = SignalModel.of_sample(prior, sample, model)
    flat = prior.flat()
    patch_weights = []
    for message in sample.messages:
        # The bits are divided among the weights by their shares of the KL, as the encoder's were.
        stream = np.unpackbits(np.frombuffer(message, np.uint8))
        whitened = Message(flat.kl_shares, len(stream), STATE_BITS).whitened(stream)
        patch_weights.append(flat.weights(whitened))

    def outputs_by_patch(rows: Tensor) -> Tensor:
        """Return each patch's values, at its own coordinates or at those that all share."""
        patch_count = len(patch_weights)
        if rows.shape[:-2] not in ((), (patch_count,)):
            raise ConfigError(
                f"coordinates must be (points, dimensions), or have a first axis of {patch_count} "
                f"patches, and not the shape {tuple(rows.shape)}"
            )
        patch_rows = rows.expand(patch_count, -1, -1)
        return torch.stack(list(map(signal_model.outputs, patch_rows, patch_weights)))

    def network(coordinates: Any) -> Any:
        """Return the signal's values at these (points, dimensions)."""
        is_tensor = isinstance(coordinates, Tensor)
        rows = coordinates if is_tensor else torch.from_numpy(np.array(coordinates, float))
        if rows.dim() == 1:
            rows = rows[:, None]
        with threads_for(flat.shape, rows.shape[:-1].numel()):
            if sample.is_in_patches:
                outputs = outputs_by_patch(rows)
            else:
                outputs = signal_model.outputs(rows, patch_weights[0])
        outputs = outputs.to(torch.result_type(rows, 1.0))
        return outputs if is_tensor else outputs.numpy()

    return network


@contextmanager
def _working_on(
    device: str, prior: SirenPrior, patches: Sequence[Patch], settings: PosteriorSettings
) -> Iterator[torch.device]:
    """Yield the device for a fit to these patches, and keep torch to the threads that pay."""
    longest = max(len(values) for _, values in patches)
    points = len(patches) * min(longest, settings.max_points)
    machine = Machine(device).for_work(is_faster_on_gpu=is_faster_on_gpu(prior.shape, points))
    with machine.turn(), machine.torch() as torch_device, threads_for(prior.shape, points):
        yield torch_device


def _posteriors_of(
    prior: SirenPrior, model: SignalModel, patches: Sequence[Patch], device: torch.device, seed: int
) -> Posteriors:
    """Return a posterior for each patch, which starts at the prior's mean."""
    points = model.points_of(patches, device)
    return Posteriors(prior.flat(), points, _SETTINGS, seeded(device, seed), runner=model.runner)


def _refuse_edited_prior(prior: SirenPrior, plain_model: SignalModel, dimensions: int) -> None:
    """Raise a `ConfigError` if a plain posterior would leave out the edit that its prior names."""
    if not SignalModel.of_prior(prior, plain_model.reading, dimensions).is_plain:
        raise ConfigError(
            f"the posterior is a plain SIREN, but the prior is for {definition_of(prior)}; "
            "give them one model"
        )


def _shared_out(total_bytes: int, nats: Tensor) -> np.ndarray:
    """Return each patch's whole number of bytes, in proportion to its KL."""
    running_nats = np.cumsum(np.nan_to_num(nats.cpu().numpy()).astype(float) + 1e-9)
    running_bytes = np.rint(total_bytes * running_nats / running_nats[-1]).astype(int)
    return np.diff(running_bytes, prepend=0)


def _coded_messages(
    posteriors: Posteriors, sizes: np.ndarray, beta: float, progress: Progress
) -> list[bytes]:
    """Return each patch's message, of its size in bytes. One with none stays the prior's mean."""
    device = posteriors.prior_mu.device
    # With the largest first, the patches that have no bytes come last, where `keep` drops them.
    order = np.argsort(-sizes, kind="stable")
    coded_patches = order[: np.count_nonzero(sizes)]
    posteriors.reorder(torch.from_numpy(order).to(device))
    posteriors.keep(len(coded_patches))
    with Threads(available_cores()) as threads:
        kl_shares = posteriors.prior.kl_shares
        coded = code_posteriors(
            posteriors,
            TrellisCoder(
                kl_shares, sizes[coded_patches], STATE_BITS, _SETTINGS.stages, device, threads
            ),
            posteriors.prior_mu.new_full((len(coded_patches),), beta),
            settle_steps=_SETTLE_STEPS,
            refine_steps=_REFINE_STEPS,
            progress=progress,
        )
    messages = [b""] * len(sizes)
    for patch, result in zip(coded_patches, coded, strict=True):
        messages[patch] = result.data
    return messages


def _checked_nats(prior: SirenPrior, kl_bits: float, patch_count: float) -> float:
    """Return a budget in nats, or raise a `ConfigError` if so many patches cannot spend it."""
    most_bits = int(_MOST_BITS_PER_WEIGHT * prior.shape.size * patch_count)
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
    return 2 * float(error.sum()) / posteriors.points.targets.numel()


def _limit_learning_rate(posteriors: Posteriors) -> None:
    """Lower the learning rate in place, to suit the narrowest quarter of the weights.

    Adam moves a whitened mean by about the learning rate in each step, which must stay well below
    the posterior's whitened deviation.
    """
    _, std = posteriors.whitened()
    narrow_std = float(std.flatten()[:_MOST_RANKED_WEIGHTS].quantile(0.25))
    rate = min(_SETTINGS.learning_rate, _MOST_STEP_PER_STD * narrow_std)
    posteriors.settings = _SETTINGS.model_copy(update={"learning_rate": rate})


def _starting_prior(
    prior: SirenPrior, model: SignalModel, values: Tensor, seed: int
) -> WeightPrior:
    """Return the prior to start a fit from, for signals with these (points, channels) values.

    A prior whose means are all 0 is new, and gets random ones. Its linear layers then take the
    values' mean and scale, so that their unit changes nothing, and its hidden layers take the scale
    that suits their activation.
    """
    # Taking away the first point makes a constant signal's spread exactly 0, which counts as 1.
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
    gains = model.hidden_gains()
    for vector in (start.mu, start.std):
        for hidden_layer, gain in zip(shape.layers(vector), gains, strict=False):
            hidden_layer *= gain
        for linear_layer in shape.layers(vector)[shape.num_layers - 1 :]:
            linear_layer *= 4 * spread
    last_bias = shape.layers(start.mu)[-1][-1]
    last_bias += values.mean(0).numpy()
    return start
