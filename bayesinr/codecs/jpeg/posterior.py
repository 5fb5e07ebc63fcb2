"""Fitting a Gaussian posterior over the last layer to one frame, and coding a sample of it.

The code length is taken to be quadratic in the weights, so the best factorised posterior has a
closed form: its mean solves a linear system, and its precisions are that system's diagonal. Weights
are *whitened* here, which is to measure them in the prior's deviations.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.payload import MOST_MESSAGE_BYTES, Sample
from bayesinr.codecs.jpeg.quadratic import Quadratic
from bayesinr.codecs.jpeg.weights import deviations_of, message_of, sent_weights
from bayesinr.entropy.viterbi import Search
from bayesinr.priors.prior import Tensors

_WIDTHS = (10, 18, 26)  # The encoder tries the prior's deviations at so many sixteenths.
# The trellis finds the best sample and not a random one, so the last bits of the KL would buy less
# than they cost. A message has this share of them.
_KL_SHARE = 0.8
_ITERATIONS = 6  # Of conjugate gradients, for each solution.
_STAGES = 3  # The open weights are fitted again after each, to make up for the settled ones.
_LEAST_SAVING_NATS = 64  # A smaller one is not worth coding the frame again for.
_TINY = 1e-20


class Posterior(NamedTuple):
    """A factorised Gaussian over the whitened weights."""

    mean: np.ndarray
    precision: np.ndarray
    saving: float  # The nats that a sample is expected to save, less the KL that it costs.

    @property
    def kl_nats(self) -> np.ndarray:
        """Return each weight's KL from the prior."""
        return np.asarray(self.mean**2 + 1 / self.precision - 1 + np.log(self.precision)) / 2


def fit_posterior(quadratic: Quadratic, deviations: np.ndarray) -> Posterior:
    """Return the posterior with the least expected nats plus KL, under a prior so wide."""
    precision = 1 + (quadratic.root_curvature * deviations) ** 2
    mean = _best_mean(quadratic, deviations, np.zeros_like(deviations), 1 / precision)
    saving = -(mean * deviations * quadratic.gradient + np.log(precision)).sum(dtype=float) / 2
    return Posterior(mean, precision, float(saving))


def _best_mean(
    quadratic: Quadratic, deviations: np.ndarray, start: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return the posterior's mean, by conjugate gradients in each group from `start`.

    `variance` is the preconditioner. A weight whose variance is 0 stays as it starts.
    """

    def curved(weights: np.ndarray) -> np.ndarray:
        """Return the curvature of the nats and the KL together, times some weights."""
        return np.asarray(weights + deviations * quadratic.curved(deviations * weights))

    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the dot product within each group."""
        return np.asarray(np.einsum("...ij,...ij->...", one, other))[..., None, None]

    mean = start.copy()
    residual = -deviations * quadratic.gradient - curved(mean)
    direction = variance * residual
    size = dot(residual, direction)
    for _ in range(_ITERATIONS):
        change = curved(direction)
        length = size / (dot(direction, change) + _TINY)
        mean += length * direction
        residual -= length * change
        earlier_size = size
        size = dot(residual, variance * residual)
        direction = variance * residual + size / (earlier_size + _TINY) * direction
    return mean


def coded_sample(quadratic: Quadratic, tensors: Tensors) -> Sample | None:
    """Return a sample of the posterior by relative entropy coding, if it should repay its KL."""
    posteriors = {
        width: fit_posterior(quadratic, deviations_of(tensors, width)) for width in _WIDTHS
    }
    width = max(posteriors, key=lambda candidate: posteriors[candidate].saving)
    posterior = posteriors[width]
    if not posterior.saving > _LEAST_SAVING_NATS:
        return None

    kl_bytes = math.ceil(_KL_SHARE * posterior.kl_nats.sum(dtype=float) / math.log(256))
    message = message_of(tensors, 8 * min(max(kl_bytes, 1), MOST_MESSAGE_BYTES))
    search = Search(message)
    deviations = deviations_of(tensors, width)
    mean = posterior.mean
    variance = 1 / posterior.precision
    sent = sent_weights(tensors)
    std = np.sqrt(variance.ravel()[sent])
    for stage in range(1, _STAGES + 1):
        search.settle(mean.ravel()[sent], std, stop=len(sent) * stage // _STAGES)
        if stage < _STAGES:
            settled = message.order[: search.settled]
            mean.flat[sent[settled]] = message.whitened(search.stream)[settled]
            variance.flat[sent[settled]] = 0
            mean = _best_mean(quadratic, deviations, mean, variance)
    return Sample(width, np.packbits(search.stream).tobytes())
