"""Fitting a `photo` prior: its networks by gradient, and then its SIREN's prior by turns."""

import math
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.latents import Writer
from bayesinr.codecs.photo.layout import learned_tensors
from bayesinr.codecs.photo.learning.errors import error_examples, fitted_head
from bayesinr.codecs.photo.learning.growth import grown, unfitted
from bayesinr.codecs.photo.learning.lessons import Lesson, Lessons, step_index_at
from bayesinr.codecs.photo.learning.weights import search_of, weight_gradients
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.points import SMALLEST_AREA, points_of
from bayesinr.codecs.photo.synthesis import draw_planes
from bayesinr.codecs.photo.walk import walk
from bayesinr.devices import seeded
from bayesinr.images.picture import Picture
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Tensors
from bayesinr.settings import ERROR_WEIGHT
from bayesinr.training.alternation import SteeredPool
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer
from bayesinr.variational.fit import Points, Posteriors
from bayesinr.variational.shape import SirenShape

_HELD_INDICES = (840, 1100)
_WARM_STEPS = 50
_ALIGN_STEPS = 100
_STEPS_AN_ERROR_LESSON, _FEWEST_TO_TUNE, _MOST_ERROR_LESSONS = 30, 8, 160
_SIREN_CROPS, _SIREN_SIDE = 24, 256
_SIREN_AREA_SCALE = 2.0  # A crop's error counts as that of a picture this many times its area.
_MOST_RADIANS = (3.0, 1.0)  # A deviation's turn of each layer's sines, for an input of 1.


def _first_tensors(setup: Setup) -> Tensors:
    if setup.start:
        return setup.start.tensors
    small = setup.config.fit.grown_from
    return grown(setup.config, as_prior(small)) if small else unfitted(setup.config)


def most_deviations(shape: SirenShape) -> np.ndarray:
    """For each weight of the SIREN's prior.

    Nothing else holds the weights into a unit that is hardly used, and they grow until its sine is
    noise. That is faint in the picture, but so steep that it drowns the gradient of refinement.
    """
    most = np.full(shape.size, np.inf, np.float32)
    for layer, radians in zip(shape.layers(most), _MOST_RADIANS, strict=False):
        layer[:] = radians / shape.w0
    return most


def cost_of(networks: Networks, lesson: Lesson) -> float:
    """The nats of the real stream, and of the error."""
    writer = Writer(search_of(*lesson))
    level = walk(networks, lesson.canvas, writer, Threads())
    drawn = draw_planes(level, coded_siren(networks))
    error = (drawn - lesson.planes)[..., : 3 if lesson.canvas.colour else 1] / lesson.canvas.step
    return math.log(256) * len(writer.coder.written()) + ERROR_WEIGHT * float(
        np.square(error).sum()
    )


class PhotoTrainer(Trainer):
    finishing_share = 0.07

    def __init__(self, setup: Setup) -> None:
        self.config: PhotoConfig = setup.config
        self.pool, self.ranks, self.tuning = setup.pool, setup.ranks, setup.tuning
        self.threads, self.start = setup.threads, _first_tensors(setup)
        self.lessons = Lessons(self.config, self.pool, is_general=not self.tuning)
        crops = [_middle(picture, _SIREN_SIDE) for picture in setup.held]
        self.held = [Lesson.of(crop, index) for crop in crops for index in _HELD_INDICES]
        self.weights = {
            name: torch.tensor(self.start[name], device=self.ranks.device)
            for name in learned_tensors(self.config.network)
        }
        self.parameters = list(self.weights.values())
        self.optimiser = Soap(self.parameters, weight_decay=0.01)
        self.usual_norm = math.inf

    def step(self, done: float) -> None:
        """Each thread takes lessons of its own."""
        self.learn([x for _ in range(self.threads) for x in self.lessons.take()], done)

    def learn(self, lessons: list[Lesson], done: float) -> None:
        fit, count, tensors = self.config.fit, self.optimiser.count, self.tensors()

        def flat_gradient(lesson: Lesson) -> np.ndarray:
            with np.errstate(all="ignore"):  # A fit may diverge.
                search = search_of(*lesson)
                found = weight_gradients(self.config.network, tensors, search, lesson.planes)
                return lesson.weight * np.concatenate([found[x].ravel() for x in self.weights])

        with threadpool_limits(1, "blas"), Threads(self.threads) as threads:
            total = np.mean(threads.map(flat_gradient, lessons), 0)
        gradient = self.ranks.mean(torch.from_numpy(total).to(self.ranks.device))
        if not math.isfinite(norm := float(gradient.norm())):
            return
        gradient *= min(1.5 * self.usual_norm / (norm + 1e-12), 1)
        usual = self.usual_norm
        self.usual_norm = usual + 0.05 * (min(norm, 3 * usual) - usual) if count else norm
        parts = gradient.split([x.numel() for x in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.grad = part.view(parameter.shape)
        rate = fit.tuning_learning_rate if self.tuning else fit.learning_rate
        self.optimiser.step(rate * min(1, (count + 1) / _WARM_STEPS, (1 - done) / fit.decay_share))
        if count % _ALIGN_STEPS == 0:
            self.ranks.align(self.parameters)

    def held_cost(self) -> float | None:
        networks = Networks(self.config.network, self.tensors())
        with Threads(self.threads) as threads:
            costs = threads.map(lambda x: x.weight * cost_of(networks, x), self.held)
        return self.ranks.agree(sum(costs)) if self.held else None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Fit what only reads the networks: the head for their error, and the SIREN's prior."""
        count = min(self.optimiser.count // _STEPS_AN_ERROR_LESSON, _MOST_ERROR_LESSONS)
        # After so few steps of tuning, the head that it came with is the better one.
        if self.config.network.error_hidden and (count >= _FEWEST_TO_TUNE or not self.tuning):
            tensors = tensors | self._error_head(tensors, max(count, 1))
        return self._with_siren_prior(tensors, go_on)

    def _error_head(self, tensors: Tensors, lessons: int) -> Tensors:
        networks, rng, examples = Networks(self.config.network, tensors), self.pool.rng, []
        for _ in range(lessons):
            planes, canvas = self.lessons.take(mapped_share=0.5)[0]
            level = walk(networks, canvas, search_of(planes, canvas), Threads())
            examples.append(error_examples(level, planes, rng))
        return fitted_head(tensors, examples, rng)

    def _with_siren_prior(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Only its deviations are fitted. Its mean stays at the trained weights."""
        networks, device = Networks(self.config.network, tensors), self.ranks.device
        crops = self.pool.crops(
            _SIREN_SIDE, _SIREN_CROPS * _SIREN_SIDE**2, _SIREN_CROPS, least_area=SMALLEST_AREA
        )
        if self.ranks.agree(crops[0].area >= SMALLEST_AREA) < 0.99 or not go_on():
            return tensors
        parts = []
        for crop, share in zip(crops, np.linspace(0.08, 0.88, len(crops)), strict=True):
            planes, canvas = Lesson.of(crop, step_index_at(share))
            level = walk(networks, canvas, search_of(planes, canvas), Threads())
            parts.append(points_of(level, planes))
            if not go_on():
                return tensors
        inputs, targets, counts = zip(*parts, strict=True)
        weighed = np.concatenate(counts) * _SIREN_AREA_SCALE
        points = Points.on(device, np.stack(inputs), np.concatenate(targets), weighed)
        del parts, inputs
        settings = self.config.posterior.model_copy(update={"max_points": 2048})
        posteriors, steps = Posteriors(networks.siren, points, settings, seeded(device)), 100
        most = most_deviations(networks.siren.shape)
        pool = SteeredPool(posteriors, 1.0, None, self.ranks, move_mean=False, most_std=most)
        while go_on():
            pool.round(steps)
            steps = 15  # The first round is long: its posteriors start from nothing.
        return tensors | {
            "prior_std": posteriors.prior.std,
            "kl_shares": posteriors.prior.kl_shares,
        }

    def tensors(self) -> Tensors:
        return self.start | {k: x.cpu().numpy().copy() for k, x in self.weights.items()}


TRAINER = PhotoTrainer


def _middle(picture: Picture, side: int) -> Picture:
    top, left = (max(length - side, 0) // 2 for length in picture.pixels.shape[:2])
    return picture.window(top, left, side, side)
