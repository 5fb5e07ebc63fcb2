"""Fitting a `jpeg` prior to JPEGs, and to other pictures once they are saved as JPEGs.

`initialisation` gives a new prior its edge predictions, and `expert_learner` its experts. `learner`
then fits the networks, and last of all `deviations` fits the prior over what a posterior moves.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from bayesinr.codecs.jpeg.deviations import fitted_deviations, initial_deviations
from bayesinr.codecs.jpeg.expert_learner import ExpertLearner
from bayesinr.codecs.jpeg.initialisation import components_for, fitted_predictors, fixed_tensors
from bayesinr.codecs.jpeg.layout import NETWORKS
from bayesinr.codecs.jpeg.learner import Learner, initial_layers
from bayesinr.codecs.jpeg.wavefront import write_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.priors.prior import Tensors
from bayesinr.training.frames import Frame, RandomFrames, held_frames
from bayesinr.training.trainer import Setup, Trainer

_FINISHING_SHARE = 0.05  # A new prior's deviations are fitted in this last share of the run.
_EXPERT_SHARE = 0.04  # A new prior's experts are fitted in this first share of the run.
_PREDICTOR_FRAMES = 256  # The edge predictions and the experts see at most so many frames,
_DEVIATION_FRAMES = 128  # and the deviations at most so many.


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
        self.frames = RandomFrames(setup.pool, None if setup.tuning else fit.jpeg_share)
        self.expert_learners: list[ExpertLearner] = []  # One for each network, until they are done.
        self.learner: Learner | None = None  # It starts once they are.
        self.first_tensors = dict(setup.start.tensors) if setup.start else self._start_afresh()

    def _start_afresh(self) -> Tensors:
        """Start the experts' learners, and return the other tensors, alike in all ranks."""
        setup = self.setup
        network = setup.config.network
        rng = np.random.default_rng(setup.config.fit.seed)
        layers = initial_layers(network, rng)
        count = min(len(setup.pool.sources), _PREDICTOR_FRAMES)
        frames = [self.frames.next() for _ in range(count)]
        predictors = fitted_predictors(frames, rng)
        ranks = setup.ranks
        for name, tensor in predictors.items():
            predictors[name] = ranks.mean(torch.from_numpy(tensor).to(ranks.device)).cpu().numpy()
        for number in range(NETWORKS):
            components = components_for(number, frames)
            self.expert_learners.append(ExpertLearner(components, setup.pool.rng, ranks))
        return fixed_tensors() | predictors | layers | initial_deviations(network)

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands."""
        if self.learner:
            return self.learner.tensors()
        if not self.expert_learners:
            return dict(self.first_tensors)
        by_network = [learner.tensors() for learner in self.expert_learners]
        experts = {name: np.stack([part[name] for part in by_network]) for name in by_network[0]}
        return self.first_tensors | experts

    def step(self, done: float) -> None:
        """Take one step of the optimiser. `done` is the share of the run that has gone."""
        setup = self.setup
        if self.expert_learners and done < _EXPERT_SHARE:
            for expert_learner in self.expert_learners:
                expert_learner.step(done / _EXPERT_SHARE)
            return
        if not self.learner:
            self.learner = Learner(
                self.tensors(),
                self.frames.next,
                setup.pool.rng,
                setup.ranks,
                uses_torch=setup.uses_torch,
            )
            self.expert_learners = []
        nats = self.learner.step(setup.config.fit.samples, self.rate, done)
        if self.setup.log:
            # The log also takes the nats of an error and its mean square, which this codec lacks.
            no_error = nats.new_zeros(())
            no_mean_square = nats.new_full((), math.nan)
            self.setup.log.note("jpeg", torch.stack([nats, no_error, no_mean_square])[None])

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
                yield self.frames.next()
                if not go_on():
                    return

        return tensors | fitted_deviations(tensors, frames())
