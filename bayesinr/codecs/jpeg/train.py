"""Fitting a `jpeg` prior to JPEGs, and to other pictures once they are saved as JPEGs.

`initialisation` gives a new prior its linear predictors, `learner` fits the networks, and last of
all `deviations` fits the prior over the weights that a posterior moves.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from bayesinr.codecs.jpeg.deviations import fitted_deviations, initial_deviations
from bayesinr.codecs.jpeg.initialisation import fitted_predictors, fixed_tensors
from bayesinr.codecs.jpeg.learner import Learner, initial_layers
from bayesinr.codecs.jpeg.wavefront import write_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.priors.prior import Tensors
from bayesinr.training.frames import Frame, held_frames, random_frame
from bayesinr.training.trainer import Setup, Trainer

_FINISHING_SHARE = 0.05
_PREDICTOR_FRAMES = 64  # The linear predictors are fitted to at most so many frames,
_DEVIATION_FRAMES = 128  # and the deviations to at most so many.


class JpegTrainer(Trainer):
    """The trainer that `fit-prior` runs for a `jpeg` prior."""

    held_pixels = 16 * Trainer.held_side**2  # So up to sixteen images are held aside.

    def __init__(self, setup: Setup) -> None:
        """Start from the setup's prior, or from random weights if it has none."""
        fit = setup.config.fit
        self.setup = setup
        self.rate = fit.tuning_learning_rate if setup.tuning else fit.learning_rate
        self.finishing_share = 0 if setup.tuning else _FINISHING_SHARE
        self.held = held_frames(setup.held_sources, setup.pool.read)
        tensors = dict(setup.start.tensors) if setup.start else self._initial_tensors()
        self.learner = Learner(tensors, self._next_frame, setup.pool.rng, setup.ranks)

    def _next_frame(self) -> Frame:
        """Return a part of a random one of the pool's images."""
        return random_frame(self.setup.pool)

    def _initial_tensors(self) -> Tensors:
        """Return the tensors of a new prior. They are the same in every one of the ranks."""
        network = self.setup.config.network
        rng = np.random.default_rng(self.setup.config.fit.seed)
        layers = initial_layers(network, rng)
        count = min(len(self.setup.pool.sources), _PREDICTOR_FRAMES)
        predictors = fitted_predictors([self._next_frame() for _ in range(count)], rng)
        ranks = self.setup.ranks
        for name, tensor in predictors.items():
            predictors[name] = ranks.mean(torch.from_numpy(tensor).to(ranks.device)).cpu().numpy()
        return fixed_tensors() | predictors | layers | initial_deviations(network)

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands."""
        return self.learner.tensors()

    def step(self, done: float) -> None:
        """Take one step of the optimiser. `done` is the share of the run that has gone."""
        nats = self.learner.step(self.setup.config.fit.samples, self.rate, done)
        if self.setup.log:
            no_error = nats.new_zeros(())
            no_psnr = nats.new_full((), math.nan)
            self.setup.log.note("jpeg", torch.stack([nats, no_error, no_psnr])[None])

    def held_cost(self) -> float | None:
        """Return the bytes that the held-aside frames take with no posterior, if there are any."""
        networks = weights_of(self.tensors())
        return sum(len(write_strip(frame, networks)) for frame in self.held) or None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Return the tensors with deviations that suit as many frames as there is time for.

        Tuning moves the hidden units little, so a tuned prior keeps its parent's deviations.
        """
        if self.setup.tuning:
            return tensors

        def frames() -> Iterator[Frame]:
            """Yield one frame, and more while there is time."""
            for _ in range(min(len(self.setup.pool.sources), _DEVIATION_FRAMES)):
                yield self._next_frame()
                if not go_on():
                    return

        return tensors | fitted_deviations(tensors, frames())
