"""One picture's posterior over the SIREN, fitted and coded."""

import math
from collections.abc import Callable

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import WEIGHT_STATE_BITS, coded_siren
from bayesinr.codecs.photo.eye.aim import Aim
from bayesinr.codecs.photo.points import points_of
from bayesinr.codecs.photo.refine import parts_of
from bayesinr.codecs.photo.synthesis import draw_planes
from bayesinr.codecs.photo.walk import Level
from bayesinr.devices import Machine
from bayesinr.entropy.blocks import BLOCK_BITS, Blocks
from bayesinr.priors.config import PosteriorSettings
from bayesinr.settings import ERROR_WEIGHT, Progress
from bayesinr.variational.budget import Coded
from bayesinr.variational.coders import Candidates, Coder, Trellises
from bayesinr.variational.correction import fit_weights
from bayesinr.variational.fit import Points

_STAGE_BLOCKS = 3  # A stage of the trellis has at least this many blocks' bits.
_EYE_COUNT = 0.7  # A SIREN mends fine detail, which counts for less under the eye's weights.


def _in_parts(
    way: Callable[[Aim, np.ndarray], np.ndarray],
    planes: np.ndarray,
    drawn: np.ndarray,
    canvas: Canvas,
    machine: Machine,
) -> np.ndarray:
    result = np.empty_like(drawn)
    for window, part in parts_of(canvas):
        result[window] = way(Aim(planes[window], part, machine), drawn[window])
    return result


def coded_posterior(
    level: Level,
    planes: np.ndarray,
    for_eye: bool,
    settings: PosteriorSettings,
    machine: Machine,
    progress: Progress,
) -> Coded:
    """For the latents of `level`. `planes` is the original, (height, width, 3) in levels."""
    networks, canvas, wanted = level.networks, level.canvas, planes
    if for_eye:
        before = draw_planes(level, coded_siren(networks))
        wanted = _in_parts(Aim.nearby, planes, before, canvas, machine)
    with machine.torch() as device:
        inputs, targets, counts = points_of(level, wanted)
        points = Points.on(device, inputs, targets, counts * (_EYE_COUNT if for_eye else 1))
        shares = networks.siren.kl_shares

        def coder_for(count: int) -> Coder:
            if not networks.network.weight_trellis:
                return Candidates(Blocks(shares, np.array([count])), device)
            sizes = np.array([count * BLOCK_BITS // 8])
            stages = min(settings.stages, -(-count // _STAGE_BLOCKS))
            return Trellises(shares, sizes, WEIGHT_STATE_BITS, stages, device, level.threads)

        coded = fit_weights(networks.siren, points, settings, coder_for, progress)
    if not (for_eye and coded.data):
        return coded
    # The slope halfway says what the eye's own cost has gained.
    change = draw_planes(level, coded_siren(networks, coded.data)) - before
    slope = _in_parts(Aim.slope, planes, before + change / 2, canvas, machine)
    nats = -2 * ERROR_WEIGHT * np.einsum("yxc,yxc->", slope, change, dtype=float) / canvas.step**2
    return coded if nats > len(coded.data) * math.log(256) else Coded(b"", 0.0)
