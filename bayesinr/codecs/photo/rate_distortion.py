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
from bayesinr.runtime.devices import Machine
from bayesinr.step_size import ERROR_WEIGHT


class RateDistortion(NamedTuple):
    """The two terms of a picture's cost, and its plain error."""

    rate_nats: float  # The size of the range coder's stream.
    error_nats: float
    mean_square_error: float  # For one sample.


def code_and_decode(
    networks: Networks, search: TrellisSearch, siren: Siren
) -> tuple[float, np.ndarray]:
    """Code the picture that `search` quantises, and return its size in nats and its planes."""
    writer = LatentWriter(search)
    level = run_context_model(networks, search.canvas, writer, search.threads)
    rate_nats = math.log(256) * len(writer.coder.written())
    return rate_nats, reconstruct_planes(level, siren, search.threads)


def measure_rate_distortion(
    networks: Networks, search: TrellisSearch, siren: Siren, planes: np.ndarray
) -> RateDistortion:
    """Code the picture that `search` quantises, and measure its reconstruction against `planes`."""
    canvas = search.canvas
    rate_nats, decoded = code_and_decode(networks, search, siren)
    error = decoded - planes
    squares = _sum_of_squares(error[..., : canvas.colour_count])
    return RateDistortion(
        rate_nats=rate_nats,
        error_nats=ERROR_WEIGHT * squares / canvas.step**2,
        mean_square_error=squares / planes.size,
    )


def distortion_rise(
    original: np.ndarray, before: np.ndarray, after: np.ndarray, canvas: Canvas, eye: Machine | None
) -> float:
    """Return how many more nats the distortion costs for the planes `after` than for `before`.

    The distortion is the squared error, or with a machine in `eye`, what `--tune eye` lowers.
    """
    rise = squared_error(after - original, canvas) - squared_error(before - original, canvas)
    if eye:
        from bayesinr.codecs.photo.eye.objective import EyeObjective  # It imports torch.

        rise = EyeObjective(original, canvas, eye).rise(before, after, rise)
    return ERROR_WEIGHT * rise / canvas.step**2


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
