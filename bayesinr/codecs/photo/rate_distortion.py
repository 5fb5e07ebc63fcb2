"""A picture's rate and error through the kernels, for a fit to be judged and logged by."""

import math

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.inr.drawing import Siren
from bayesinr.settings import ERROR_WEIGHT


def measure_rate_distortion(
    networks: Networks, search: TrellisSearch, siren: Siren, planes: np.ndarray
) -> tuple[float, float, float]:
    """The nats of the real stream, those of the error, and a sample's mean square error."""
    writer, canvas = LatentWriter(search), search.canvas
    drawn = reconstruct_planes(
        run_context_model(networks, canvas, writer, search.threads), siren, search.threads
    )
    squares = float(np.square((drawn - planes)[..., : 3 if canvas.colour else 1]).sum(dtype=float))
    nats = math.log(256) * len(writer.coder.written())
    return nats, ERROR_WEIGHT * squares / canvas.step**2, squares / planes.size


def squared_error(error: np.ndarray, canvas: Canvas) -> float:
    """With each coefficient's counted in its own step, as a share of the picture's."""
    if canvas.map.is_flat:
        return float(np.square(error).sum(dtype=float))
    levels = (canvas.map.with_ratios(level, bands) for level, bands in enumerate(analyse(error)))
    return sum(
        float(np.square(band / ratios).sum(dtype=float)) for x in levels for band, ratios in x
    )
