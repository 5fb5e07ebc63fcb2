"""Measuring what a picture costs when it is really coded, for judging a choice and for logging it.

The cost of a file is its size in nats, plus `ERROR_WEIGHT` times its squared error in quantiser
steps. *Planes* are luma and two chromas: (height, width, 3), on the scale of 8-bit samples.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.inr.network.inference import Siren
from bayesinr.step_size import ERROR_WEIGHT


class RateDistortion(NamedTuple):
    """The two terms of a picture's cost, and its plain error."""

    rate_nats: float  # The size of the range coder's stream.
    error_nats: float
    mean_square_error: float  # For one sample.


def measure_rate_distortion(
    networks: Networks, search: TrellisSearch, siren: Siren, planes: np.ndarray
) -> RateDistortion:
    """Code the picture that `search` quantises, and measure its reconstruction against `planes`."""
    canvas = search.canvas
    writer = LatentWriter(search)
    level = run_context_model(networks, canvas, writer, search.threads)
    error = reconstruct_planes(level, siren, search.threads) - planes
    squares = _sum_of_squares(error[..., : canvas.colour_count])
    return RateDistortion(
        rate_nats=math.log(256) * len(writer.coder.written()),
        error_nats=ERROR_WEIGHT * squares / canvas.step**2,
        mean_square_error=squares / planes.size,
    )


def squared_error(error: np.ndarray, canvas: Canvas) -> float:
    """Return the sum of the squares of the planes `error`, weighted by the picture's step map.

    Under a map, each wavelet detail coefficient is first divided by its step over the file's step.
    """
    if canvas.map.is_flat:
        return _sum_of_squares(error)
    return sum(
        _sum_of_squares(band / ratios)
        for level, bands in enumerate(analyse(error))
        for band, ratios in canvas.map.with_ratios(level, bands)
    )


def _sum_of_squares(values: np.ndarray) -> float:
    """Return the sum of the squares of `values`, added up in float64."""
    return float(np.square(values).sum(dtype=float))
