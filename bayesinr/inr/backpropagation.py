"""The error of many small SIRENs and its gradient by their weights, written out in torch.

A GPU spends longer on launching these small operations than on running them, and autograd would
launch several times as many. `gradient.py` computes the same in one kernel for the CPU.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesinr.inr.shape import SirenShape


def _affine(inputs: Tensor, layer: Tensor, gain: float = 1.0) -> Tensor:
    """Return `gain * (inputs @ matrix + bias)`. The bias is the last row of `layer`."""
    return torch.baddbmm(layer[:, -1:], inputs, layer[:, :-1], beta=gain, alpha=gain)


def _layer_gradient(inputs: Tensor, grad_sums: Tensor) -> list[Tensor]:
    """Return the gradients by a layer's matrix and by its bias, each flat for every tile."""
    return [torch.bmm(inputs.mT, grad_sums).flatten(1), grad_sums.sum(1)]


def error_gradient_in_torch(
    shape: SirenShape, weights: Tensor, points: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return each tile's error, (tiles,), and its gradient by `weights`, (tiles, weights).

    `points` holds the inputs, the targets and the counts, as `Points` does.
    """
    inputs, targets, counts = points
    inputs = inputs.expand(len(weights), -1, -1)
    layers = shape.layers(weights)
    last = shape.num_layers - 1

    activations = [inputs]  # What each layer reads.
    angles = []
    for layer in layers[:last]:
        angles.append(_affine(activations[-1], layer, shape.w0))
        activations.append(angles[-1].sin())
    residuals = _affine(activations[-1], layers[last]).sub_(targets)
    skip_inputs = inputs[..., shape.dim_emb - shape.dim_skip :]
    if shape.dim_skip:
        residuals += _affine(skip_inputs, layers[-1])
    weighted = residuals * counts
    error = (weighted * residuals).sum((1, 2))

    grad_sums = weighted.mul_(2)
    gradients = _layer_gradient(activations[last], grad_sums)
    if shape.dim_skip:
        gradients += _layer_gradient(skip_inputs, grad_sums)
    for number in reversed(range(last)):
        next_matrix = layers[number + 1][:, :-1]
        # With a beta of 0, the first argument gives only the shape.
        grad_sums = torch.baddbmm(angles[number], grad_sums, next_matrix.mT, beta=0, alpha=shape.w0)
        grad_sums *= angles[number].cos_()
        gradients = _layer_gradient(activations[number], grad_sums) + gradients
    return error, torch.cat(gradients, 1)
