"""Fitting an `exact` prior: the networks' weights before they learn from any picture.

The coder's own kernel gives each site's inputs, since they include the residuals of the network as
it stands. Sites wait in a buffer, so that a step mixes many pictures.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.exact.config import LAYERS, ExactConfig
from bayesinr.codecs.exact.examples import Example, example_of, varied
from bayesinr.codecs.exact.layout import AT_LOG_SCALES, FACTS, INPUTS, LOGISTICS, NETWORKS
from bayesinr.codecs.exact.learned import Record, recorded
from bayesinr.codecs.exact.model import nats_of, outputs_of
from bayesinr.codecs.exact.network import unit_limits
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_SIDE = 64
_BUFFER_SITES = 2**19  # For each network.
_USES = 4  # Of a site, on a CPU. A device is far quicker than the kernel that feeds it.
_DEVICE_SHARE = 16
_DECAY_SHARE = 0.6
_HELD_SITES = 2**17


def _fresh_layers(config: ExactConfig) -> list[Tensor]:
    seeded = torch.Generator().manual_seed(config.fit.seed)
    shapes = config.network.shapes
    layers = [torch.randn(NETWORKS, *x, generator=seeded) / math.sqrt(2 * x[0]) for x in shapes]
    layers[-1] *= 0.1
    # The first unit is a bias: point masses start rare, and the logistics at unlike scales.
    layers[-1][:, 0, LOGISTICS:AT_LOG_SCALES] = -3
    layers[-1][:, 0, AT_LOG_SCALES : AT_LOG_SCALES + LOGISTICS] = torch.linspace(
        -1.2, 0.4, LOGISTICS
    )
    return layers


class _Buffer:
    """One network's latest sites."""

    def __init__(self, device: torch.device) -> None:
        self.inputs = torch.zeros(_BUFFER_SITES, INPUTS, dtype=torch.float16, device=device)
        self.facts, self.taken = torch.zeros(_BUFFER_SITES, FACTS, device=device), 0

    def add(self, record: Record) -> None:
        for own, new in ((self.inputs, record.inputs), (self.facts, record.facts)):
            rows = torch.from_numpy(new).to(own)
            start = self.taken % _BUFFER_SITES
            first = min(len(rows), _BUFFER_SITES - start)
            own[start : start + first], own[: len(rows) - first] = rows[:first], rows[first:]
        self.taken += len(record.facts)

    def batch(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(rng.integers(min(self.taken, _BUFFER_SITES), size=count))
        rows = rows.to(self.facts.device, non_blocking=True)
        return self.inputs.index_select(0, rows).float(), self.facts.index_select(0, rows)


class ExactTrainer(Trainer):
    held_side = 256

    def __init__(self, setup: Setup) -> None:
        self.setup, self.device, fit = setup, setup.ranks.device, setup.config.fit
        if setup.start:
            layers = [torch.from_numpy(setup.start.tensors[name].copy()) for name in LAYERS]
        else:
            layers = _fresh_layers(setup.config)
        self.networks = [
            [x[n].clone().to(self.device).requires_grad_() for x in layers] for n in range(NETWORKS)
        ]
        self.limits = torch.from_numpy(unit_limits(max(layers[1].shape[1:]))).to(self.device)
        self.optimiser = Soap([x for own in self.networks for x in own], setup.ranks)
        self.rate = fit.tuning_learning_rate if setup.tuning else fit.learning_rate
        self.sites = fit.samples * (1 if self.device.type == "cpu" else _DEVICE_SHARE)
        self.buffers = [_Buffer(self.device) for _ in range(NETWORKS)]
        self.due = float(_BUFFER_SITES // 2)

    def _layers(self) -> list[np.ndarray]:
        """With the precision of float16, which costs nothing and halves the prior's file."""
        stacks = (torch.stack(own).detach() for own in zip(*self.networks, strict=True))
        return [x.clamp(-100, 100).half().float().cpu().numpy() for x in stacks]

    def tensors(self) -> Tensors:
        return dict(zip(LAYERS, self._layers(), strict=True))

    def _records(self, examples: list[Example]) -> Iterator[Record]:
        with Threads(self.setup.threads) as threads:
            record = partial(recorded, layers=self._layers())
            for records in threads.map(lambda x: record(*x), examples):
                yield from records

    def _refill(self) -> None:
        pool, examples = self.setup.pool, []
        while self.due > 0:
            examples.append(varied(pool.window(_SIDE), pool.rng, is_general=not self.setup.tuning))
            self.due -= examples[-1].codes.size
        for record in self._records(examples):
            self.buffers[record.network].add(record)

    def _nats(self, network: int, inputs: Tensor, facts: Tensor) -> Tensor:
        return nats_of(outputs_of(inputs, self.networks[network], self.limits), facts)

    @torch.enable_grad()
    def step(self, done: float) -> None:
        if self.due > _BUFFER_SITES / 8:
            self._refill()
        self.due += self.setup.config.fit.samples / _USES
        total, nats = sum(x.taken for x in self.buffers), torch.zeros((), device=self.device)
        for number, buffer in enumerate(self.buffers):
            if count := round(self.sites * buffer.taken / total):
                batch = buffer.batch(count, self.setup.pool.rng)
                nats = nats + self._nats(number, *batch).sum() / self.sites
        parameters = self.optimiser.parameters
        gradients = torch.autograd.grad(nats, parameters, materialize_grads=True)
        self.optimiser.step(gradients, self.rate, (1 - done) / _DECAY_SHARE)
        self.optimiser.between_steps()
        if log := self.setup.log:
            no_error, no_psnr = nats.new_zeros(()), nats.new_full((), math.nan)
            log.note("exact", torch.stack([nats.detach(), no_error, no_psnr])[None])

    @torch.no_grad()
    def held_cost(self) -> float | None:
        nats = []
        for record in self._records([example_of(x) for x in self.setup.held]):
            rows = slice(None, None, len(record.facts) // _HELD_SITES + 1)
            sites = (torch.from_numpy(x[rows]).to(self.device) for x in record[1:])
            nats.append(self._nats(record.network, *sites))
        return float(torch.cat(nats).mean()) if nats else None
