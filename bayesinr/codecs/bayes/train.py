"""Fitting a `bayes` prior: the field by EM, the SIREN by gradient, then its deviations by turns."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.config import BayesConfig
from bayesinr.codecs.bayes.contents import Contents
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.decode import drawn_field
from bayesinr.codecs.bayes.encode import QUALITY_SHIFT
from bayesinr.codecs.bayes.field import Field, siren_prior
from bayesinr.codecs.bayes.layout import NOISE_INDEX_STRIDE, noise_of
from bayesinr.codecs.bayes.learning import FieldLearner
from bayesinr.codecs.bayes.points import Window, pixels_of
from bayesinr.codecs.bayes.posterior import code_field, expected_bits
from bayesinr.codecs.bayes.start import grown
from bayesinr.codecs.bayes.synthesis import Drawn
from bayesinr.codecs.loading import as_prior
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.fit import Points
from bayesinr.inr.layers import run_siren
from bayesinr.inr.points import Pixels
from bayesinr.kernels.lanes import LANES
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import batch_bytes, on_device
from bayesinr.runtime.threads import Threads
from bayesinr.settings import CPU, Target
from bayesinr.training.alternation import fitted_deviations
from bayesinr.training.pool import random_window
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_FIELD_SIDE, _EXAMPLE_SIDE = 128, 128
_STATE_BITS = 12
_KEPT_PIXELS, _KEPT_EXAMPLES = 2**22, 4096
_USES = 6  # Coding an example takes as long as this many steps on its pixels.
_EXAMPLES_A_STEP = 32
_WARM_STEPS = 50
_POSTERIOR_POINTS, _LOGGED_CROPS = 2**15, 4
_GPU_GAIN = 8  # A GPU's steps take this many times the config's pixels, where its memory allows.
_DEVICE_BYTES = 200  # For each pixel of a step in the field's fit.
_POSTERIOR_AREA_SCALE = 3.0  # A crop's error counts as that of a picture this many times its area.
# Of fitting the deviations. In more, the noise of the posteriors' steps widens them, until no
# posterior repays its KL.
_MOST_ROUNDS = 20
_FIRST_STD = 0.02  # As a share of each layer's scale.


def _first_siren(config: BayesConfig) -> Tensors:
    rng, shape = np.random.default_rng(config.fit.seed), config.network.shape
    mu = np.zeros(shape.size, np.float32)
    for layer in shape.layers(mu)[: shape.num_layers - 1]:
        layer[:] = rng.normal(0, 1 / math.sqrt(len(layer)), layer.shape)
        layer[-1] = rng.uniform(-1, 1, layer.shape[1])
    std = [np.full(math.prod(x), _FIRST_STD / math.sqrt(x[0]), np.float32) for x in shape.shapes]
    return {
        "prior_mu": mu,
        "prior_std": np.concatenate(std),
        "kl_shares": np.ones(shape.size, np.int32),
    }


def _planes(crop: Picture) -> np.ndarray:
    return planes_of(crop).transpose(2, 0, 1)


def _shifted(crop: Picture, reach: int, rng: np.random.Generator) -> Picture:
    wider = np.pad(crop.pixels, ((reach, reach), (reach, reach), (0, 0)), "symmetric")
    return random_window(
        Picture(pixels=wider, used=crop.used), crop.pixels.shape[0], crop.pixels.shape[1], rng
    )


class _Example(NamedTuple):
    window: Window
    nats: float  # Its rate, for each pixel.
    noise: float


class BayesTrainer(Trainer):
    finishing_share = 0.1

    def __init__(self, setup: Setup) -> None:
        self.config: BayesConfig = setup.config
        self.setup, self.pool, self.ranks, self.tuning = (
            setup,
            setup.pool,
            setup.ranks,
            setup.tuning,
        )
        network, start = self.config.network, setup.start.tensors if setup.start else None
        small, seed = "" if start else self.config.fit.grown_from, self.config.fit.seed
        start = grown(network, as_prior(small), seed) if small else start
        self.learner = FieldLearner(network, start, seed, self.ranks, is_grown=bool(small))
        self.start = start or _first_siren(self.config)
        self.layers = [
            torch.tensor(x.T, device=self.ranks.device).contiguous().requires_grad_()
            for x in network.shape.layers(self.start["prior_mu"])
        ]
        self.optimiser = Soap(self.layers, self.ranks)
        self.gain, device = 1, self.ranks.device
        if device.type != CPU:
            most = batch_bytes(device) // (_DEVICE_BYTES * self.config.fit.field_pixels)
            self.gain = min(max(most, 1), _GPU_GAIN)
        self.examples: deque[_Example] = deque()
        self.due_points = 0
        self._chooser: Chooser | None = None

    @property
    def chooser(self) -> Chooser:
        """For the field as a file would hold it."""
        if self._chooser is None:
            self._chooser = Chooser(Field.of(self.config.network, self.learner.tensors()))
        return self._chooser

    def _noise_indices(self, shares: np.ndarray) -> list[int]:
        qualities = self.config.fit.qualities
        chosen = np.interp(shares, np.linspace(0, 1, len(qualities)), qualities)
        indices = (Target(quality=x).step_index + QUALITY_SHIFT for x in chosen)
        return [round(index / NOISE_INDEX_STRIDE) for index in indices]

    def _coded(self, crop: Picture, noise_index: int, chooser: Chooser) -> tuple[Drawn, int]:
        """Also its bits."""
        planes, threads = _planes(crop)[None, : 3 if crop.has_colour else 1], Threads()
        tiled = Tiled(chooser, planes, threads)
        tiled.orient([noise_index], noise_of(noise_index))
        log_variances = (side := tiled.side(noise_index)).log_variances(chooser.field)
        stream, _ = code_field(
            tiled, side, log_variances, round(expected_bits(log_variances)), _STATE_BITS
        )
        contents = Contents(side, _STATE_BITS, stream[:0], stream)
        bits = len(contents.opening(chooser.field)) + len(stream)
        return drawn_field(chooser.field, contents, planes.shape[2:], threads), bits

    def step(self, done: float) -> None:
        share = self.config.fit.field_share
        if done < share:
            self._learn_field(done / share)
        else:
            self._learn_siren((done - share) / (1 - share))

    def _crops(self, side: int, pixels: int, most: int) -> list[Picture]:
        """Those of small pictures are shifted, or the same few tiles would be learned by heart."""
        crops, tile = (
            self.pool.crops(side, pixels, most, vary=not self.tuning),
            self.config.network.tile,
        )
        if max(crops[0].pixels.shape[:2]) == side:
            return crops
        return [_shifted(crop, tile // 3, self.pool.rng) for crop in crops]

    def _learn_field(self, done: float) -> None:
        crops = self._crops(_FIELD_SIDE, self.gain * self.config.fit.field_pixels, 1024)
        planes = np.stack([*map(_planes, crops)])[:, : 3 if any(x.has_colour for x in crops) else 1]
        noise_indices = self._noise_indices(self.pool.rng.random(len(crops)))
        if self.setup.log is not None:
            self.setup.log.note("field", self._figures(crops[:_LOGGED_CROPS]))
        with Threads(self.setup.threads) as threads:
            self.learner.learn(planes, noise_indices, done, threads, self.setup.uses_torch)
        self._chooser = None

    def _add_examples(self) -> None:
        self.due_points += self.gain * self.config.fit.siren_points
        crops, chooser = [], self.chooser
        while self.due_points > 0:
            crops += self._crops(_EXAMPLE_SIDE, 1, 1)
            # The first steps add more, so that they do not all see the same few pictures.
            self.due_points -= crops[-1].area * min(_USES, 1 + self.optimiser.count // _WARM_STEPS)

        def example_of(given: tuple[Picture, int]) -> _Example:
            (crop, noise_index), (drawn, bits) = given, self._coded(*given, chooser)
            window = Window(drawn, _planes(crop), *map(range, crop.pixels.shape[:2]))
            return _Example(window, bits * math.log(2) / crop.area, noise_of(noise_index))

        if crops:
            with Threads(self.setup.threads) as threads:
                noise_indices = self._noise_indices(self.pool.rng.random(len(crops)))
                self.examples += threads.map(example_of, zip(crops, noise_indices, strict=True))
            while len(self.examples) > min(_KEPT_PIXELS // crops[-1].area, _KEPT_EXAMPLES):
                self.examples.popleft()

    def _learn_siren(self, done: float) -> None:
        self._add_examples()
        fit, rng, device = self.config.fit, self.pool.rng, self.ranks.device
        runs = -(-self.gain * fit.siren_points // (_EXAMPLES_A_STEP * LANES))
        chosen = [self.examples[n] for n in rng.integers(len(self.examples), size=_EXAMPLES_A_STEP)]
        pairs = [x.window.points(rng.integers(len(x.window.starts), size=runs)) for x in chosen]
        inputs, targets = (on_device(np.hstack(x), device).T for x in zip(*pairs, strict=True))
        with torch.enable_grad():
            loss = (self._siren(inputs) - targets).square().mean()
            gradients = torch.autograd.grad(loss, self.layers)
        rate = fit.tuning_learning_rate if self.tuning else fit.learning_rate
        self.optimiser.step(gradients, rate, 1 - done)
        self.optimiser.between_steps()
        if self.setup.log is not None:
            area, square = (
                _EXAMPLE_SIDE**2,
                math.exp(2 * np.mean([math.log(x.noise) for x in chosen])),
            )
            nats = loss.new_full((), area * float(np.mean([x.nats for x in chosen])))
            self.setup.log.note(
                "siren", torch.stack([nats, 1.5 * area * loss, square * loss])[None].detach()
            )

    def _siren(self, inputs: torch.Tensor) -> torch.Tensor:
        shape = self.config.network.shape
        return run_siren(inputs, [x.T for x in self.layers], shape.w0, shape.dim_skip)

    def _figures(self, crops: list[Picture]) -> torch.Tensor:
        """For each, from a real stream: its nats, its error's, and a sample's mean square error."""
        rows = []
        for crop, noise_index in zip(
            crops, self._noise_indices(np.linspace(0.2, 0.7, len(crops))), strict=True
        ):
            drawn, bits = self._coded(crop, noise_index, self.chooser)
            points = Points.of(self.ranks.device, [pixels_of(drawn, _planes(crop))])
            error = float(points.error(self._siren(points.inputs)))
            rows.append(
                [
                    bits * math.log(2),
                    error,
                    2 * error * noise_of(noise_index) ** 2 / (3 * crop.area),
                ]
            )
        return torch.tensor(rows, dtype=torch.float64)

    def held_cost(self) -> float | None:
        held = self.setup.held
        return self.ranks.agree(float(self._figures(held)[:, :2].sum())) if held else None

    def tensors(self) -> Tensors:
        mu = torch.cat([x.detach().T.flatten() for x in self.layers]).cpu().numpy()
        return self.start | self.learner.tensors() | {"prior_mu": mu}

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        chooser = Chooser(Field.of(self.config.network, tensors))

        def pixels_at(crop: Picture, share: float) -> Pixels:
            drawn, _ = self._coded(crop, self._noise_indices(np.array([share]))[0], chooser)
            return pixels_of(drawn, _planes(crop), _POSTERIOR_POINTS)

        prior = siren_prior(self.config.network, tensors)
        return tensors | fitted_deviations(
            prior,
            pixels_at,
            self.setup,
            go_on,
            area_scale=_POSTERIOR_AREA_SCALE,
            most_rounds=_MOST_ROUNDS,
        )


TRAINER = BayesTrainer
