"""Fitting a `photo` prior: its networks by gradient, and then its SIREN's prior by turns."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from bayesinr.codecs.driver import DEVICE_BYTES
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.photo.architecture import every_tensor, learned_tensors
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.learning.errors import error_examples, fitted_head
from bayesinr.codecs.photo.learning.examples import Example, Examples, step_index_at
from bayesinr.codecs.photo.learning.films import Films
from bayesinr.codecs.photo.learning.growth import grown, unfitted
from bayesinr.codecs.photo.learning.lookahead import Samples, add_samples, fitted_lookahead
from bayesinr.codecs.photo.learning.weights import search_of, weight_gradients
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.gradients import by_weights
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.points import pixels_of
from bayesinr.codecs.photo.rate_distortion import measure_rate_distortion
from bayesinr.image.picture import Picture
from bayesinr.inr.points import Pixels
from bayesinr.inr.shape import SirenShape
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import batch_bytes, on_device
from bayesinr.runtime.threads import Threads
from bayesinr.settings import CPU
from bayesinr.training.alternation import CROP_SIDE, fitted_deviations
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_HELD_INDICES = (840, 1100)
_STEPS_AN_EXAMPLE, _FEWEST_TO_TUNE, _MOST_EXAMPLES = 30, 8, 160
_FEWEST_FOR_LOOKAHEAD = 20  # Examples. With fewer, it would learn mostly their noise.
_LOOKAHEAD_ROUNDS = 2  # Its shifts change the gaps that it reads.
_MOST_PIXELS = 2**21  # In a step on a GPU. More would leave a short fit too few steps.
_SIREN_AREA_SCALE = 2.0  # A crop's error counts as that of a picture this many times its area.
_MOST_ROUNDS = 250  # Of the SIREN's prior. Far more leave a posterior with nothing to save.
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


def _figures(networks: Networks, example: Example) -> tuple[float, float, float]:
    return measure_rate_distortion(
        networks, search_of(*example), coded_siren(networks), example.planes
    )


def cost_of(networks: Networks, example: Example) -> float:
    """The nats of the real stream, and of the error."""
    return sum(_figures(networks, example)[:2])


class PhotoTrainer(Trainer):
    finishing_share = 0.07

    def __init__(self, setup: Setup) -> None:
        self.config: PhotoConfig = setup.config
        self.pool, self.ranks, self.tuning = setup.pool, setup.ranks, setup.tuning
        self.setup, self.threads, self.start = setup, setup.threads, _first_tensors(setup)
        self.examples = Examples(self.config, self.pool, is_general=not self.tuning)
        self.films, self._due = Films(self.pool.rng), 0.0
        crops = [_middle(picture, CROP_SIDE) for picture in setup.held]
        self.held = [Example.of(crop, index) for crop in crops for index in _HELD_INDICES]
        self.every = {
            name: torch.tensor(self.start[name], device=self.ranks.device)
            for name in every_tensor(self.config.network)
        }
        self.weights = {name: self.every[name] for name in learned_tensors(self.config.network)}
        self.optimiser, self.takes = Soap(self.weights.values(), self.ranks), self.threads
        if (device := self.ranks.device).type != CPU:
            pixels = min(batch_bytes(device) // DEVICE_BYTES, _MOST_PIXELS)
            self.takes = max(pixels // sum(x.planes[..., 0].size for x in self.examples.take()), 1)

    def step(self, done: float) -> None:
        """Each thread takes examples of its own, and a GPU as many as fill it."""
        examples = self.examples.take_many(self.takes, self.threads)
        self.learn(self._with_references(examples), done)
        self.optimiser.between_steps()

    def _with_references(
        self, examples: list[Example], tensors: Tensors | None = None
    ) -> list[Example]:
        """With a share of them replaced by frames of films."""
        self._due += (
            len(examples) * self.config.fit.reference_share * self.config.network.references
        )
        count, self._due = divmod(self._due, 1)
        if not count:
            return examples
        networks = Networks(self.config.network, tensors or self.tensors())
        with Threads(self.threads) as threads:
            frames = self.films.in_place_of(examples[: int(count)], networks, threads)
        return [*frames, *examples[int(count) :]]

    def learn(self, examples: list[Example], done: float) -> None:
        fit, way = self.config.fit, self._by_torch if self.setup.uses_torch else self._by_kernels
        gradients, figures = way(examples)
        rate = fit.tuning_learning_rate if self.tuning else fit.learning_rate
        self.optimiser.step(gradients, rate, (1 - done) / fit.decay_share)
        if self.setup.log is not None:
            self.setup.log.note("networks", figures())

    def _by_torch(self, examples: list[Example]) -> tuple[list[Tensor], Callable[[], Tensor]]:
        alike, device = defaultdict[object, list[Example]](list), self.ranks.device
        for example in examples:
            alike[example.canvas[:3], bool(example.canvas.reference)].append(example)
        sums, figures = [*map(torch.zeros_like, self.weights.values())], []
        for own in alike.values():
            batch, planes = (
                Batch.of([x.canvas for x in own], device),
                on_device([x.planes for x in own], device),
            )
            shares = on_device([x.weight / len(examples) for x in own], device)
            gradients, found = by_weights(self.every, self.config.network, batch, planes, shares)
            torch._foreach_add_(sums, gradients)
            figures.append(torch.stack(found, 1))
        return sums, lambda: torch.cat(figures)

    def _by_kernels(self, examples: list[Example]) -> tuple[list[Tensor], Callable[[], Tensor]]:
        network, tensors = self.config.network, self.tensors()

        def flat_gradient(example: Example) -> np.ndarray:
            with np.errstate(all="ignore"):  # A fit may diverge.
                found = weight_gradients(network, tensors, search_of(*example), example.planes)
                return example.weight * np.concatenate([found[x].ravel() for x in self.weights])

        def figures() -> Tensor:
            with Threads(self.threads) as threads, np.errstate(all="ignore"):
                return torch.tensor(
                    threads.map(partial(_figures, Networks(network, tensors)), examples)
                )

        with threadpool_limits(1, "blas"), Threads(self.threads) as threads:
            return [torch.from_numpy(np.mean(threads.map(flat_gradient, examples), 0))], figures

    def held_cost(self) -> float | None:
        networks = Networks(self.config.network, self.tensors())
        with Threads(self.threads) as threads:
            costs = threads.map(lambda x: x.weight * cost_of(networks, x), self.held)
        return self.ranks.agree(sum(costs)) if self.held else None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Fit what only reads the networks: the lookahead, the error head and the SIREN's prior."""
        count = min(self.optimiser.count // _STEPS_AN_EXAMPLE, _MOST_EXAMPLES)
        if (
            self.config.network.lookahead_hidden
            and not self.tuning
            and count >= _FEWEST_FOR_LOOKAHEAD
        ):
            for _ in range(_LOOKAHEAD_ROUNDS):
                tensors = tensors | self._lookahead(tensors, count // _LOOKAHEAD_ROUNDS)
        # After so few steps of tuning, the head that it came with is the better one.
        if self.config.network.error_hidden and (count >= _FEWEST_TO_TUNE or not self.tuning):
            tensors = tensors | self._error_head(tensors, max(count, 1))
        return tensors | self._siren_prior(tensors, go_on)

    def _lookahead(self, tensors: Tensors, count: int) -> Tensors:
        networks, samples = Networks(self.config.network, tensors), Samples(list)
        for _ in range(count):
            for example in self._with_references(self.examples.take(), tensors):
                with np.errstate(all="ignore"):  # A fit may diverge.
                    add_samples(samples, networks, example, self.pool.rng)
        return fitted_lookahead(tensors, samples, count, self.pool.rng)

    def _error_head(self, tensors: Tensors, count: int) -> Tensors:
        networks, rng, examples = Networks(self.config.network, tensors), self.pool.rng, []
        for _ in range(count):
            planes, canvas = self._with_references(self.examples.take(0.5), tensors)[0]
            level = run_context_model(networks, canvas, search_of(planes, canvas), Threads())
            examples.append(error_examples(level, planes, rng))
        return fitted_head(tensors, examples, rng)

    def _siren_prior(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        networks = Networks(self.config.network, tensors)

        def pixels_at(crop: Picture, share: float) -> Pixels:
            planes, canvas = Example.of(crop, step_index_at(share))
            level = run_context_model(networks, canvas, search_of(planes, canvas), Threads())
            return pixels_of(level, planes, Threads())

        prior, most = networks.siren, most_deviations(networks.siren.shape)
        return fitted_deviations(
            prior,
            pixels_at,
            self.setup,
            go_on,
            area_scale=_SIREN_AREA_SCALE,
            most_rounds=_MOST_ROUNDS,
            most_std=most,
        )

    def tensors(self) -> Tensors:
        return self.start | {k: x.cpu().numpy().copy() for k, x in self.weights.items()}


TRAINER = PhotoTrainer


def _middle(picture: Picture, side: int) -> Picture:
    top, left = (max(length - side, 0) // 2 for length in picture.pixels.shape[:2])
    return picture.window(top, left, side, side)
