"""Adam (Kingma and Ba, 2015), over the parameters of a batch of posteriors.

The parameters are one tensor of (2, tiles, weights), where a *tile* is one posterior. Adam is
written out so that tiles can leave the batch, and so that a step is only a few operations.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam

_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.99
_EPSILON = 1e-12


class Adam:
    """The running means of a gradient and of its square."""

    def __init__(self, parameters: Tensor) -> None:
        """Start both means at zero, in the shape of the parameters."""
        self._mean = parameters.new_zeros(parameters.shape)
        self._square = parameters.new_zeros(parameters.shape)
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


class FusedAdam(Adam):
    """Adam for a GPU, where torch's fused kernel takes two launches in place of six."""

    def __init__(self, parameters: Tensor) -> None:
        """Start both means at zero, and count the steps on the parameters' device."""
        super().__init__(parameters)
        self._steps_on_device = parameters.new_zeros((), dtype=torch.float32)

    def step(self, parameters: Tensor, gradient: Tensor, learning_rate: float) -> None:
        """Move the parameters against the gradient, in place."""
        moved = parameters.contiguous()  # The kernel needs all its tensors to have one layout.
        adam(
            params=[moved],
            grads=[gradient.contiguous()],
            exp_avgs=[self._mean],
            exp_avg_sqs=[self._square],
            max_exp_avg_sqs=[],
            state_steps=[self._steps_on_device],
            fused=True,
            amsgrad=False,
            beta1=_MEAN_DECAY,
            beta2=_SQUARE_DECAY,
            lr=learning_rate,
            weight_decay=0.0,
            eps=_EPSILON,
            maximize=False,
        )
        if moved is not parameters:
            parameters.copy_(moved)
