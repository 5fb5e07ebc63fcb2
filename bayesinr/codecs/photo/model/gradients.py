"""The two gradients that fits follow: by a batch's coefficients, and by the weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bayesinr.codecs.photo.architecture import PhotoNetwork, learned_tensors
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.context import Weights
from bayesinr.codecs.photo.model.cost import (
    Learning,
    Pyramid,
    Quantiser,
    Refining,
    error_nats,
    forward,
)
from bayesinr.codecs.photo.pyramid import analyse


class Figures(NamedTuple):
    """What a log records of a step. Each is (pictures,), and stays on the device."""

    nats: Tensor  # The rate of the indices.
    error_nats: Tensor
    mean_square: Tensor  # The error of a sample, in levels squared.


def _figures(quantiser: Quantiser, error: Tensor, picture: Tensor, planes: Tensor) -> Figures:
    squares = (picture.detach() - planes)[..., : quantiser.batch.colours].square()
    return Figures(quantiser.nats, error.detach(), squares.sum(3).mean((1, 2)) / 3)


def by_coefficients(
    weights: Weights,
    network: PhotoNetwork,
    quantiser: Refining,
    siren: list[Tensor],
    planes: Tensor,
    tangent: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Pyramid, Figures]:
    """Return the gradient of all that the trellis misses, by each level's three detail bands.

    It is in nats for a local step. `tangent` takes the decoded pictures, and returns those to come
    near in place of the originals in `planes`.
    """
    with torch.enable_grad():
        picture = forward(weights, network, quantiser, siren)
        wanted = tangent(picture.detach()) if tangent else planes
        error = error_nats(picture, wanted, quantiser.batch)
        probes = [x for bands in quantiser.probes for x in bands[1:]]
        flat = torch.autograd.grad((quantiser.cost + error).sum(), probes, materialize_grads=True)
    gradients = [[*flat[n : n + 3]] for n in range(0, len(flat), 3)]
    return gradients, _figures(quantiser, error, picture, planes)


def by_weights(
    weights: Weights, network: PhotoNetwork, batch: Batch, planes: Tensor, shares: Tensor
) -> tuple[Tensor, Figures]:
    """Return the gradient of the sum of each picture's cost times its share.

    The gradient is one vector, with the `learned_tensors` end to end.
    """
    with torch.enable_grad():
        quantiser = Learning(analyse(planes), batch)
        leaves = {x: weights[x].detach().requires_grad_() for x in learned_tensors(network)}
        picture = forward({**weights, **leaves}, network, quantiser)
        error = error_nats(picture, planes, batch)
        total = ((quantiser.cost + error) * shares).sum()
        gradients = torch.autograd.grad(total, [*leaves.values()], materialize_grads=True)
    return torch.cat([x.flatten() for x in gradients]), _figures(quantiser, error, picture, planes)
