"""Fitting a `bayes` prior to a collection of pictures, in three stages.

A picture is a linear *field* in tiles, plus a correction from a small network, the *SIREN*.

1. The field's bases and variances are fitted by online EM, in `fitting/online_em.py`.
2. The mean of the SIREN's prior is fitted by gradient descent. It learns from *examples*: crops
   whose field went through the real encoder, so that it sees the errors that files will have.
3. `finish` fits the deviations of the SIREN's prior, by turns with posteriors for a few crops.

Each crop is coded at a *noise index* of its own, which stands for a quality, so that one prior
serves them all. Errors are in units of that noise, so that half of their sum of squares is in nats.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from bayesinr.codecs.bayes.config import BayesConfig
from bayesinr.codecs.bayes.contents import Contents, no_bits
from bayesinr.codecs.bayes.decode import decode_field
from bayesinr.codecs.bayes.field_prior import FieldPrior, siren_prior_of
from bayesinr.codecs.bayes.fitting.initialisation import grow_prior, initial_siren
from bayesinr.codecs.bayes.fitting.online_em import FieldLearner
from bayesinr.codecs.bayes.noise import nearest_noise_index, noise_of, step_index_for_quality
from bayesinr.codecs.bayes.points import Window, pixels_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures, colour_planes
from bayesinr.codecs.bayes.search.mode_decision import choose_orientations, choose_side_information
from bayesinr.codecs.bayes.search.posterior import code_field
from bayesinr.codecs.bayes.search.tile_costs import TileCosts
from bayesinr.codecs.bayes.synthesis import DecodedField
from bayesinr.codecs.bayes.variances import expected_bits
from bayesinr.codecs.loading import as_prior
from bayesinr.image.picture import Picture
from bayesinr.inr.correction.pixels import Pixels
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.forward import run_siren
from bayesinr.kernels.lanes import LANES
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import batch_bytes, on_device
from bayesinr.runtime.threads import Threads
from bayesinr.settings import CPU, Target
from bayesinr.training.deviations import fitted_deviations
from bayesinr.training.pool import random_window
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer

_CROP_SIDE = 128
_STATE_BITS = 12  # Crops are coded with a short trellis state, which is quick to search.

# The field's stage.
_MOST_CROPS_PER_STEP = 1024
_LOGGED_CROPS = 4  # A log's row codes only this many of a step's crops, to save time.
_GPU_BATCH_GAIN = 8  # A GPU's steps take this many times the config's pixels, if its memory allows.
_DEVICE_BYTES_PER_PIXEL = 200

# The SIREN's stage. The oldest examples are dropped beyond either of the first two limits.
_MOST_KEPT_PIXELS = 2**22
_MOST_KEPT_EXAMPLES = 4096
_EXAMPLES_PER_STEP = 32
_USES_PER_EXAMPLE = 6  # Coding an example takes as long as learning from its pixels this often.
_STEPS_PER_ADDED_USE = 50  # The uses start at 1, so the first steps do not all see the same crops.

# The deviations' stage.
_POSTERIOR_POINTS = 2**15  # From each crop.
_POSTERIOR_AREA_SCALE = 3.0  # A crop's error counts as that of a picture this many times its area.
# In more rounds, the noise of the posteriors' steps widens the prior until no posterior repays its
# KL divergence.
_MOST_ROUNDS = 20


class _CodedCrop(NamedTuple):
    """A crop's field as a decoder would have it, and what that costs."""

    field: DecodedField
    rate_nats: float  # The size of its payload.


class _Example(NamedTuple):
    """A coded crop that the SIREN learns from."""

    window: Window
    rate_nats_per_pixel: float
    noise: float  # The noise's standard deviation, in 8-bit levels.


class BayesTrainer(Trainer):
    """The state of one fit of a `bayes` prior, which `fit-prior` drives a step at a time."""

    finishing_share = 0.1
    held_side = 256
    held_pixels = 8 * 256**2

    def __init__(self, setup: Setup) -> None:
        """Start from the setup's prior, or from the one that the config grows, or from nothing."""
        self._setup = setup
        self._config: BayesConfig = setup.config
        network = self._config.network
        fit = self._config.fit
        device = setup.ranks.device

        start = setup.start.tensors if setup.start else None
        is_grown = not start and bool(fit.grown_from)
        if is_grown:
            start = grow_prior(network, as_prior(fit.grown_from), fit.seed)
        self._field_learner = FieldLearner(network, start, fit.seed, setup.ranks, is_grown)
        self._cached_costs: TileCosts | None = None

        self._start_tensors = start or initial_siren(network.shape, fit.seed)
        # Each is (outputs, inputs + 1), the transpose of a layer in a prior's file.
        self._siren_layers = [
            torch.tensor(layer.T, device=device).contiguous().requires_grad_()
            for layer in network.shape.layers(self._start_tensors["prior_mu"])
        ]
        self._optimiser = Soap(self._siren_layers, setup.ranks)
        self._examples: deque[_Example] = deque()
        self._points_owed = 0  # The points that steps have used, less those that examples supplied.

        self._batch_gain = 1
        if device.type != CPU:
            affordable = batch_bytes(device) // (_DEVICE_BYTES_PER_PIXEL * fit.field_pixels)
            self._batch_gain = min(max(affordable, 1), _GPU_BATCH_GAIN)

    def step(self, done: float) -> None:
        """Take one step of the field's fit or the SIREN's. `done` is the share of the run gone."""
        field_share = self._config.fit.field_share
        if done < field_share:
            self._step_field(done / field_share)
        else:
            self._step_siren((done - field_share) / (1 - field_share))

    def held_cost(self) -> float | None:
        """Return the nats of rate plus error on the held-out crops, or None if there are none."""
        if not self._setup.held:
            return None
        rates_and_errors = self._measure(self._setup.held)[:, :2]
        return self._setup.ranks.agree(float(rates_and_errors.sum()))

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands, as its file would hold it."""
        siren_means = torch.cat([layer.detach().T.flatten() for layer in self._siren_layers])
        field_tensors = self._field_learner.tensors()
        return self._start_tensors | field_tensors | {"prior_mu": siren_means.cpu().numpy()}

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Return a checkpoint with the SIREN's deviations fitted for as long as `go_on` allows."""
        network = self._config.network
        costs = TileCosts(FieldPrior.from_tensors(network, tensors))

        def points_of(crop: Picture, quality_share: float) -> Pixels:
            """Return points of a crop that is coded this far along the config's qualities."""
            (noise_index,) = self._noise_indices(np.array([quality_share]))
            field = _code_crop(crop, noise_index, costs).field
            return pixels_of(field, colour_planes(crop), _POSTERIOR_POINTS)

        return tensors | fitted_deviations(
            siren_prior_of(network, tensors),
            points_of,
            self._setup,
            go_on,
            area_scale=_POSTERIOR_AREA_SCALE,
            most_rounds=_MOST_ROUNDS,
        )

    def _step_field(self, done: float) -> None:
        """Take one step of EM on new crops. `done` is the share of this stage that has gone."""
        pixel_count = self._batch_gain * self._config.fit.field_pixels
        crops = self._random_crops(pixel_count, _MOST_CROPS_PER_STEP)
        planes = np.stack([colour_planes(crop) for crop in crops])
        if not any(crop.has_colour for crop in crops):
            planes = planes[:, :1]
        noise_indices = self._random_noise_indices(len(crops))
        if self._setup.log is not None:
            self._setup.log.note("field", self._measure(crops[:_LOGGED_CROPS]))
        with Threads(self._setup.threads) as threads:
            self._field_learner.learn(planes, noise_indices, done, threads, self._setup.uses_torch)
        self._cached_costs = None

    def _step_siren(self, done: float) -> None:
        """Take one gradient step on some examples' points. `done` is the share of this stage."""
        self._add_examples()
        fit = self._config.fit
        rng = self._setup.pool.rng
        device = self._setup.ranks.device

        # Points come in runs of `LANES` pixels along a row.
        runs_per_example = -(-self._batch_gain * fit.siren_points // (_EXAMPLES_PER_STEP * LANES))
        numbers = rng.integers(len(self._examples), size=_EXAMPLES_PER_STEP)
        examples = [self._examples[number] for number in numbers]
        pieces = [
            example.window.points(rng.integers(example.window.run_count, size=runs_per_example))
            for example in examples
        ]
        input_pieces, target_pieces = zip(*pieces, strict=True)
        inputs = on_device(np.hstack(input_pieces), device).T
        targets = on_device(np.hstack(target_pieces), device).T

        with torch.enable_grad():
            loss = (self._run_siren(inputs) - targets).square().mean()
            gradients = torch.autograd.grad(loss, self._siren_layers)
        learning_rate = fit.tuning_learning_rate if self._setup.tuning else fit.learning_rate
        self._optimiser.step(gradients, learning_rate, 1 - done)
        self._optimiser.between_steps()
        if self._setup.log is not None:
            self._setup.log.note("siren", _siren_log_row(examples, loss.detach()))

    def _add_examples(self) -> None:
        """Code as many new crops as one more step of the SIREN needs, and drop the oldest."""
        costs = self._costs()
        self._points_owed += self._batch_gain * self._config.fit.siren_points
        uses = min(_USES_PER_EXAMPLE, 1 + self._optimiser.count // _STEPS_PER_ADDED_USE)
        crops = []
        while self._points_owed > 0:
            crops += self._random_crops(pixel_count=1, most_crops=1)
            self._points_owed -= crops[-1].area * uses
        if not crops:
            return

        crops_and_noises = zip(crops, self._random_noise_indices(len(crops)), strict=True)
        with Threads(self._setup.threads) as threads:
            self._examples += threads.map(lambda pair: _example_of(*pair, costs), crops_and_noises)
        capacity = min(_MOST_KEPT_PIXELS // crops[-1].area, _MOST_KEPT_EXAMPLES)
        while len(self._examples) > capacity:
            self._examples.popleft()

    def _costs(self) -> TileCosts:
        """Return the encoder's view of the field's prior, rounded as a file would hold it."""
        if self._cached_costs is None:
            tensors = self._field_learner.tensors()
            self._cached_costs = TileCosts(FieldPrior.from_tensors(self._config.network, tensors))
        return self._cached_costs

    def _random_crops(self, pixel_count: int, most_crops: int) -> list[Picture]:
        """Return at least one crop, all of one shape, with about this many pixels in all."""
        pool = self._setup.pool
        crops = pool.crops(_CROP_SIDE, pixel_count, most_crops, vary=not self._setup.tuning)
        if max(crops[0].pixels.shape[:2]) == _CROP_SIDE:
            return crops
        # A small picture's crop is all of it. Unless that is shifted, its few tiles would be the
        # same every time, and would be learned by heart.
        return [_shifted(crop, self._config.network.tile // 3, pool.rng) for crop in crops]

    def _noise_indices(self, quality_shares: np.ndarray) -> list[int]:
        """Return the noise indices at these shares, from 0 to 1, along the config's qualities."""
        knots = self._config.fit.qualities
        qualities = np.interp(quality_shares, np.linspace(0, 1, len(knots)), knots)
        step_indices = [step_index_for_quality(Target(quality=quality)) for quality in qualities]
        return [nearest_noise_index(step_index) for step_index in step_indices]

    def _random_noise_indices(self, count: int) -> list[int]:
        """Return noise indices at random places along the config's qualities."""
        return self._noise_indices(self._setup.pool.rng.random(count))

    def _run_siren(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the correction, (..., 3), that the prior's mean gives (..., features) inputs."""
        shape = self._config.network.shape
        layers = [layer.T for layer in self._siren_layers]
        return run_siren(inputs, layers, shape.w0, shape.dim_skip)

    def _measure(self, crops: list[Picture]) -> torch.Tensor:
        """Code some crops, at qualities across the middle of the range, and return (crops, 3).

        A row has the crop's rate in nats, its error in nats, and the mean square error of one of
        its samples, in 8-bit levels.
        """
        noise_indices = self._noise_indices(np.linspace(0.2, 0.7, len(crops)))
        rows = []
        for crop, noise_index in zip(crops, noise_indices, strict=True):
            field, rate_nats = _code_crop(crop, noise_index, self._costs())
            points = Points.of(self._setup.ranks.device, [pixels_of(field, colour_planes(crop))])
            error_nats = float(points.error(self._run_siren(points.inputs)))
            mean_square = 2 * error_nats * noise_of(noise_index) ** 2 / (3 * crop.area)
            rows.append([rate_nats, error_nats, mean_square])
        return torch.tensor(rows, dtype=torch.float64)


def _shifted(crop: Picture, reach: int, rng: np.random.Generator) -> Picture:
    """Return a crop moved at random by up to `reach` pixels each way, mirrored at its edges."""
    height, width, _ = crop.pixels.shape
    padded = np.pad(crop.pixels, ((reach, reach), (reach, reach), (0, 0)), "symmetric")
    return random_window(Picture(pixels=padded, used=crop.used), height, width, rng)


def _code_crop(crop: Picture, noise_index: int, costs: TileCosts) -> _CodedCrop:
    """Code a crop's field on this thread, in the bits that its prior expects, and decode it."""
    planes = colour_planes(crop)
    if not crop.has_colour:
        planes = planes[:1]
    threads = Threads()
    tiled = TiledPictures(costs, planes[None], threads)
    choose_orientations(tiled, [noise_index], noise_of(noise_index))
    side = choose_side_information(tiled, noise_index)
    log_variances = side.log_variances(costs.prior)
    bit_count = round(expected_bits(log_variances))
    coded = code_field(tiled, side, log_variances, bit_count=bit_count, state_bits=_STATE_BITS)

    contents = Contents(side, _STATE_BITS, siren_bits=no_bits(), field_bits=coded.bits)
    payload_bits = len(contents.bits_before_field(costs.prior)) + bit_count
    field = decode_field(costs.prior, contents, planes.shape[1:], threads)
    return _CodedCrop(field, payload_bits * math.log(2))


def _example_of(crop: Picture, noise_index: int, costs: TileCosts) -> _Example:
    """Code a crop's field, and return the example that it gives the SIREN."""
    field, rate_nats = _code_crop(crop, noise_index, costs)
    height, width, _ = crop.pixels.shape
    window = Window(field, colour_planes(crop), range(height), range(width))
    return _Example(window, rate_nats / crop.area, noise_of(noise_index))


def _siren_log_row(examples: list[_Example], loss: torch.Tensor) -> torch.Tensor:
    """Return (1, 3) figures like those of `BayesTrainer._measure`, for a step's typical crop.

    `loss` is the step's mean square error of a sample, in units of the noise.
    """
    area = _CROP_SIDE**2
    rate_nats = area * float(np.mean([example.rate_nats_per_pixel for example in examples]))
    error_nats = 1.5 * area * loss  # Half of the square, in each of three planes.
    noise_variance = math.exp(2 * np.mean([math.log(example.noise) for example in examples]))
    return torch.stack([loss.new_full((), rate_nats), error_nats, noise_variance * loss])[None]
