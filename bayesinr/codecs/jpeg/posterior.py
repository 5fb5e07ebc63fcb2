"""Fitting a Gaussian posterior over the last layer to one frame, and coding a sample of it.

A *frame* is one JPEG picture. The weights here are changes to the last layer of the networks that
forecast its coefficients, and the prior over them is a Gaussian about 0. *Relative entropy coding*
sends a sample of the posterior as a *message*, whose length is about the KL divergence from the
prior. A search through a trellis finds that message. Lengths are in nats, of which a bit is ln 2.

The code length is taken to be quadratic in the weights, so the best factorised posterior has a
closed form: its mean solves a linear system, and its precisions are that system's diagonal. Each
*group*, which is one network at one zigzag position, has a system of its own in an array's last two
axes. Weights are *whitened* here, which is to measure them in the prior's standard deviations.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.payload import MOST_MESSAGE_BYTES, Sample
from bayesinr.codecs.jpeg.quadratic import Quadratic
from bayesinr.codecs.jpeg.weights import deviations_of, message_of, sent_weights
from bayesinr.entropy.viterbi import Search
from bayesinr.priors.prior import Tensors

_WIDTHS = (10, 18, 26)  # A *width* scales the prior's deviations, in sixteenths. These are tried.
# The trellis finds the best sample and not a random one, so the last bits of the KL would buy less
# than they cost. A message has this share of them.
_KL_SHARE = 0.8
_ITERATIONS = 6  # Of conjugate gradients, for each solution.
# The message is found in so many stages, of which each *settles* the values of some weights. The
# rest are then fitted again, to make up for how far those landed from their means.
_STAGES = 3
_LEAST_SAVING_NATS = 64  # A smaller one is not worth coding the frame again for.
_TINY = 1e-20  # It keeps a group that has nothing to solve from dividing by 0.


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
    """Return the posterior with the least expected nats plus KL, for the prior's `deviations`."""
    precision = 1 + (quadratic.root_curvature * deviations) ** 2
    mean = _best_mean(quadratic, deviations, np.zeros_like(deviations), 1 / precision)
    # At its minimum, a quadratic has fallen by half of what its gradient alone promises. The
    # sample's noise and the KL of its variance together cost half the logarithm of the precision.
    linear_change = mean * deviations * quadratic.gradient
    saving = -(linear_change + np.log(precision)).sum(dtype=float) / 2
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
    squared_norm = dot(residual, direction)  # That of the residual, weighted by the variance.
    for _ in range(_ITERATIONS):
        curved_direction = curved(direction)
        step_size = squared_norm / (dot(direction, curved_direction) + _TINY)
        mean += step_size * direction
        residual -= step_size * curved_direction
        last_squared_norm = squared_norm
        squared_norm = dot(residual, variance * residual)
        momentum = squared_norm / (last_squared_norm + _TINY)
        direction = variance * residual + momentum * direction
    return mean


def coded_sample(quadratic: Quadratic, tensors: Tensors) -> Sample | None:
    """Return a sample of the posterior by relative entropy coding, if it should repay its KL."""
    posteriors = {
        width: fit_posterior(quadratic, deviations_of(tensors, width)) for width in _WIDTHS
    }
    width = max(posteriors, key=lambda candidate: posteriors[candidate].saving)
    posterior = posteriors[width]
    if not posterior.saving > _LEAST_SAVING_NATS:  # Written so, it refuses a NaN too.
        return None

    kl_bytes = math.ceil(_KL_SHARE * posterior.kl_nats.sum(dtype=float) / math.log(256))
    message = message_of(tensors, 8 * min(max(kl_bytes, 1), MOST_MESSAGE_BYTES))
    search = Search(message)
    deviations = deviations_of(tensors, width)
    mean = posterior.mean
    variance = 1 / posterior.precision
    sent = sent_weights(tensors)  # The flat indices of the weights that a message has.
    std = np.sqrt(variance.ravel()[sent])
    for stage in range(1, _STAGES + 1):
        search.settle(mean.ravel()[sent], std, stop=len(sent) * stage // _STAGES)
        if stage < _STAGES:
            # The search takes the weights in a shuffled order. These are indices into `sent`.
            settled = message.order[: search.settled]
            mean.flat[sent[settled]] = message.whitened(search.stream)[settled]
            variance.flat[sent[settled]] = 0  # This holds them still in the next fit.
            mean = _best_mean(quadratic, deviations, mean, variance)
    return Sample(width, np.packbits(search.stream).tobytes())
