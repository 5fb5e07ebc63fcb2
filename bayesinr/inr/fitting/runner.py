"""Running any `SirenPosterior` with parameters that are lent to it, for a fit or for a decoder.

A fit keeps the parameters of a batch of networks, or *tiles*, as vectors. This module hands those
to the model's own `forward`, so that whatever a researcher has changed takes effect. A weight that
has been coded is *frozen*: its mask is set, and it takes a known value.
"""

import copy

import torch
from torch import Tensor

from bayesinr.errors import ConfigError
from bayesinr.inr.model import Sampling, SirenPosterior, SirenPrior
from bayesinr.inr.user_code import call_form


class ModelRunner:
    """Copies of a posterior and of its prior, which serve only to say what the model computes.

    The posterior is in evaluation mode, so that a fit sees the function that a decoder runs. Any
    parameter of its own is held fixed.

    Attributes:
        sampling: How the layers draw their noise in a fit.
        relative: Whether the lent parameters count in the prior's deviations from its mean.
        matches_formula: Whether a probe has shown that the kernels may stand in for the model.
    """

    def __init__(
        self,
        prior: SirenPrior,
        posterior: SirenPosterior,
        *,
        sampling: Sampling = "weights",
        relative: bool = False,
        takes_batches: bool = False,
    ) -> None:
        """Copy both to the CPU. Unless it `takes_batches`, `forward` sees one network at a time."""
        means = [getattr(layer, "mu", torch.empty(0)) for layer in posterior.net]
        if [mu.shape[-2:] for mu in means] != prior.shape.shapes:
            raise ConfigError(
                "the posterior's net must have layers of the same shapes as the prior"
            )
        self.shape = prior.shape
        self.prior = copy.deepcopy(prior).cpu().requires_grad_(False)
        self.posterior = copy.deepcopy(posterior).cpu().float().eval().requires_grad_(False)
        self.sampling = sampling
        self.relative = relative
        self.matches_formula = False
        self._takes_batches = takes_batches
        self._may_vectorise = True
        for layer in self.posterior.typed_layers():
            layer.relative = relative
        flat = prior.flat()
        self.prior.hold(torch.from_numpy(flat.mu), torch.from_numpy(flat.std))
        self.move_to(torch.device("cpu"), torch.Generator())

    def move_to(self, device: torch.device, generator: torch.Generator) -> None:
        """Move the model to a device, and have its layers draw from `generator`."""
        for layer in self.posterior.typed_layers():
            layer.generator = generator
        if not self.matches_formula:  # Only an edited model has tensors of its own.
            self.posterior.to(device)
            self.prior.to(device)

    def sample(
        self, inputs: Tensor, mu: Tensor, raw_std: Tensor, *frozen: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (points, outputs) of one sample of a network, and its (weights,) KLs in nats.

        `frozen` is nothing, or the mask of the frozen weights and then their values. Those and the
        two parameters are each (weights,).
        """
        return self._run(self.sampling, inputs, mu, raw_std, *frozen)

    def _run(
        self, sampling: Sampling, inputs: Tensor, mu: Tensor, raw_std: Tensor, *frozen: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what `sample` does, with this way of drawing the noise."""
        for layer in self.posterior.typed_layers():
            layer.sampling = sampling
        by_name = {
            f"net.{number}.{name}": layer
            for name, vector in (("mu", mu), ("std", raw_std))
            for number, layer in enumerate(self.shape.layers(vector))
        }
        masks: dict[str, list[Tensor] | None] = {"mask_list": None, "yhat_list": None}
        if frozen:
            mask, values = frozen
            masks["mask_list"] = self.shape.layers(mask.to(mu.dtype))  # As COMBINER's are.
            masks["yhat_list"] = self.shape.layers(values)
        arguments, keywords = call_form(self.posterior, (inputs, self.prior), masks)
        outputs, layer_kls = torch.func.functional_call(
            self.posterior, by_name, arguments, keywords
        )
        if [layer_kl.shape[-2:] for layer_kl in layer_kls] != self.shape.shapes:
            raise ConfigError("the model must give a KL for each weight, in its layer's shape")
        return outputs, torch.cat([layer_kl.flatten(-2) for layer_kl in layer_kls], -1)

    def sample_batch(self, inputs: Tensor, *vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `sample` does for each tile. Its `vectors` are here each (tiles, weights).

        `inputs` is (tiles, points, inputs), or (points, inputs) if all tiles share them.
        """
        if self._takes_batches:
            return self.sample(inputs, *vectors)
        tile_count = len(vectors[0])
        arguments = (inputs.expand(tile_count, -1, -1), *vectors)
        if tile_count > 1 and self._may_vectorise:
            try:
                outputs, kl = torch.func.vmap(self.sample, randomness="different")(*arguments)
                return outputs, kl
            except RuntimeError:  # It cannot vectorise some code, such as a branch on a value.
                self._may_vectorise = False
        samples = [self.sample(*of_tile) for of_tile in zip(*arguments, strict=True)]
        all_outputs, all_kls = zip(*samples, strict=True)
        return torch.stack(all_outputs), torch.stack(all_kls)

    def outputs(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Return the (points, outputs) of the network that has exactly these (weights,)."""
        zeros = torch.zeros_like(weights)
        outputs, _ = self._run("weights", inputs, zeros, zeros, torch.ones_like(weights), weights)
        return outputs
