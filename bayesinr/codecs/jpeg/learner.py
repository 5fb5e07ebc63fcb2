"""Learning the networks' weights from frames, a step at a time.

A *frame* is one JPEG picture, and a *sample* is the network's inputs for one of its coefficients,
with the *outcome* that scores the forecast. The inputs include the network's own earlier errors, so
the coder's kernel records them with the weights as they stand. They then wait in a buffer, so that
each step mixes many pictures.

A *group* is one network at one zigzag position. Its weights are its network's shared ones, which
the optimiser SOAP fits, plus a *difference*, which AdamW fits. The *ranks* are the processes that
fit one prior together, and they average their gradients.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bayesinr.bitstream.coefficients import POSITIONS, block_count
from bayesinr.codecs.jpeg.backprop import Batch, add_gradients
from bayesinr.codecs.jpeg.config import LAYERS, JpegNetwork
from bayesinr.codecs.jpeg.layout import (
    AT_GATES,
    DIRECT_TERMS,
    INPUTS,
    NETWORKS,
    OUTCOME_SIZE,
    REGRESSIONS,
    WEIGHT_UNIT,
)
from bayesinr.codecs.jpeg.model import nats_of, outputs_of
from bayesinr.codecs.jpeg.wavefront import Wavefront, network_of
from bayesinr.codecs.jpeg.weights import Weights, stored_layer, weights_of
from bayesinr.priors.prior import Tensors
from bayesinr.training.frames import Frame
from bayesinr.training.ranks import Ranks
from bayesinr.training.soap import Soap

_GROUPS = NETWORKS * POSITIONS
_GROUP_SAMPLES = 128  # A batch has runs of so many samples, each from one group.
_BUFFER_SAMPLES = 2**16  # Each group's buffer holds so many.
# Only about so many blocks of a frame are recorded, so that the buffers hold many pictures.
_RECORDED_BLOCKS = 1400
# But at least one block in so many is, since the kernel must also run on those that it leaves out.
_MOST_STRIDE = 7
_USES_PER_SAMPLE = 12  # One new sample falls *due* for every so many that the steps use.
_REFILL_SAMPLES = 2**16  # Recording waits until so many samples are due.
_FIRST_BATCHES = 16  # So many batches' worth of samples are recorded before the first step.
_DIFFERENCE_RATE = 0.25  # The groups' differences learn at this share of the rate.
_DIFFERENCE_DECAY = 0.05  # This weight decay keeps a group with few samples near the shared ones.
_DECAY_SHARE = 0.7  # The learning rate falls to 0 over this last share of the run.
_WARM_STEPS = 50  # The differences' learning rate rises from 0 over so many steps.
_LARGEST_HALF = 6e4  # The buffers hold outcomes as float16.


def initial_layers(network: JpegNetwork, rng: np.random.Generator) -> Tensors:
    """Return random layers, as a prior holds them. They are the same at every position."""
    layers = [
        rng.normal(size=(NETWORKS, 1, rows, columns)) / math.sqrt(rows)
        for rows, columns in network.shapes
    ]
    layers[-1] *= 0.05  # The outputs start near 0, so that the first forecasts are moderate.
    # A *gate* is the output that weighs one term of the mean. The term of the experts, which is the
    # last direct one, and those of the regressions start half trusted.
    output_biases = layers[-1][..., -1, :]
    output_biases[..., AT_GATES + DIRECT_TERMS - 1 : AT_GATES + REGRESSIONS] = 0.5
    return {
        name: stored_layer(layer.repeat(POSITIONS, 1))
        for name, layer in zip(LAYERS, layers, strict=True)
    }


class _Buffers:
    """A ring of the latest samples of each group."""

    def __init__(self) -> None:
        """Start empty. Room that is never filled takes no memory."""
        self.inputs = np.empty((_GROUPS, _BUFFER_SAMPLES, INPUTS), np.int16)
        self.outcomes = np.empty((_GROUPS, _BUFFER_SAMPLES, OUTCOME_SIZE), np.float16)
        self.added = np.zeros(_GROUPS, np.int64)  # It counts those that were overwritten too.

    def record(self, frame: Frame, networks: Sequence[Weights], rng: np.random.Generator) -> int:
        """Add some samples of a frame in place of the oldest, and return how many."""
        before = self.added.sum()
        stride = min(1 + block_count(frame) // _RECORDED_BLOCKS, _MOST_STRIDE)
        for index in range(len(frame)):
            phase = int(rng.integers(stride))
            first_group = network_of(index) * POSITIONS
            for survey in Wavefront(frame, index, networks).input_surveys(stride, phase):
                outcomes = torch.from_numpy(survey.outcomes).clamp_(-_LARGEST_HALF, _LARGEST_HALF)
                halves = outcomes.half().numpy()
                for position, count in enumerate(survey.counts):
                    inputs = survey.inputs[position, :count]
                    self._add(first_group + position, inputs, halves[position, :count])
        return int(self.added.sum() - before)

    def _add(self, group: int, inputs: np.ndarray, outcomes: np.ndarray) -> None:
        """Add the inputs and the outcomes of some samples to one group."""
        slots = (self.added[group] + np.arange(len(inputs))) % _BUFFER_SAMPLES
        self.inputs[group, slots] = inputs
        self.outcomes[group, slots] = outcomes
        self.added[group] += len(inputs)

    def batch(self, runs: int, rng: np.random.Generator) -> Batch:
        """Return so many runs of samples, with each group as often as it occurs in pictures."""
        # This is systematic sampling: evenly spaced points fall in the groups' shares of 0 to 1.
        share_ends = self.added.cumsum() / self.added.sum()
        points = (np.arange(runs) + rng.random()) / runs
        groups = np.searchsorted(share_ends, points, "right")
        # The older half was recorded with weights that are too unlike the present ones.
        added = self.added[groups, None]
        recent = np.minimum((added + 1) // 2, _BUFFER_SAMPLES)
        ages = (rng.random((runs, _GROUP_SAMPLES)) * recent).astype(np.int64)
        slots = (added - 1 - ages) % _BUFFER_SAMPLES
        rows = groups[:, None] * _BUFFER_SAMPLES + slots
        inputs = self.inputs.reshape(-1, INPUTS).take(rows, 0)
        outcomes = self.outcomes.reshape(-1, OUTCOME_SIZE).take(rows, 0)
        return Batch(groups, inputs, torch.from_numpy(outcomes).float().numpy())


class Learner:
    """The networks' weights in torch, with their optimisers and their samples."""

    def __init__(
        self,
        tensors: Tensors,
        next_frame: Callable[[], Frame],
        rng: np.random.Generator,
        ranks: Ranks,
        *,
        uses_torch: bool = False,
    ) -> None:
        """Start from a prior's tensors. `next_frame` returns a random example on each call.

        On a CPU, a kernel finds the gradients unless `uses_torch` is set.
        """
        self._uses_torch = uses_torch or ranks.device.type != "cpu"
        self._start = tensors
        self._next_frame = next_frame
        self._rng = rng
        self._ranks = ranks
        self._shared: list[list[Tensor]] = []  # By layer, and then by network.
        self._differences: list[Tensor] = []  # By layer.
        for name in LAYERS:
            layer = torch.from_numpy(tensors[name] / WEIGHT_UNIT).float().to(ranks.device)
            mean = layer.mean(1, keepdim=True)
            self._shared.append([matrix.clone() for matrix in mean[:, 0]])
            self._differences.append(layer - mean)
        self._soap = Soap([matrix for layer in self._shared for matrix in layer], ranks)
        self._adam = torch.optim.AdamW(
            self._differences, betas=(0.9, 0.99), weight_decay=_DIFFERENCE_DECAY, fused=True
        )
        self._buffers = _Buffers()
        self._samples_due = 0.0

    def _layers(self) -> list[Tensor]:
        """Return each layer as (NETWORKS, POSITIONS, inputs + 1, outputs)."""
        return [
            torch.stack(shared)[:, None] + difference
            for shared, difference in zip(self._shared, self._differences, strict=True)
        ]

    def tensors(self) -> Tensors:
        """Return a copy of the prior's tensors as they stand."""
        layers = (stored_layer(layer.cpu().numpy()) for layer in self._layers())
        return self._start | dict(zip(LAYERS, layers, strict=True))

    def _refill(self) -> None:
        """Record new frames into the buffers, until no samples are due."""
        networks = weights_of(self.tensors())
        while self._samples_due > 0:
            self._samples_due -= self._buffers.record(self._next_frame(), networks, self._rng)

    def _gradients(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Return a batch's mean nats, and the gradient of its total by each layer."""
        layers = self._layers()
        if self._uses_torch:
            groups, inputs, outcomes = (torch.from_numpy(x).to(self._ranks.device) for x in batch)
            with torch.enable_grad():
                chosen = [layer.requires_grad_().flatten(0, 1)[groups] for layer in layers]
                nats = nats_of(outputs_of(inputs, chosen), outcomes)
                return nats.detach().mean(), list(torch.autograd.grad(nats.sum(), layers))
        gradients = [torch.zeros_like(layer) for layer in layers]
        mean_nats = add_gradients(
            batch,
            [layer.flatten(0, 1).numpy() for layer in layers],
            [gradient.flatten(0, 1).numpy() for gradient in gradients],
        )
        return torch.tensor(mean_nats), gradients

    def step(self, batch_size: int, rate: float, done: float) -> Tensor:
        """Take one step, and return the batch's mean nats. `done` is the share of the run gone."""
        self._samples_due += batch_size / _USES_PER_SAMPLE
        is_first_step = self._soap.count == 0
        if is_first_step:
            self._samples_due = _FIRST_BATCHES * batch_size
        if is_first_step or self._samples_due > _REFILL_SAMPLES:
            self._refill()

        batch = self._buffers.batch(batch_size // _GROUP_SAMPLES, self._rng)
        nats, gradients = self._gradients(batch)
        # A shared weight's gradient is the sum of the gradients of its differences.
        shared_gradients = [gradient.sum(1) for gradient in gradients]
        # SOAP itself averages its gradients over the ranks, and drops any that are not finite.
        for difference, gradient in zip(self._differences, gradients, strict=True):
            difference.grad = self._ranks.mean(gradient).nan_to_num_(0, 0, 0)
        # The rate is multiplied by the least of 1 and these two factors.
        decay = (1 - done) / _DECAY_SHARE
        self._soap.step(shared_gradients, rate, decay)
        self._soap.between_steps()
        warm_up = self._soap.count / _WARM_STEPS
        self._adam.param_groups[0]["lr"] = rate * _DIFFERENCE_RATE * min(1, warm_up, decay)
        self._adam.step()
        return nats
