"""The error of a batch of small SIRENs and its gradient by their weights, written out in torch.

A GPU spends longer on launching these small operations than on running them, and autograd would
launch several times as many. `kernel.py` computes the same for the CPU.

Each SIREN is called a *tile*. A *layer* is (tiles, inputs + 1, outputs), with the bias as its last
row. The *skip* is an optional linear layer from the last few inputs straight to the outputs.
"""

import torch
from torch import Tensor

from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import SirenShape


def error_gradient_in_torch(
    shape: SirenShape, weights: Tensor, points: Points
) -> tuple[Tensor, Tensor]:
    """Return each tile's error, (tiles,), and its gradient by `weights`, (tiles, weights)."""
    inputs = points.inputs.expand(len(weights), -1, -1)
    layers = shape.layers(weights)
    last = shape.num_layers - 1

    layer_inputs = [inputs]
    angles = []
    for layer in layers[:last]:
        angles.append(_affine(layer_inputs[-1], layer, shape.w0))
        layer_inputs.append(angles[-1].sin())
    residuals = _affine(layer_inputs[-1], layers[last]).sub_(points.targets)
    skip_inputs = inputs[..., shape.dim_emb - shape.dim_skip :]
    if shape.dim_skip:
        residuals += _affine(skip_inputs, layers[-1])
    weighted_residuals = residuals * points.error_weights
    error = (weighted_residuals * residuals).sum((1, 2))

    by_sums = weighted_residuals.mul_(2)  # The gradient by `inputs @ matrix + bias` of a layer.
    gradients = _layer_gradient(layer_inputs[last], by_sums)
    if shape.dim_skip:
        gradients += _layer_gradient(skip_inputs, by_sums)
    for index in reversed(range(last)):
        next_matrix = layers[index + 1][:, :-1]
        # With a beta of 0, the first argument gives only the shape.
        by_sums = torch.baddbmm(angles[index], by_sums, next_matrix.mT, beta=0, alpha=shape.w0)
        by_sums *= angles[index].cos_()
        gradients = _layer_gradient(layer_inputs[index], by_sums) + gradients
    return error, torch.cat(gradients, 1)


def _affine(inputs: Tensor, layer: Tensor, gain: float = 1.0) -> Tensor:
    """Return `gain * (inputs @ matrix + bias)`, as (tiles, points, outputs)."""
    return torch.baddbmm(layer[:, -1:], inputs, layer[:, :-1], beta=gain, alpha=gain)


def _layer_gradient(inputs: Tensor, by_sums: Tensor) -> list[Tensor]:
    """Return the gradients by a layer's matrix and by its bias, each flat for every tile."""
    return [torch.bmm(inputs.mT, by_sums).flatten(1), by_sums.sum(1)]
