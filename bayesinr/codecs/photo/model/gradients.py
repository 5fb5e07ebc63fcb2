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
    """Each is (pictures,), and stays on the device."""

    nats: Tensor  # Of the indices.
    error_nats: Tensor
    mean_square: Tensor  # In levels.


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
    """By each level's three detail bands, in nats a local step: of all that the trellis misses.

    `tangent` takes the decoded pictures, and gives those to come near in place of `planes`.
    """
    with torch.enable_grad():
        picture = forward(weights, network, quantiser, siren)
        wanted = tangent(picture.detach()) if tangent else planes
        error = error_nats(picture, wanted, quantiser.batch)
        probes = [x for bands in quantiser.probes for x in bands[1:]]
        found = torch.autograd.grad((quantiser.cost + error).sum(), probes, materialize_grads=True)
    gradients = [[*found[n : n + 3]] for n in range(0, len(found), 3)]
    return gradients, _figures(quantiser, error, picture, planes)


def by_weights(
    weights: Weights, network: PhotoNetwork, batch: Batch, planes: Tensor, shares: Tensor
) -> tuple[list[Tensor], Figures]:
    """Of the sum of each picture's cost times its share, by each of the `learned_tensors`."""
    with torch.enable_grad():
        quantiser = Learning(analyse(planes), batch)
        leaves = {x: weights[x].detach().requires_grad_() for x in learned_tensors(network)}
        picture = forward({**weights, **leaves}, network, quantiser)
        error = error_nats(picture, planes, batch)
        total = (quantiser.cost + error) @ shares
        found = torch.autograd.grad(total, [*leaves.values()], materialize_grads=True)
    return [*found], _figures(quantiser, error, picture, planes)
