"""A picture's rate and error through the kernels, for a fit to be judged and logged by."""

import math

import numpy as np

from bayesinr.codecs.photo.latents import Search, Writer
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.synthesis import draw_planes
from bayesinr.codecs.photo.walk import walk
from bayesinr.settings import ERROR_WEIGHT
from bayesinr.variational.drawing import Siren


def figures_of(
    networks: Networks, search: Search, siren: Siren, planes: np.ndarray
) -> tuple[float, float, float]:
    """The nats of the real stream, those of the error, and a sample's mean square error."""
    writer, canvas = Writer(search), search.canvas
    drawn = draw_planes(walk(networks, canvas, writer, search.threads), siren, search.threads)
    squares = float(np.square((drawn - planes)[..., : 3 if canvas.colour else 1]).sum(dtype=float))
    nats = math.log(256) * len(writer.coder.written())
    return nats, ERROR_WEIGHT * squares / canvas.step**2, squares / planes.size
