"""The codecs' parts, for any signal: a prior, a posterior under a KL budget, and its bytes.

A signal is `(coordinates, values)`, of the shapes (points, dimensions) and (points, channels).
"""

import math
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesinr.entropy.message import Message
from bayesinr.errors import ConfigError, FormatError
from bayesinr.inr.budget import code_posteriors, fit_to_kl
from bayesinr.inr.coders import Trellises
from bayesinr.inr.embedding import Embedding, top_frequency_of
from bayesinr.inr.fit import Points, Posteriors, is_faster_on_gpu
from bayesinr.inr.layers import run_siren
from bayesinr.inr.shape import WeightPrior
from bayesinr.inr.siren import SirenPosterior, SirenPrior
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine, seeded
from bayesinr.runtime.threads import Threads
from bayesinr.training.alternation import SteeredPool
from bayesinr.training.ranks import Ranks

Values = Tensor | np.ndarray
Signal = tuple[Values, Values]

_SETTINGS = PosteriorSettings(pixel_share=1.0, max_points=2048, std_init=-3.0)
_POOL_SIGNALS, _POOL_POINTS = 512, 2**13  # At most; and in all, in one step.
_ROUND_STEPS = 15
_STATE_BITS = 16
_RATE_PER_STD = 0.2
_MOST_BITS_A_WEIGHT = 16
_SPREADS = 1e-5, 1e9  # Of values. A fit squares their squares, which float32 must hold.
# A sample's first byte says what the network reads.
_PRIORS_EMBEDDING, _RAW_FEATURES, _OWN_FREQUENCY = range(3)
_CHECK_BYTES = 2


def _machine_for(prior: SirenPrior, device: str, points: int) -> Machine:
    """Return the machine for a fit whose steps each take this many points."""
    return Machine(device).for_work(is_faster_on_gpu=is_faster_on_gpu(prior.shape, points))


def _matrix(array: Values, name: str) -> Tensor:
    own = (
        array.detach().cpu()
        if isinstance(array, Tensor)
        else torch.from_numpy(np.array(array, float))
    )
    matrix = own.double()[:, None] if own.dim() == 1 else own.double()
    if matrix.dim() != 2 or not matrix.numel():
        raise ConfigError(f"{name} must have a row for each point, not the shape {(*own.shape,)}")
    if not matrix.isfinite().all():
        raise ConfigError(f"{name} hold a NaN or an infinity")
    return matrix


def _signal(prior: SirenPrior, coordinates: Values, values: Values) -> tuple[Tensor, Tensor]:
    x, y = _matrix(coordinates, "coordinates"), _matrix(values, "values")
    if y.shape != (len(x), prior.shape.dim_out):
        raise ConfigError(
            f"values must have the shape {len(x), prior.shape.dim_out}, for these coordinates and "
            f"this prior, not {(*y.shape,)}"
        )
    return x, y


def _inputs(prior: SirenPrior, embedding: Embedding | None, coordinates: Tensor) -> Tensor:
    wanted = len(embedding.origin) if embedding else prior.shape.dim_emb
    if (found := coordinates.shape[-1]) != wanted:
        raise ConfigError(f"the prior takes coordinates of {wanted} dimensions, not {found}")
    if embedding and prior.shape.dim_emb % 2:
        raise ConfigError("dim_emb must be even: each frequency has a cosine and a sine")
    return embedding(coordinates) if embedding else coordinates


def _points(
    prior: SirenPrior,
    embedding: Embedding | None,
    signals: Sequence[tuple[Tensor, Tensor]],
    device: torch.device,
) -> Points:
    """A shorter signal is repeated, and each point then counts for less."""
    length, parts = max(len(x) for x, _ in signals), []
    for coordinates, values in signals:
        index = torch.arange(length) % len(values)
        counts = 1 / index.bincount()[index, None].double().expand(-1, values.shape[1])
        parts.append((_inputs(prior, embedding, coordinates).float()[index], values[index], counts))
    return Points.on(device, *map(torch.stack, zip(*parts, strict=True)))


def _nats(prior: SirenPrior, kl_bits: float) -> float:
    most = _MOST_BITS_A_WEIGHT * prior.shape.size
    if not isinstance(kl_bits, Real) or not 0 < kl_bits <= most:
        raise ConfigError(f"kl_bits must be above 0 and, for this prior, at most {most}")
    return kl_bits * math.log(2)


def _first_beta(points: Points) -> float:
    return max(float(points.targets.var(correction=0)), 1e-20) / 50


def _unlearned(prior: SirenPrior, values: Tensor, seed: int) -> WeightPrior:
    """The last layer takes the values' mean and scale, so that their unit changes nothing."""
    given, shape, (low, high) = prior.flat(), prior.shape, _SPREADS
    spread = float((values - values[0]).var(0, correction=0).mean().sqrt()) or 1
    if not low <= spread <= high:
        raise ConfigError(
            f"the values vary by {spread:.1e}; scale them to vary by {low:.0e} to {high:.0e}"
        )
    mu, std = (given if given.mu.any() else WeightPrior.unfitted(shape, 1, seed)).mu, given.std
    if not given.mu.any():
        scale = 4 * spread
        for layers in (shape.layers(mu), shape.layers(std)):
            for layer in layers[shape.num_layers - 1 :]:
                layer *= scale
        shape.layers(mu)[-1][-1] += values.mean(0).numpy()
    return given._replace(mu=mu, std=std)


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
    nats = _nats(prior, kl_bits)
    if rounds < 1 or (top_frequency is not None and not 1 <= top_frequency <= 65536):
        raise ConfigError("rounds must be at least 1, and top_frequency from 1 to 65536")
    with machine.torch() as chosen:
        given = [_signal(prior, *signal) for signal in signals]
        if len({x.shape[1] for x, _ in given}) != 1:
            raise ConfigError("give at least one signal, and all of them the same dimensions")
        given = [
            given[n] for n in np.random.default_rng(seed).permutation(len(given))[:_POOL_SIGNALS]
        ]
        embedding = prior.embedding
        if embedding is None or top_frequency:
            embedding = Embedding.fitted(given, prior.shape.dim_emb, top_frequency)
        start = _unlearned(prior, torch.cat([y for _, y in given]), seed)
        points = _points(prior, embedding, given, chosen)
        settings = _SETTINGS.model_copy(update={"max_points": max(_POOL_POINTS // len(given), 64)})
        posteriors = Posteriors(start, points, settings, seeded(chosen, seed))
        beta = _first_beta(points) if prior.beta is None else float(prior.beta)
        pool = SteeredPool(posteriors, beta, nats, Ranks(chosen))
        for number in range(rounds):
            pool.round(_ROUND_STEPS * (1 if number else 10))
            (progress or no_progress)((number + 1) / rounds)
        prior.take(posteriors.prior, embedding, pool.beta)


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
    """The posterior of least squared error whose KL from `prior` is `kl_bits`.

    `posterior(coordinates, prior)` gives a sample's outputs, and each layer's KLs in nats.
    """
    machine = _machine_for(prior, device, _SETTINGS.max_points)
    nats = _nats(prior, kl_bits)
    shape = prior.shape
    if steps < 1:
        raise ConfigError(f"steps must be at least 1, not {steps}")
    with machine.torch() as chosen:
        signal = _signal(prior, coordinates, values)
        dimensions, top = signal[0].shape[1], float(np.float32(top_frequency_of([signal])))
        if prior.embedding is None and shape.dim_emb % (2 * dimensions):
            raise ConfigError(
                f"dim_emb must be a multiple of {2 * dimensions}, or call learn_prior"
            )
        embedding = prior.embedding or Embedding.plain(dimensions, shape.dim_emb, top)
        points = _points(prior, embedding, [signal], chosen)
        posteriors = Posteriors(prior.flat(), points, _SETTINGS, seeded(chosen, seed))
        first = _first_beta(points) if prior.beta is None else float(prior.beta)
        beta = fit_to_kl(posteriors, first, nats, steps, progress or no_progress)
        posterior = SirenPosterior.holding(
            prior, *posteriors.values[:, 0], dim_in=1 if prior.embedding else dimensions, top=top
        )
    posterior.beta = beta
    return posterior


def _checksum(prior: SirenPrior, body: bytes) -> bytes:
    _, *arrays = prior.flat()
    arrays.append(np.array(prior.shape.w0, float))
    arrays += [x.double().cpu().numpy() for x in prior.embedding or ()]
    whole = b"".join(x.astype(x.dtype.newbyteorder("<")).tobytes() for x in arrays) + body
    return zlib.crc32(whole).to_bytes(4, "little")[:_CHECK_BYTES]


def _embedding(prior: SirenPrior, head: bytes, dimensions: int) -> Embedding | None:
    if head[0] == _OWN_FREQUENCY:
        return Embedding.plain(dimensions, prior.shape.dim_emb, *struct.unpack("<f", head[1:]))
    return None if head[0] == _RAW_FEATURES else prior.embedding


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
    """One set of weights from `posterior`, in its KL or else `kl_bits`, and 3 bytes more.

    They are coded in stages, and after each the rest are fitted to the signal again, which is why
    it is needed. `posterior` stays as it is. A prior that `learn_prior` has not fitted holds no
    embedding, so 4 more bytes name the posterior's.
    """
    machine = _machine_for(prior, device, _SETTINGS.max_points)
    flat = prior.flat()
    if [x.shape for x in posterior.parameters()][::2] != flat.shape.shapes:
        raise ConfigError("the posterior must be one network, of the same shape as the prior")
    if not posterior.embed or prior.embedding:
        head = bytes([_PRIORS_EMBEDDING if posterior.embed else _RAW_FEATURES])
    else:
        head = struct.pack("<Bf", _OWN_FREQUENCY, posterior.top_frequency)
    with machine.torch() as chosen, Threads(machine.threads) as threads:
        signal = _signal(prior, coordinates, values)
        points = _points(prior, _embedding(prior, head, signal[0].shape[1]), [signal], chosen)
        posteriors = Posteriors(flat, points, _SETTINGS, seeded(chosen, seed))
        posteriors.assume(*(x.to(posteriors.mu)[None] for x in posterior.moments(prior)))
        nats = float(posteriors.kl().sum()) if kl_bits is None else _nats(prior, kl_bits)
        if not nats <= _MOST_BITS_A_WEIGHT * flat.shape.size:
            raise ConfigError(f"the posterior's KL, {nats / math.log(2):.0f} bits, is too large")
        # Adam's steps must not shake a narrow posterior out of its place.
        narrow = float(posteriors.whitened()[1].quantile(0.25))
        rate = min(_SETTINGS.learning_rate, _RATE_PER_STD * narrow)
        posteriors.settings = _SETTINGS.model_copy(update={"learning_rate": rate})
        sizes = np.array([max(round(nats / math.log(2) / 8), 1)])
        beta = (
            posterior.beta
            or 2 * float(posteriors.step(posteriors.mu.new_zeros(()), 0)[0]) / signal[1].numel()
        )
        (coded,) = code_posteriors(
            posteriors,
            Trellises(
                flat.kl_shares,
                sizes,
                _STATE_BITS,
                _SETTINGS.stages,
                chosen,
                threads,
            ),
            posteriors.mu.new_tensor([beta]),
            settle_steps=300,
            refine_steps=60,
            progress=progress or no_progress,
        )
    return head + coded.data + _checksum(prior, head + coded.data)


def decode_sample(prior: SirenPrior, data: bytes) -> Callable[[Any], Any]:
    """The network that `encode_posterior` wrote, as a function of any coordinates.

    It gives (points, channels): a tensor for a tensor, and otherwise an array.
    """
    data, flat = memoryview(data).tobytes(), prior.flat()
    body, start = data[:-_CHECK_BYTES], 5 if data[:1] == bytes([_OWN_FREQUENCY]) else 1
    if len(body) <= start or data[-_CHECK_BYTES:] != _checksum(prior, body):
        raise FormatError("the sample is damaged, or was made with another prior")
    if body[0] > _OWN_FREQUENCY:
        raise FormatError("the sample is from a newer release; upgrade bayesinr")
    stream = np.unpackbits(np.frombuffer(body[start:], np.uint8))
    weights = flat.weights(Message(flat.kl_shares, len(stream), _STATE_BITS).whitened(stream))

    def network(coordinates: Any) -> Any:
        is_tensor = isinstance(coordinates, Tensor)
        x = coordinates if is_tensor else torch.from_numpy(np.array(coordinates, float))
        x = x[:, None] if x.dim() == 1 else x
        inputs = _inputs(prior, _embedding(prior, body[:start], x.shape[-1]), x).double()
        layers = flat.shape.layers(inputs.new_tensor(weights))
        outputs = run_siren(inputs, layers, flat.shape.w0, flat.shape.dim_skip)
        return outputs.to(torch.result_type(x, 1.0)) if is_tensor else outputs.numpy()

    return network
