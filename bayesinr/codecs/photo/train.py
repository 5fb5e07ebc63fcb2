"""Fitting a `photo` prior to a collection of pictures.

The networks that code and repair a picture are fitted first, by gradient descent on *examples*:
crops, each with a quantiser step. A *draw* is a few examples that are made together. If the prior
takes references, some examples are frames of *films*, each predicted from the frame before.

`finish` then fits three things that only read those networks:

- The *lookahead* is the encoder's network that shifts a coefficient before it is quantised.
- The *error head* predicts the error that remains in a decoded picture.
- The *SIREN* is the small network whose weights a file may adapt. Its prior's deviations are fitted
  by turns with posteriors for a few crops.

A fit is *tuning* if it adapts an existing prior to the collection. *Held* pictures are kept out of
the fit, to judge its checkpoints. `done` is always the share of the run that has gone.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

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
from bayesinr.codecs.photo.learning.batching import Batcher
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
from bayesinr.inr.correction.pixels import Pixels
from bayesinr.inr.network.shape import SirenShape
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import batch_bytes, on_device
from bayesinr.runtime.graphs import Graphed
from bayesinr.runtime.threads import Threads
from bayesinr.settings import CPU
from bayesinr.training.deviations import CROP_SIDE, fitted_deviations
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_HELD_INDICES = (840, 1100)  # Checkpoints are judged at the quantiser steps with these indices.
# The last stage takes one example for this many steps of the fit, up to a limit.
_STEPS_AN_EXAMPLE = 30
_MOST_EXAMPLES = 160
_FEWEST_TO_TUNE = 8  # Examples for the error head. With fewer, the one that it came with is better.
_FEWEST_FOR_LOOKAHEAD = 20  # Examples. With fewer, it would learn mostly their noise.
_LOOKAHEAD_ROUNDS = 2  # Its shifts change its own inputs, so it is fitted again on those.
_MOST_PIXELS = 2**20  # In a step on a GPU. More would leave a short fit too few steps.
_MOST_DRAWS = 32  # Of examples, in such a step. Each takes the host some time, however small it is.
_GPU_REUSE = 8  # A GPU's fit crops each image this much more, since reading would hold it up.
_SIREN_AREA_SCALE = 2.0  # A crop's error counts as that of a picture this many times its area.
_MOST_ROUNDS = 250  # Of the SIREN's prior. Far more leave a posterior with nothing to save.
_MOST_RADIANS = (3.0, 1.0)  # A deviation's turn of each layer's sines, for an input of 1.

# A step's gradient as one vector, and a function that returns its examples' figures for the log.
_StepGradient = tuple[Tensor, Callable[[], Tensor]]


def _first_tensors(setup: Setup) -> Tensors:
    """Return the tensors to start from: a prior's, a smaller prior's grown to size, or new ones."""
    if setup.start:
        return setup.start.tensors
    smaller_prior = setup.config.fit.grown_from
    return grown(setup.config, as_prior(smaller_prior)) if smaller_prior else unfitted(setup.config)


def most_deviations(shape: SirenShape) -> np.ndarray:
    """Return the largest deviation that each weight of the SIREN's prior may have.

    Nothing else holds the weights into a unit that is hardly used, and they grow until its sine is
    noise. That is faint in the picture, but so steep that it drowns the gradient of refinement.
    """
    most = np.full(shape.size, np.inf, np.float32)
    for layer, radians in zip(shape.layers(most), _MOST_RADIANS, strict=False):
        layer[:] = radians / shape.w0
    return most


def _figures(networks: Networks, example: Example) -> tuple[float, float, float]:
    """Code an example, and return its rate and its error in nats, and its mean square error."""
    siren = coded_siren(networks)
    return measure_rate_distortion(networks, search_of(*example), siren, example.planes)


def cost_of(networks: Networks, example: Example) -> float:
    """Return the nats of an example's real stream plus those of its error."""
    rate_nats, error_nats, _ = _figures(networks, example)
    return rate_nats + error_nats


def _middle(picture: Picture, side: int) -> Picture:
    """Return the square of this side at the centre of a picture."""
    top, left = (max(length - side, 0) // 2 for length in picture.pixels.shape[:2])
    return picture.window(top, left, side, side)


class PhotoTrainer(Trainer):
    """Fits the networks with the optimiser SOAP, on gradients from compiled kernels or torch."""

    finishing_share = 0.07

    def __init__(self, setup: Setup) -> None:
        """Put the first tensors on the device, and make the examples of the held pictures."""
        self.config: PhotoConfig = setup.config
        self.setup = setup
        self.pool = setup.pool  # It crops the collection's pictures.
        self.ranks = setup.ranks  # The processes that share the fit, and this one's device.
        self.start = _first_tensors(setup)
        self.examples = Examples(self.config, self.pool, is_general=not setup.tuning)
        self.films = Films(self.pool.rng)
        self._frames_due = 0.0
        if self.ranks.device.type != CPU:
            self.pool.reuse *= _GPU_REUSE
        crops = [_middle(picture, CROP_SIDE) for picture in setup.held]
        self.held = [Example.of(crop, index) for crop in crops for index in _HELD_INDICES]

        network = self.config.network
        tensors = {
            name: torch.tensor(self.start[name], device=self.ranks.device)
            for name in every_tensor(network)
        }
        self.weights = {name: tensors[name] for name in learned_tensors(network)}
        self.optimiser = Soap(self.weights.values(), self.ranks)
        self._torch_gradient = Graphed(partial(by_weights, tensors, network))
        self._next_batch: list[Example] = []
        self._film_tensors = self.start  # A recent copy, which codes references on the host.

    def step(self, done: float) -> None:
        """Learn from one draw of examples for each thread, or from one batch on a device."""
        if not self.setup.uses_torch:
            examples = self.examples.take_many(self.setup.threads, self.setup.threads)
            self.learn(self._with_references(examples, self.tensors), done)
            self.optimiser.between_steps()
            return
        examples = self._next_batch or self._take_batch()
        with ThreadPoolExecutor(1) as thread:  # It makes the next batch while the device works.
            following = thread.submit(self._take_batch)
            self.learn(examples, done)
            self.optimiser.between_steps()
        self._next_batch = following.result()
        if self.optimiser.is_refresh_due:  # The device has been waited for anyway.
            self._film_tensors = self.tensors()

    @cached_property
    def _batcher(self) -> Batcher:
        """Return the maker of batches for torch, which are sized to the device's memory."""
        draw_pixels = sum(example.area for example in self.examples.take())
        if self.ranks.device.type == CPU:
            return Batcher(self.setup.threads, draw_pixels)
        pixels = min(batch_bytes(self.ranks.device) // DEVICE_BYTES, _MOST_PIXELS)
        return Batcher(min(max(pixels // draw_pixels, 1), _MOST_DRAWS), draw_pixels)

    def _take_batch(self) -> list[Example]:
        """Return a batch for the model in torch: examples of one size and kind."""

        def draw(count: int) -> list[Example]:
            """Return the examples of this many draws."""
            examples = self.examples.take_many(count, self.setup.threads)
            return self._with_references(examples, self._film_tensors.copy, at_once=True)

        return self._batcher.take(draw)

    def _with_references(
        self, examples: list[Example], tensors: Callable[[], Tensors], *, at_once: bool = False
    ) -> list[Example]:
        """Return the examples with the config's share of them replaced by frames of films.

        `tensors` returns the prior that codes their references. `at_once` lets frames fall due
        until they replace all the examples, so that they are made side by side.
        """
        if self.config.network.references:
            self._frames_due += len(examples) * self.config.fit.reference_share
        count = min(int(self._frames_due), len(examples))
        if count < (len(examples) if at_once else 1):
            return examples
        self._frames_due -= count
        networks = Networks(self.config.network, tensors())
        with Threads(self.setup.threads) as threads:
            frames = self.films.in_place_of(examples[:count], networks, threads)
        return [*frames, *examples[count:]]

    def learn(self, examples: list[Example], done: float) -> None:
        """Take one step of the optimiser. For torch, the examples must be of one size and kind."""
        fit = self.config.fit
        gradient_of = self._by_torch if self.setup.uses_torch else self._by_kernels
        gradient, figures = gradient_of(examples)
        rate = fit.tuning_learning_rate if self.setup.tuning else fit.learning_rate
        self.optimiser.step([gradient], rate, (1 - done) / fit.decay_share)
        if self.setup.log is not None:
            self.setup.log.note("networks", figures())

    def _by_torch(self, examples: list[Example]) -> _StepGradient:
        """Return the examples' mean weighted gradient, from the model in torch."""
        device = self.ranks.device
        canvases = [example.canvas for example in examples]
        batch = Batch.of(canvases, device, mapped=self.config.network.step_map)
        planes = on_device([example.planes for example in examples], device)
        shares = on_device([example.weight / len(examples) for example in examples], device)
        gradient, figures = self._torch_gradient(batch, planes, shares)
        return gradient, partial(torch.stack, figures, 1)

    def _by_kernels(self, examples: list[Example]) -> _StepGradient:
        """Return the examples' mean weighted gradient, from the kernels on the CPU's threads."""
        network = self.config.network
        tensors = self.tensors()

        def flat_gradient(example: Example) -> np.ndarray:
            """Return one example's weighted gradient, as one vector in the order of `weights`."""
            with np.errstate(all="ignore"):  # A fit may diverge.
                by_name = weight_gradients(network, tensors, search_of(*example), example.planes)
                pieces = [by_name[name].ravel() for name in self.weights]
                return example.weight * np.concatenate(pieces)

        def figures() -> Tensor:
            """Code the examples, and return a row of `_figures` for each."""
            figures_of = partial(_figures, Networks(network, tensors))
            with Threads(self.setup.threads) as threads, np.errstate(all="ignore"):
                return torch.tensor(threads.map(figures_of, examples))

        with threadpool_limits(1, "blas"), Threads(self.setup.threads) as threads:
            return torch.from_numpy(np.mean(threads.map(flat_gradient, examples), 0)), figures

    def held_cost(self) -> float | None:
        """Return the weighted cost of the crops that were held aside, from their real streams."""
        networks = Networks(self.config.network, self.tensors())
        with Threads(self.setup.threads) as threads:
            costs = threads.map(
                lambda example: example.weight * cost_of(networks, example), self.held
            )
        return self.ranks.agree(sum(costs)) if self.held else None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Fit what only reads the networks: the lookahead, the error head and the SIREN's prior."""
        network = self.config.network
        is_tuning = self.setup.tuning
        count = min(self.optimiser.count // _STEPS_AN_EXAMPLE, _MOST_EXAMPLES)
        if network.lookahead_hidden and not is_tuning and count >= _FEWEST_FOR_LOOKAHEAD:
            for _ in range(_LOOKAHEAD_ROUNDS):
                tensors = tensors | self._lookahead(tensors, count // _LOOKAHEAD_ROUNDS)
        if network.error_hidden and (count >= _FEWEST_TO_TUNE or not is_tuning):
            tensors = tensors | self._error_head(tensors, max(count, 1))
        return tensors | self._siren_prior(tensors, go_on)

    def _lookahead(self, tensors: Tensors, count: int) -> Tensors:
        """Return the lookahead's tensors, fitted to this many draws."""
        networks = Networks(self.config.network, tensors)
        samples = Samples(list)
        for _ in range(count):
            for example in self._with_references(self.examples.take(), tensors.copy):
                with np.errstate(all="ignore"):  # A fit may diverge.
                    add_samples(samples, networks, example, self.pool.rng)
        return fitted_lookahead(tensors, samples, count, self.pool.rng)

    def _error_head(self, tensors: Tensors, count: int) -> Tensors:
        """Return the error head's tensors, fitted to this many examples."""
        networks = Networks(self.config.network, tensors)
        samples = []
        for _ in range(count):
            examples = self.examples.take(mapped_share=0.5)
            planes, canvas = self._with_references(examples, tensors.copy)[0]
            level = run_context_model(networks, canvas, search_of(planes, canvas), Threads())
            samples.append(error_examples(level, planes, self.pool.rng))
        return fitted_head(tensors, samples, self.pool.rng)

    def _siren_prior(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Return the tensors of the SIREN's deviations, fitted for as long as `go_on` allows."""
        networks = Networks(self.config.network, tensors)

        def pixels_at(crop: Picture, share: float) -> Pixels:
            """Return the SIREN's points of a crop coded this far along the range of steps."""
            planes, canvas = Example.of(crop, step_index_at(share))
            level = run_context_model(networks, canvas, search_of(planes, canvas), Threads())
            return pixels_of(level, planes.__getitem__, Threads())

        return fitted_deviations(
            networks.siren,
            pixels_at,
            self.setup,
            go_on,
            area_scale=_SIREN_AREA_SCALE,
            most_rounds=_MOST_ROUNDS,
            most_std=most_deviations(networks.siren.shape),
        )

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands, as its file would hold it."""
        learned = {name: weight.cpu().numpy().copy() for name, weight in self.weights.items()}
        return self.start | learned
