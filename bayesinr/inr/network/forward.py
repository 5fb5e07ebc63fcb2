"""Running a SIREN with known weights in torch, so that gradients can flow through it.

A *layer* is a matrix of (..., inputs + 1, outputs), with the bias as its last row. Leading axes are
those of a batch of networks. The hidden layers apply `sin(w0 * x)`, and the last is linear. The
*skip* is an optional linear layer from the last few inputs straight to the outputs.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def affine(inputs: Tensor, layer: Tensor) -> Tensor:
    """Return `inputs @ matrix + bias`, from (..., points, inputs) to (..., points, outputs)."""
    # It works on transposes, so that the long axis of points is contiguous. Layers this narrow then
    # run faster.
    matrix, bias = layer.mT.split([layer.shape[-2] - 1, 1], -1)
    if matrix.dim() < inputs.dim():  # Otherwise torch would copy all of the inputs.
        matrix = matrix.expand(*inputs.shape[:-2], -1, -1)
    return (matrix @ inputs.mT).add_(bias).mT


def run_siren(inputs: Tensor, layers: Sequence[Tensor], w0: float, dim_skip: int = 0) -> Tensor:
    """Return the (..., points, outputs) of a SIREN for (..., points, inputs) that are embedded.

    If `dim_skip` is not 0, the last of `layers` is the skip, and reads that many inputs.
    """
    *hidden_layers, last_layer = layers[:-1] if dim_skip else layers
    activations = inputs
    for layer in hidden_layers:
        activations = affine(activations, w0 * layer).sin()
    outputs = affine(activations, last_layer)
    if not dim_skip:
        return outputs
    # The skip gets rows of zeros for the inputs that it does not read. With a slice of the inputs
    # in their place, the gradient would come back in a slow layout.
    padded_skip = F.pad(layers[-1], (0, 0, inputs.shape[-1] - dim_skip, 0))
    return outputs + affine(inputs, padded_skip)
