"""Adam (Kingma and Ba, 2015), over the parameters of a batch of posteriors.

The parameters are one tensor of (2, tiles, weights), where a *tile* is one posterior. Adam is
written out so that tiles can leave the batch, and so that a step is only a few operations.
"""

import torch
from torch import Tensor

_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.99
_EPSILON = 1e-12


class Adam:
    """The running means of a gradient and of its square."""

    def __init__(self, parameters: Tensor) -> None:
        """Start both means at zero, in the shape of the parameters."""
        self._mean = torch.zeros_like(parameters)
        self._square = torch.zeros_like(parameters)
        self._step_count = 0

    def step(self, parameters: Tensor, gradient: Tensor, learning_rate: float) -> None:
        """Move the parameters against the gradient, in place."""
        self._step_count += 1
        self._mean.lerp_(gradient, 1 - _MEAN_DECAY)
        self._square.mul_(_SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - _SQUARE_DECAY)
        # Both means start at zero, and so are too small at first by these factors.
        mean_bias = 1 - _MEAN_DECAY**self._step_count
        square_bias = 1 - _SQUARE_DECAY**self._step_count
        step_size = learning_rate * (square_bias**0.5 / mean_bias)
        parameters.addcdiv_(self._mean, self._square.sqrt().add_(_EPSILON), value=-step_size)

    def select_tiles(self, tiles: Tensor | slice) -> None:
        """Keep only the state of these tiles, in this order."""
        self._mean = self._mean[:, tiles].contiguous()
        self._square = self._square[:, tiles].contiguous()
