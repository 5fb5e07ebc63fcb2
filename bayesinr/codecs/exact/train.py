"""Fitting an `exact` prior: the weights that the networks start from, before they see a picture.

A sample's inputs include the network's own errors at its neighbours, so the coder's kernel records
them, with the weights as they stand. The samples then wait in a buffer, so that each step of the
optimiser mixes many pictures. `model` gives their cost in torch.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.exact.config import LAYERS, WEIGHT_LIMIT, ExactConfig
from bayesinr.codecs.exact.examples import Example, augmented_example, plain_example
from bayesinr.codecs.exact.layout import (
    AT_LOG_SCALES,
    AT_MEANS,
    COMPONENTS,
    INPUTS,
    LOGISTICS,
    NETWORKS,
    STATISTICS,
)
from bayesinr.codecs.exact.model import nats_of, outputs_of
from bayesinr.codecs.exact.network import unit_limits
from bayesinr.codecs.exact.wavefront import Record, record_planes
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_CROP_SIDE = 64  # Crops are small, so that the buffer holds many different ones.
_BUFFER_SAMPLES = 2**19  # Each network has a buffer of this size.
_USES_PER_SAMPLE = 4  # On a CPU, a recorded sample is in about this many batches.
_DEVICE_BATCH_FACTOR = 16  # A GPU is far quicker than the kernel that feeds it, so it reuses more.
_DECAY_SHARE = 0.6  # The learning rate falls to 0 over this last share of the run.
_HELD_SAMPLES = 2**17  # A checkpoint is judged on at most so many samples of a held-out plane.


def _initial_layers(config: ExactConfig) -> list[Tensor]:
    """Return random weights for the three layers, each (NETWORKS, inputs, outputs)."""
    generator = torch.Generator().manual_seed(config.fit.seed)
    layers = [
        torch.randn(NETWORKS, inputs, outputs, generator=generator) / math.sqrt(2 * inputs)
        for inputs, outputs in config.network.shapes
    ]
    layers[-1] *= 0.1
    # The first unit is a bias: point masses start rare, and the logistics at unlike scales.
    biases = layers[-1][:, 0]
    biases[:, LOGISTICS:COMPONENTS] = -3
    biases[:, AT_LOG_SCALES:AT_MEANS] = torch.linspace(-1.2, 0.4, LOGISTICS)
    return layers


class _Buffer:
    """A ring of the latest samples that were recorded for one network."""

    def __init__(self, device: torch.device) -> None:
        """Make an empty buffer on a device."""
        self.inputs = torch.zeros(_BUFFER_SAMPLES, INPUTS, dtype=torch.float16, device=device)
        self.statistics = torch.zeros(_BUFFER_SAMPLES, STATISTICS, device=device)
        self.added = 0  # It counts those that have since been overwritten too.

    def add(self, record: Record) -> None:
        """Add a plane's samples, in place of the oldest ones."""
        start = self.added % _BUFFER_SAMPLES
        count = len(record.statistics)
        before_end = min(count, _BUFFER_SAMPLES - start)
        for ring, new in ((self.inputs, record.inputs), (self.statistics, record.statistics)):
            rows = torch.from_numpy(new).to(ring)
            ring[start : start + before_end] = rows[:before_end]
            ring[: count - before_end] = rows[before_end:]
        self.added += count

    def batch(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the inputs and the statistics of `count` samples, picked at random."""
        rows = torch.from_numpy(rng.integers(min(self.added, _BUFFER_SAMPLES), size=count))
        rows = rows.to(self.statistics.device, non_blocking=True)
        return self.inputs.index_select(0, rows).float(), self.statistics.index_select(0, rows)


class ExactTrainer(Trainer):
    """The trainer that `fit-prior` runs for an `exact` prior. It fits all four networks at once."""

    held_side = 256

    def __init__(self, setup: Setup) -> None:
        """Start from the setup's prior, or from random weights if it has none."""
        fit = setup.config.fit
        self.setup = setup
        self.device = setup.ranks.device
        if setup.start:
            layers = [torch.from_numpy(setup.start.tensors[name].copy()) for name in LAYERS]
        else:
            layers = _initial_layers(setup.config)
        self.networks = [
            [layer[network].clone().to(self.device).requires_grad_() for layer in layers]
            for network in range(NETWORKS)
        ]
        self.limits = torch.from_numpy(unit_limits(max(layers[1].shape[1:]))).to(self.device)
        parameters = [layer for network in self.networks for layer in network]
        self.optimiser = Soap(parameters, setup.ranks)
        self.rate = fit.tuning_learning_rate if setup.tuning else fit.learning_rate
        self.batch_size = fit.samples * (1 if self.device.type == "cpu" else _DEVICE_BATCH_FACTOR)
        self.buffers = [_Buffer(self.device) for _ in range(NETWORKS)]
        self.samples_due = float(_BUFFER_SAMPLES // 2)  # So many new ones should be recorded.

    def _layers(self) -> list[np.ndarray]:
        """Return the three layers as a prior holds them, each (NETWORKS, inputs, outputs).

        They are rounded to the precision of float16, which costs nothing and halves the file.
        """
        layers = []
        for matrices in zip(*self.networks, strict=True):
            layer = torch.stack(matrices).detach().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT)
            layers.append(layer.half().float().cpu().numpy())
        return layers

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands."""
        return dict(zip(LAYERS, self._layers(), strict=True))

    def _records(self, examples: list[Example]) -> Iterator[Record]:
        """Yield what the networks, as they stand, read in each plane of the examples."""
        layers = self._layers()

        def record(example: Example) -> list[Record]:
            """Return the records of one example's planes."""
            return record_planes(example.codes, example.stack, layers)

        with Threads(self.setup.threads) as threads:
            for records in threads.map(record, examples):
                yield from records

    def _refill(self) -> None:
        """Record new crops into the buffers, until no samples are due."""
        pool = self.setup.pool
        examples = []
        while self.samples_due > 0:
            crop = pool.window(_CROP_SIDE)
            example = augmented_example(crop, pool.rng, is_general=not self.setup.tuning)
            examples.append(example)
            self.samples_due -= example.codes.size
        for record in self._records(examples):
            self.buffers[record.network].add(record)

    def _nats(self, network: int, inputs: Tensor, statistics: Tensor) -> Tensor:
        """Return each sample's code length under one of the networks."""
        return nats_of(outputs_of(inputs, self.networks[network], self.limits), statistics)

    @torch.enable_grad()
    def step(self, done: float) -> None:
        """Take one step of the optimiser. `done` is the share of the run that has gone."""
        if self.samples_due > _BUFFER_SAMPLES / 8:
            self._refill()
        self.samples_due += self.setup.config.fit.samples / _USES_PER_SAMPLE

        # Each network has the share of the batch that it has had of the recorded samples.
        recorded = sum(buffer.added for buffer in self.buffers)
        nats = torch.zeros((), device=self.device)
        for network, buffer in enumerate(self.buffers):
            if count := round(self.batch_size * buffer.added / recorded):
                inputs, statistics = buffer.batch(count, self.setup.pool.rng)
                nats = nats + self._nats(network, inputs, statistics).sum() / self.batch_size

        gradients = torch.autograd.grad(nats, self.optimiser.parameters, materialize_grads=True)
        self.optimiser.step(gradients, self.rate, (1 - done) / _DECAY_SHARE)
        self.optimiser.between_steps()
        if log := self.setup.log:
            no_error = nats.new_zeros(())
            no_psnr = nats.new_full((), math.nan)
            log.note("exact", torch.stack([nats.detach(), no_error, no_psnr])[None])

    @torch.no_grad()
    def held_cost(self) -> float | None:
        """Return the mean nats of a sample of the held-out pictures, if there are any."""
        nats = []
        for record in self._records([plain_example(picture) for picture in self.setup.held]):
            stride = len(record.statistics) // _HELD_SAMPLES + 1
            inputs = torch.from_numpy(record.inputs[::stride]).to(self.device)
            statistics = torch.from_numpy(record.statistics[::stride]).to(self.device)
            nats.append(self._nats(record.network, inputs, statistics))
        return float(torch.cat(nats).mean()) if nats else None
