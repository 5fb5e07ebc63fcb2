"""Fitting the head that predicts the decoder's error. Nothing else learns from it."""

import numpy as np
import torch
import torch.nn.functional as F

from bayesinr.codecs.photo.architecture import ERROR_LAYERS
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.synthesis import Tile, reconstruct_planes, tile_windows
from bayesinr.codecs.photo.texture import error_head_extras
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.training.ranks import Ranks
from bayesinr.training.soap import Soap

_PLACES = 4096  # That are kept of each crop, and that a step takes.
_STEPS_AN_EXAMPLE, _MOST_STEPS, _RATE = 20, 1500, 0.01
_FLOOR = 1e-3  # Of a squared error in local steps, so that perfect places do not rule the fit.


def error_examples(
    level: Level, planes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return what the head reads and the squared errors that it should predict, at some places.

    Each has a row for a place of the first tile. `planes` is the original of the coded `level`.
    """
    tile = Tile(level, tile_windows(level)[0])
    decoded = reconstruct_planes(level, coded_siren(level.networks), Threads())
    error = (decoded - planes) / level.canvas.step
    if not level.canvas.colour:
        error[..., 1:] = 0
    y, x = (rng.integers((length + 1) // 2, size=_PLACES) for length in tile.size)

    def squares_at(band: np.ndarray, index: int) -> np.ndarray:
        grown = np.pad(band, [(0, 1), (0, 1), (0, 0)])  # A high band may be one sample short.
        return np.square(grown[y >> index, x >> index])

    pyramid = analyse(error[..., :1])
    pyramid += pyramid[-1:] * TEXTURED_LEVELS
    squares = [squares_at(band, n)[:, 0] for n in range(TEXTURED_LEVELS) for band in pyramid[n][1:]]
    corner = rng.integers(2, size=2)
    squares.append(squares_at(error[corner[0] :: 2, corner[1] :: 2], 0).mean(1))
    ratios = np.broadcast_to(tile.ratios[::2, ::2], (*tile.grid, 1))[y, x]
    features = tile.grid.view(tile.last_activations)[y, x, : level.networks.network.channels]
    extras = np.tile(error_head_extras(level.canvas), (_PLACES, 1))
    return np.hstack([features, extras]), np.stack(squares, 1) / ratios**2


def fitted_head(
    tensors: Tensors,
    examples: list[tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
) -> Tensors:
    """Return the head's tensors, fitted to give the log deviation of a Gaussian error.

    If the fit diverges, there are none.
    """
    features, squares = (torch.from_numpy(np.concatenate(x)) for x in zip(*examples, strict=True))
    names = [f"synthesis.{layer}.{part}" for layer in ERROR_LAYERS for part in ("weight", "bias")]
    weights = [torch.tensor(tensors[name], requires_grad=True) for name in names]
    optimiser = Soap(weights, Ranks(features.device), warm_steps=20)
    steps = min(_STEPS_AN_EXAMPLE * len(examples), _MOST_STEPS)
    for step in range(steps):
        rows = torch.from_numpy(rng.integers(len(features), size=_PLACES))
        with torch.enable_grad():
            logs = F.linear(F.linear(features[rows], *weights[:2]).relu(), *weights[2:])
            misfit = (squares[rows] + _FLOOR) * (-2 * logs.clamp(min=-5)).exp() / 2
            gradients = torch.autograd.grad((logs.clamp(min=-5) + misfit).mean(), weights)
        optimiser.step(gradients, _RATE, 1 - step / steps)
        optimiser.between_steps()
    fitted = {name: x.detach().numpy() for name, x in zip(names, weights, strict=True)}
    return fitted if all(np.isfinite(x).all() for x in fitted.values()) else {}
