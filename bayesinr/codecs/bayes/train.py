"""Fitting a `bayes` prior: the field by EM, the SIREN by gradient, then its deviations by turns."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.config import BayesConfig
from bayesinr.codecs.bayes.contents import Contents
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.decode import drawn_field
from bayesinr.codecs.bayes.encode import QUALITY_SHIFT
from bayesinr.codecs.bayes.field import Field, siren_prior
from bayesinr.codecs.bayes.layout import INDICES_PER_GRADE, noise_of
from bayesinr.codecs.bayes.learning import FieldLearner
from bayesinr.codecs.bayes.points import SMALLEST_AREA, Example, points_of
from bayesinr.codecs.bayes.posterior import code_field, expected_bits
from bayesinr.codecs.bayes.synthesis import Drawn
from bayesinr.devices import seeded
from bayesinr.images.picture import Picture
from bayesinr.images.planes import planes_of
from bayesinr.kernels.lanes import LANES
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Tensors
from bayesinr.settings import Target
from bayesinr.training.alternation import SteeredPool
from bayesinr.training.pool import random_window
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer
from bayesinr.variational.fit import Points, Posteriors
from bayesinr.variational.layers import run_siren

_FIELD_SIDE, _EXAMPLE_SIDE, _POSTERIOR_SIDE = 128, 128, 256
_STATE_BITS = 12
_KEPT_PIXELS, _KEPT_EXAMPLES = 2**22, 4096
_USES = 6  # Coding an example takes as long as this many steps on its pixels.
_EXAMPLES_A_STEP = 32
_WARM_STEPS, _ALIGN_STEPS = 50, 100
_POSTERIOR_CROPS, _POSTERIOR_POINTS = 24, 2**15
_POSTERIOR_AREA_SCALE = 3.0  # A crop's error counts as that of a picture this many times its area.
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


class BayesTrainer(Trainer):
    finishing_share = 0.1

    def __init__(self, setup: Setup) -> None:
        self.config: BayesConfig = setup.config
        self.pool, self.ranks, self.tuning, self.held = (
            setup.pool,
            setup.ranks,
            setup.tuning,
            setup.held,
        )
        network, start = self.config.network, setup.start.tensors if setup.start else None
        self.learner = FieldLearner(network, start, self.config.fit.seed, self.ranks)
        self.start = start or _first_siren(self.config)
        self.layers = [
            torch.tensor(x.T, device=self.ranks.device).contiguous().requires_grad_()
            for x in network.shape.layers(self.start["prior_mu"])
        ]
        self.optimiser = Soap(self.layers, weight_decay=0.01)
        self.examples: deque[Example] = deque()
        self.due_points = 0
        self._chooser: Chooser | None = None

    @property
    def chooser(self) -> Chooser:
        """For the field as a file would hold it."""
        if self._chooser is None:
            self._chooser = Chooser(Field.of(self.config.network, self.learner.tensors()))
        return self._chooser

    def _grades(self, shares: np.ndarray) -> list[int]:
        qualities = self.config.fit.qualities
        chosen = np.interp(shares, np.linspace(0, 1, len(qualities)), qualities)
        indices = (Target(quality=x).step_index + QUALITY_SHIFT for x in chosen)
        return [round(index / INDICES_PER_GRADE) for index in indices]

    def _coded(self, crop: Picture, grade: int, chooser: Chooser) -> tuple[Drawn, int]:
        """Also its bits."""
        planes, threads = _planes(crop)[None, : 3 if crop.has_colour else 1], Threads()
        tiled = Tiled(chooser, planes, threads)
        tiled.orient(noise_of(grade))
        levels = (side := tiled.side(grade)).levels(chooser.field)
        stream, _ = code_field(
            tiled, side, levels, round(expected_bits(levels)), _STATE_BITS, threads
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
        crops = self._crops(_FIELD_SIDE, self.config.fit.field_pixels, 1024)
        planes = np.stack([*map(_planes, crops)])[:, : 3 if any(x.has_colour for x in crops) else 1]
        with Threads(torch.get_num_threads()) as threads:
            self.learner.learn(
                planes, self._grades(self.pool.rng.random(len(crops))), done, threads
            )
        self._chooser = None

    def _add_examples(self) -> None:
        self.due_points += self.config.fit.siren_points
        while self.due_points > 0:
            (crop,) = self._crops(_EXAMPLE_SIDE, 1, 1)
            drawn, _ = self._coded(crop, self._grades(self.pool.rng.random(1))[0], self.chooser)
            self.examples.append(Example(drawn, _planes(crop), *map(range, crop.pixels.shape[:2])))
            # The first steps add more, so that they do not all see the same few pictures.
            self.due_points -= crop.area * min(_USES, 1 + self.optimiser.count // _WARM_STEPS)
            if len(self.examples) > min(_KEPT_PIXELS // crop.area, _KEPT_EXAMPLES):
                self.examples.popleft()

    def _learn_siren(self, done: float) -> None:
        self._add_examples()
        fit, rng, pairs = self.config.fit, self.pool.rng, []
        runs = -(-fit.siren_points // (_EXAMPLES_A_STEP * LANES))
        for number in rng.integers(len(self.examples), size=_EXAMPLES_A_STEP):
            example = self.examples[number]
            pairs.append(example.points(rng.integers(len(example.starts), size=runs)))
        inputs, targets = (
            torch.from_numpy(np.hstack(x)).to(self.ranks.device).T for x in zip(*pairs, strict=True)
        )
        with torch.enable_grad():
            (self._siren(inputs) - targets).square().mean().backward()
        self.ranks.average_gradients(self.layers)
        rate, count = (
            fit.tuning_learning_rate if self.tuning else fit.learning_rate,
            self.optimiser.count,
        )
        self.optimiser.step(rate * min((count + 1) / _WARM_STEPS, 1 - done))
        if count % _ALIGN_STEPS == 0:
            self.ranks.align(self.layers)

    def _siren(self, inputs: torch.Tensor) -> torch.Tensor:
        shape = self.config.network.shape
        return run_siren(inputs, [x.T for x in self.layers], shape.w0, shape.dim_skip)

    def held_cost(self) -> float | None:
        total = 0.0
        for crop, grade in zip(
            self.held, self._grades(np.linspace(0.2, 0.7, len(self.held))), strict=True
        ):
            drawn, bits = self._coded(crop, grade, self.chooser)
            points = Points.on(self.ranks.device, *points_of(drawn, _planes(crop)))
            total += bits * math.log(2) + float(points.error(self._siren(points.inputs)))
        return self.ranks.agree(total) if self.held else None

    def tensors(self) -> Tensors:
        mu = torch.cat([x.detach().T.flatten() for x in self.layers]).cpu().numpy()
        return self.start | self.learner.tensors() | {"prior_mu": mu}

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Fit the deviations of the SIREN's prior. Its mean stays at the trained weights."""
        network, device, parts = self.config.network, self.ranks.device, []
        crops = self.pool.crops(
            _POSTERIOR_SIDE,
            _POSTERIOR_CROPS * _POSTERIOR_SIDE**2,
            _POSTERIOR_CROPS,
            least_area=SMALLEST_AREA,
        )
        if self.ranks.agree(crops[0].area >= SMALLEST_AREA) < 0.99 or not go_on():
            return tensors
        chooser = Chooser(Field.of(network, tensors))
        for crop, grade in zip(
            crops, self._grades(np.linspace(0.15, 0.8, len(crops))), strict=True
        ):
            parts.append(
                points_of(self._coded(crop, grade, chooser)[0], _planes(crop), _POSTERIOR_POINTS)
            )
            if not go_on():
                return tensors
        inputs, targets, counts = zip(*parts, strict=True)
        least = min(map(len, inputs))
        points = Points.on(
            device,
            np.stack([x[:least] for x in inputs]),
            np.concatenate([x[:, :least] for x in targets]),
            np.concatenate(counts) * _POSTERIOR_AREA_SCALE,
        )
        del parts, inputs
        settings = self.config.posterior.model_copy(update={"max_points": 1024})
        posteriors, steps = (
            Posteriors(siren_prior(network, tensors), points, settings, seeded(device)),
            60,
        )
        while go_on():
            SteeredPool(posteriors, 1.0, None, self.ranks, move_mean=False).round(steps)
            steps = 10  # The first round is long: its posteriors start from nothing.
        return tensors | {
            "prior_std": posteriors.prior.std,
            "kl_shares": posteriors.prior.kl_shares,
        }


TRAINER = BayesTrainer
