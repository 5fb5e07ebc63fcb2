"""The photo codec's kernels agree with its model in torch, and their gradients with autograd.

The two engines would quantise a picture a little differently, and then drift apart. So the kernels
code it first, and the model is made to take the same quantised values.
"""

import gc
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CPU, PINNED, photo
from torch.overrides import TorchFunctionMode

import bayesinr
from bayesinr.codecs.loading import load_config
from bayesinr.codecs.photo.architecture import learned_tensors
from bayesinr.codecs.photo.arithmetic import SCALES, UNIT, quantise_rows, snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.learning.growth import grown
from bayesinr.codecs.photo.learning.lookahead import Samples, add_samples, fitted_lookahead
from bayesinr.codecs.photo.learning.weights import search_of, weight_gradients
from bayesinr.codecs.photo.model import context, cost
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.cost import Learning, Quantiser, Refining, error_nats, forward
from bayesinr.codecs.photo.model.lookahead import shifts_of
from bayesinr.codecs.photo.model.synthesis import picture_of
from bayesinr.codecs.photo.networks import Networks, networks_of
from bayesinr.codecs.photo.pooling import box_sums
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import measure_rate_distortion
from bayesinr.codecs.photo.reference import reference_of
from bayesinr.codecs.photo.refine import unseen_gradient
from bayesinr.codecs.photo.step_map import FLAT, StepMap, cells_of
from bayesinr.codecs.photo.synthesis import Tile, tile_windows
from bayesinr.codecs.photo.train import PhotoTrainer, cost_of
from bayesinr.entropy.symbols import CERTAIN, TABLES
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.kernels.backprop import LearningNetwork
from bayesinr.kernels.network import LIMIT
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


class Case(NamedTuple):
    """A prior's networks, and a picture to code with them."""

    networks: Networks
    planes: np.ndarray
    canvas: Canvas

    def weights(self):
        """Return a copy of the prior's tensors, for the model in torch."""
        return {name: torch.tensor(tensor) for name, tensor in self.networks.tensors.items()}


def make_case(prior, height, width, *, colour=True, has_map=False, has_reference=False):
    """Return a crop of a photo, with a random step map or a partly moved reference if asked."""
    prior = bayesinr.load_prior(prior)
    planes = planes_of(Picture(pixels=photo(height, width)[..., : 3 if colour else 1]))
    rng = np.random.default_rng(0)
    cells = rng.integers(-3, 4, cells_of(height, width, 3))
    level_weights = rng.integers(-6, 7, (6, 2))
    step_map = StepMap(3, cells, level_weights) if has_map else FLAT
    canvas = Canvas(height, width, colour, 1000, step_map)
    if prior.network.skip_blocks:  # A faint half has blocks to skip.
        planes[:, : width // 2] *= 0.05
    if has_reference:
        earlier = planes + rng.normal(0, 2, planes.shape).astype("f4")
        earlier[height // 2 :] = np.roll(earlier[height // 2 :], 3, 1)
        canvas = canvas._replace(reference=reference_of(earlier, 1000, colour=colour))
    return Case(networks_of(prior), planes, canvas)


CASES = {
    "two tiles": lambda: make_case("photo1", 45, 270),
    "grey": lambda: make_case("photo1", 38, 27, colour=False),
    "step map": lambda: make_case("photo2", 75, 54, has_map=True),
    "narrow network": lambda: make_case(PINNED / "user.safetensors", 21, 34),
    "skips": lambda: make_case("photo3", 53, 141),
    "reference": lambda: make_case("photo3", 91, 78, has_map=True, has_reference=True),
    "grey reference": lambda: make_case("photo3", 70, 85, colour=False, has_reference=True),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


def rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values)))))


class RecordingSearch(TrellisSearch):
    """The kernels' quantiser, which keeps its means, offsets, quantisers and targets by band."""

    def __init__(self, case):
        pyramid = analyse(case.planes)
        super().__init__(pyramid, case.canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
        self.records = [[np.zeros((4, *band.shape), "f4") for band in bands] for bands in pyramid]

    def code(self, location, coded):
        super().code(location, coded)
        record = self.records[location.level][location.band].reshape(4, -1, 3)
        arrays = (coded.mean, coded.offsets, coded.quantisers, coded.targets)
        record[:, location.band_indices, location.colours] = arrays


def code_with_kernels(case):
    """Return the finest level as the kernels code it, and the record of their choices."""
    search = RecordingSearch(case)
    return run_context_model(case.networks, case.canvas, search, Threads()), search


class Replaying:
    """Makes one of the model's quantisers take the kernels' choices in place of its own search."""

    def __init__(self, search):
        pyramid = [[torch.tensor(band)[None] for band in bands] for bands in search.pyramid]
        super().__init__(pyramid, Batch.of([search.canvas], CPU))
        self.records = search.records
        self.mean_errors = []  # How far the model's means were from the kernels', in scales.
        self.target_errors = []  # The same for the targets that the lookahead shifted, in steps.

    def recorded(self, slot):
        """Return the kernels' means, offsets, quantisers and targets for some coefficients."""
        return [
            slot.of(torch.from_numpy(band)[None]) for band in self.records[slot.level][slot.band]
        ]

    def targets(self, slot, wanted, mean, parameters):
        model_targets = super().targets(slot, wanted, mean, parameters)
        *_, kernel_targets = self.recorded(slot)
        self.target_errors.append((model_targets - kernel_targets)[:, slot.valid[0] > 0].flatten())
        return torch.where(slot.valid > 0, kernel_targets, model_targets)

    def choose(self, slot, wanted, mean, parameters):
        kernel_mean, offset, quantiser, _ = self.recorded(slot)
        errors = (mean - kernel_mean) / context.scale_of(parameters[0])
        self.mean_errors.append(errors[:, slot.valid[0] > 0].flatten())
        return context.Decoded(kernel_mean + offset, offset, quantiser)


class ReplayedRefining(Replaying, Refining):
    """For the gradient with respect to the coefficients."""


class ReplayedLearning(Replaying, Learning):
    """For the gradient with respect to the weights."""


def model_cost(case, weights, quantiser):
    """Return the picture's whole cost by the model in torch, as a scalar with a gradient."""
    picture = forward(weights, case.networks.network, quantiser)
    return (
        quantiser.cost + error_nats(picture, torch.from_numpy(case.planes), quantiser.batch)
    ).sum()


def test_the_kernels_and_the_model_agree(case):
    level, search = code_with_kernels(case)
    weights, network = case.weights(), case.networks.network
    quantiser = ReplayedRefining(search)
    with torch.no_grad():
        rough, state = context.walk(weights, network, quantiser.batch, quantiser)
        picture = picture_of(weights, network, rough, state, quantiser.batch)[0].numpy()
    assert rms(torch.cat(quantiser.mean_errors)) < 0.03
    assert rms(torch.cat(quantiser.target_errors)) < 0.01
    kernel_state = level.grid.view(level.state)[..., : network.channels] / UNIT
    assert rms(kernel_state - state[0].numpy()) < 0.03
    for window in tile_windows(level):
        tile = Tile(level, window)
        in_steps = tile.reconstruct(coded_siren(case.networks)) / case.canvas.step
        assert rms(in_steps.transpose(1, 2, 0) - picture[tile.pixels]) < 0.02


# Two gradients agree only if the same hidden units are active. So for the next two tests, the model
# rounds its weights and its activations as the format says, and rounding has a slope of 1.


def round_layer(matrices, bias=None):
    """Round the weights of one layer in place. It reads the inputs of all the `matrices`."""
    rows = [matrix.flatten(1) for matrix in matrices]
    bias = torch.zeros(len(rows[0])) if bias is None else bias.view(-1)
    layer = quantise_rows(torch.hstack(rows).numpy(), bias.numpy()[:, None] * UNIT)
    parts = torch.tensor(layer.matrix).split([part.shape[1] for part in rows], 1)
    for matrix, part in zip(matrices, parts, strict=True):
        matrix[:] = part.reshape(matrix.shape)
    bias[:] = torch.tensor(layer.bias / UNIT)


def rounded_weights(case):
    """Return the prior's tensors for the model, rounded wherever the kernels hold integers."""
    weights = case.weights()
    prefixes = ("context.", "coarse.")
    if case.networks.network.integer_synthesis:
        prefixes += ("synthesis.blocks.", "synthesis.head.")
        stem = [weights["synthesis.from_state.weight"], weights["synthesis.from_picture.weight"]]
        round_layer(stem, weights["synthesis.from_state.bias"])
    for name, weight in weights.items():
        if name.endswith("levels"):
            weight[:] = nearest_activation(weight)
        elif name.startswith(prefixes) and name.endswith(("weight", "cross")):
            round_layer([weight], weights.get(name.removesuffix("weight") + "bias"))
    return weights


def nearest_activation(x):
    return (x * UNIT).round() / UNIT


def with_value(x, value):
    """Return `value`, with the gradient of `x`."""
    return x + (value - x).detach()


def tabled_probability(logit):
    """Return the range coder's probability for a logit, with no gradient."""
    table = torch.tensor(TABLES.yes / CERTAIN, dtype=logit.dtype)
    return table[((logit.detach() * UNIT).round().long() + 2048) // 8]


class RoundedOperations(TorchFunctionMode):
    """Within this, torch's layers, limits, sigmoids and 3x3 means give what the kernels' do."""

    def __init__(self, weights, *, integer_synthesis, limits_stop_gradient):
        super().__init__()
        self.integer_synthesis = integer_synthesis
        self.limits_stop_gradient = limits_stop_gradient
        # The layers whose outputs are rounded at once: the context model's, and any in synthesis
        # that are added to its activations.
        self.rounded_layers = {
            id(weight)
            for name, weight in weights.items()
            if name.startswith(("context.", "coarse."))
            or (integer_synthesis and name.startswith("synthesis.") and "project" in name)
        }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.hardtanh and kwargs["max_val"] == LIMIT / UNIT:
            return self.limited(args[0], kwargs["min_val"])
        if function is torch.Tensor.sigmoid:
            probability = tabled_probability(args[0])
            return with_value(args[0] * probability * (1 - probability), probability)
        result = function(*args, **(kwargs or {}))
        if function in (torch.addmm, F.linear) and id(args[1]) in self.rounded_layers:
            return with_value(result, nearest_activation(result))
        if function is F.avg_pool2d and args[1] == 3 and self.integer_synthesis:
            sums = box_sums(args[0].detach().numpy().transpose(2, 3, 0, 1))
            return with_value(result, torch.tensor(sums / 9).permute(2, 3, 0, 1))
        return result

    def limited(self, x, low):
        """Return `x` as an activation of at least `low`. A `low` of 0 makes it a hidden unit."""
        rounded = nearest_activation(x).clamp(low, LIMIT / UNIT)
        is_hidden_unit = low == 0
        if is_hidden_unit or self.limits_stop_gradient:
            x = x * (rounded.abs() < LIMIT / UNIT)
        if is_hidden_unit:
            x = x * (rounded > 0)
        return with_value(x, rounded)


@pytest.fixture
def tabled_functions(monkeypatch):
    """Give the model the kernels' values for the four of its functions that they round or table."""

    def squash(x, unrounded=context.squash):
        squashed = unrounded(x)
        return with_value(squashed, nearest_activation(squashed))

    def scale_of(log_scale, unrounded=context.scale_of):
        rows = (log_scale.detach() * UNIT).round().long() + LIMIT
        return with_value(unrounded(log_scale), torch.tensor(SCALES, dtype=log_scale.dtype)[rows])

    def index_nats(parameters, offset, quantiser, unrounded=cost.index_nats):
        logits = with_value(parameters[1:], tabled_probability(parameters[1:]).logit())
        return unrounded(torch.cat([parameters[:1], logits]), offset, quantiser)

    def unlift(bands, unrounded=context.unlift):
        arrays = [band.detach().numpy() for band in bands]  # Torch may fuse a sum and a product.
        unrounded(arrays)
        for array in arrays:
            snap_to_grid(array)

    monkeypatch.setattr(context, "squash", squash)
    monkeypatch.setattr(context, "scale_of", scale_of)
    monkeypatch.setattr(context, "unlift", unlift)
    monkeypatch.setattr(cost, "scale_of", scale_of)
    monkeypatch.setattr(cost, "index_nats", index_nats)


def backpropagate_rounded_model(case, weights, quantiser, *, limits_stop_gradient):
    """Have autograd find the gradient of the picture's cost, with the kernels' rounding."""
    rounding = RoundedOperations(
        weights,
        integer_synthesis=case.networks.network.integer_synthesis,
        limits_stop_gradient=limits_stop_gradient,
    )
    with rounding:
        total = model_cost(case, weights, quantiser)
    total.backward()


@pytest.mark.usefixtures("tabled_functions")
def test_the_written_gradient_is_autograds(case):
    _, search = code_with_kernels(case)
    quantiser = ReplayedRefining(search)
    backpropagate_rounded_model(case, rounded_weights(case), quantiser, limits_stop_gradient=False)
    gradients = unseen_gradient(search, case.planes, case.networks, coded_siren(case.networks))
    for bands, probes in list(zip(gradients, quantiser.probes, strict=True))[:4]:
        for gradient, probe in zip(bands, probes[1:], strict=True):
            assert rms(gradient - probe.grad[0].numpy()) < 0.03 * rms(probe.grad)


@pytest.mark.usefixtures("tabled_functions")
def test_the_gradient_by_every_weight_is_autograds(case):
    network = case.networks.network
    _, search = code_with_kernels(case)
    weights = rounded_weights(case)
    learned = {name: weights[name].requires_grad_() for name in learned_tensors(network)}
    backpropagate_rounded_model(case, weights, ReplayedLearning(search), limits_stop_gradient=True)
    gradients = weight_gradients(network, case.networks.tensors, search, case.planes)
    assert gradients.keys() == learned.keys()
    for name, weight in learned.items():
        expected = np.zeros(weight.shape) if weight.grad is None else weight.grad.numpy()
        assert rms(gradients[name] - expected) <= 0.05 * rms(expected), name


def test_the_models_own_search_costs_what_the_kernels_does_for_each_of_a_batch():
    case = make_case("photo2", 150, 131)
    examples = [
        Example(
            planes_of(Picture(pixels=photo(150, 131, top))), case.canvas._replace(step_index=index)
        )
        for top, index in ((0, 900), (150, 1100), (300, 1000))
    ]
    batch = Batch.of([example.canvas for example in examples], CPU)
    planes = torch.tensor(np.array([example.planes for example in examples]))
    quantiser = Quantiser(analyse(planes), batch)
    pictures = forward(case.weights(), case.networks.network, quantiser)
    model_costs = quantiser.nats + error_nats(pictures, planes, batch)
    kernel_costs = [cost_of(case.networks, example) for example in examples]
    np.testing.assert_allclose(model_costs.numpy(), kernel_costs, rtol=0.015)


def test_a_grown_prior_starts_as_the_equal_of_the_small_one():
    config, small = load_config("photo2"), bayesinr.load_prior("photo1")
    network = config.network.model_copy(update={"channels": 56, "siren_hidden": 32})
    tensors = grown(config.model_copy(update={"network": network}), small)
    example = Example.of(Picture(pixels=photo(96, 96)), 950)
    before = cost_of(networks_of(small), example)
    assert cost_of(Networks(network, tensors), example) == pytest.approx(before, 1e-3)
    for change in ({"synthesis_blocks": 2}, {"coarse_channels": 32}):
        network = config.network.model_copy(update=change)
        with pytest.raises(bayesinr.ConfigError, match="smaller"):
            grown(config.model_copy(update={"network": network}), small)


@pytest.mark.slow
def test_no_sine_of_a_fitted_prior_is_free_to_become_noise():
    """Such a sine's slope made refinement give larger and worse files."""
    shipped = bayesinr.load_prior("photo2")
    shape, deviations = networks_of(shipped).siren.shape, shipped.tensors["prior_std"].copy()
    for layer in shape.layers(deviations)[:2]:
        layer[:, 0] = 8
    start = replace(shipped, tensors=shipped.tensors | {"prior_std": deviations})
    pool = Pool([Picture(pixels=photo(128, 128))], lambda x: [x], np.random.default_rng(0))
    trainer = PhotoTrainer(Setup(shipped.config, start, True, pool, [], Ranks(CPU)))
    checks = iter(range(26))  # One before the crops, one after each of 24, and one round.
    fitted = trainer.finish(trainer.tensors(), lambda: next(checks, None) is not None)
    for tensors in (shipped.tensors, fitted):
        first, second, *_ = shape.layers(tensors["prior_std"] * shape.w0)
        assert first.max() < 3.001 and second.max() < 1.001


@pytest.mark.slow
def test_a_training_step_leaves_nothing_for_the_collector():
    """The program collects seldom, and each step's networks take tens of megabytes."""
    networks, planes, canvas = make_case("photo3", 32, 32)
    arguments = (networks.network, networks.tensors, search_of(planes, canvas), planes)
    weight_gradients(*arguments)
    gc.collect()
    gc.disable()
    try:
        weight_gradients(*arguments)
        assert not any(type(x) is LearningNetwork for x in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_lookahead_learns_refinements_moves_on_a_picture_that_it_never_saw():
    config = load_config("photo3")
    tensors = grown(config, bayesinr.load_prior("photo2"))
    rng = np.random.default_rng(0)
    seen = Samples(list)
    unseen = Samples(list)
    for samples, top, left in ((seen, 0, 0), (seen, 0, 256), (seen, 256, 0), (unseen, 256, 256)):
        example = Example.of(Picture(pixels=photo(256, 256, top, left)), 1000)
        add_samples(samples, Networks(config.network, tensors), example, rng)
    fitted = fitted_lookahead(tensors, seen, 12, rng)
    weights = {name: torch.tensor(tensor) for name, tensor in fitted.items()}
    pairs = [
        (shifts_of(weights, name, torch.tensor(features.T / np.float32(UNIT))).T.numpy(), moves)
        for name, runs in unseen.items()
        for features, moves in runs
    ]
    shifts, moves = (np.concatenate(arrays, None) for arrays in zip(*pairs, strict=True))
    assert rms(shifts - moves) ** 2 < 0.9 * rms(moves) ** 2


@pytest.mark.slow
def test_the_shipped_lookahead_saves_a_percent_of_the_bytes():
    shipped = networks_of(bayesinr.load_prior("photo3"))
    plain = Networks(shipped.network.model_copy(update={"lookahead_hidden": 0}), shipped.tensors)
    examples = [Example.of(Picture(pixels=photo(512, 512, 0, 0)), index) for index in (1000, 1150)]

    def total_nats(networks):
        """Return the examples' total rate, and their total error, both in nats."""
        siren = coded_siren(networks)
        costs = [
            measure_rate_distortion(networks, search_of(*x), siren, x.planes) for x in examples
        ]
        return sum(x.rate_nats for x in costs), sum(x.error_nats for x in costs)

    plain_rate, plain_error = total_nats(plain)
    assert plain_rate + plain_error - sum(total_nats(shipped)) > 0.01 * plain_rate
