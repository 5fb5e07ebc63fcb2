"""Rounding a fitted field's arrays into the tensors of a prior's file.

The file is deflated, so each array is rounded as coarsely as does no harm. In memory, a tile has a
*slot* for each basis function's weight, and an empty slot 0. A file leaves that one out. A *log
variance* is the KL divergence that a weight expects, in sixteenths of a bit.
"""

import numpy as np

from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.variances import (
    LOG_VARIANCE_PER_BIT,
    STORED_LOG_VARIANCE_OFFSET,
    coded_variances,
)
from bayesinr.priors.prior import Tensors

# A stored function's RMS is this many integer steps for each standard deviation of its weight,
_STEPS_PER_DEVIATION = 3.0
_FEWEST_STEPS = 4.6  # but never fewer than this.
_PREDICTOR_STEPS = 256  # A predictor is rounded to a multiple of 1 over this,
_LARGEST_PREDICTOR = 100  # and is kept within the range that a prior's reader accepts.


def nearest_log_variances(variances: np.ndarray) -> np.ndarray:
    """Return the int16 log variances nearest to these variances, among those that a file holds."""
    log_variances = np.rint(np.log2(np.maximum(variances, 1e-9)) * LOG_VARIANCE_PER_BIT / 2)
    least = -STORED_LOG_VARIANCE_OFFSET
    return log_variances.clip(least, least + 255).astype(np.int16)


def field_tensors(prior: FieldPrior) -> Tensors:
    """Return the field's tensors as a file holds them, without the side information's models."""
    return {
        "lap": prior.lap,
        "bases": _rounded_bases(prior),
        "predictors": _rounded_predictors(prior.predictors),
        "luma_levels": _stored_log_variances(prior.luma_log_variances),
        "chroma_levels": _stored_log_variances(prior.chroma_log_variances),
    }


def _rounded_bases(prior: FieldPrior) -> np.ndarray:
    """Return the bases' functions in int8, each at a scale of its own.

    A function's rounding error leaks its weight's variance into the other weights. So one whose
    weights are small can be rounded coarsely, which keeps the file small.
    """
    functions = prior.bases[:, 1:]
    mean_variances = coded_variances(prior.luma_log_variances[..., 1:]).mean(1)
    deviations = np.sqrt(mean_variances)[..., None]
    # A function has a length of 1, so its RMS is 1 over the tile's side.
    scales = np.maximum(_STEPS_PER_DEVIATION * deviations, _FEWEST_STEPS) * prior.network.tile
    largest_scales = 127 / np.abs(functions).max(2, keepdims=True)
    return np.rint(functions * np.minimum(scales, largest_scales)).astype(np.int8)


def _rounded_predictors(predictors: np.ndarray) -> np.ndarray:
    """Return the predictors, which map the neighbouring tiles' means to the weights, in float16."""
    clipped = predictors[..., 1:].clip(-_LARGEST_PREDICTOR, _LARGEST_PREDICTOR)
    rounded = np.rint(_PREDICTOR_STEPS * clipped) / _PREDICTOR_STEPS
    return (rounded + 0.0).astype(np.float16)  # The sum turns -0 into 0, which deflates better.


def _stored_log_variances(log_variances: np.ndarray) -> np.ndarray:
    """Return log variances as bytes. A negative one gets no bits, so it is rounded to fours."""
    rounded = np.where(log_variances < 0, (log_variances + 2) // 4 * 4, log_variances)
    return (rounded[..., 1:] + STORED_LOG_VARIANCE_OFFSET).astype(np.uint8)
