"""The kernels against a model in torch, and their gradients against autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, PINNED, photo
from reference import context
from reference.objective import index_nats, misfit_nats
from reference.synthesis import picture_of

import bayesinr
from bayesinr.codecs.loading import load_config
from bayesinr.codecs.photo.arithmetic import UNIT, quantise_rows, snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.latents import Search
from bayesinr.codecs.photo.layout import learned_tensors
from bayesinr.codecs.photo.learning.growth import grown
from bayesinr.codecs.photo.learning.lessons import Lesson
from bayesinr.codecs.photo.learning.weights import weight_gradients
from bayesinr.codecs.photo.networks import Networks, networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.refine import unseen_gradient
from bayesinr.codecs.photo.step_map import FLAT, StepMap, cells_of
from bayesinr.codecs.photo.synthesis import Tile, finish, windows
from bayesinr.codecs.photo.train import PhotoTrainer, cost_of
from bayesinr.codecs.photo.walk import walk
from bayesinr.images.picture import Picture
from bayesinr.images.planes import planes_of
from bayesinr.kernels.network import LIMIT
from bayesinr.kernels.threads import Threads
from bayesinr.settings import ERROR_WEIGHT
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


class Noted(Search):
    """Keeps the kernels' means and choices, band by band."""

    def __init__(self, planes, canvas):
        super().__init__(analyse(planes), canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
        self.notes = [[np.zeros((4, *x.shape), "f4") for x in bands] for bands in self.pyramid]

    def code(self, slot, coded):
        super().code(slot, coded)
        wanted = self.wanted(slot)[:, slot.colours]
        notes = self.notes[slot.level][slot.band].reshape(4, -1, 3)
        notes[:, slot.cells, slot.colours] = coded.mean, coded.offsets, coded.quantisers, wanted


def as_if(x, value):
    """With the gradient of `x`."""
    return x + (value - x).detach()


class Replayed:
    """Gives torch the kernels' choices, with a probe on each coefficient for its gradient."""

    def __init__(self, noted):
        self.noted, self.cost, self.misses = noted, 0, []
        self.probes = [
            [torch.zeros(1, *x.shape, requires_grad=True) for x in bands] for bands in noted.pyramid
        ]

    def average(self):
        return torch.from_numpy(self.noted.average())[None]

    def corrected(self, level, bands):
        return bands

    def scale(self, log_scale):
        return context.scale_of(log_scale.detach())

    def code(self, slot, mean, parameters):
        notes = torch.from_numpy(self.noted.notes[slot.level][slot.band])[:, None]
        exact, offset, quantiser, wanted, probe = (
            slot.lattice.split(x)[slot.phase][slot.colours]
            for x in (*notes, self.probes[slot.level][slot.band])
        )
        parameters, value = parameters.transpose(0, 1), exact + offset
        scale = self.scale(parameters[0])
        nats = index_nats(parameters, offset, quantiser) + misfit_nats(
            wanted - as_if(mean, exact), scale
        )
        self.cost += (slot.valid * (nats - 2 * ERROR_WEIGHT * probe * (value - wanted))).sum()
        self.misses.append(
            ((mean.detach() - exact) / scale.detach())[:, slot.valid[0] > 0].flatten()
        )
        return context.Decoded(value + probe, offset + probe, quantiser)


class Learning(Replayed):
    """The cost of training, where no gradient passes through a coefficient."""

    def code(self, slot, mean, parameters):
        return context.Decoded(*(x.detach() for x in super().code(slot, mean, parameters)))

    def corrected(self, level, bands):
        for number, (band, wanted) in enumerate(zip(bands, self.noted.pyramid[level], strict=True)):
            ratios = torch.tensor(self.noted.canvas.map.ratios(level, band.shape[1:3]))
            own = band if number else band / ratios
            wanted = torch.tensor(wanted) / (self.noted.canvas.step * ratios)
            self.cost += ERROR_WEIGHT / 2 * (own - wanted).square().sum()
        return [band.detach() for band in bands]

    def scale(self, log_scale):
        return context.scale_of(log_scale)


def case(prior, height, width, colour, is_mapped=False):
    prior = bayesinr.load_prior(prior)
    planes = planes_of(Picture(pixels=photo(height, width)[..., : 3 if colour else 1]))
    weights = {name: torch.tensor(x) for name, x in prior.tensors.items()}
    rng = np.random.default_rng(0)
    cells, levels = rng.integers(-3, 4, cells_of(height, width, 3)), rng.integers(-6, 7, (6, 2))
    step_map = StepMap(3, cells, levels) if is_mapped else FLAT
    return networks_of(prior), weights, planes, Canvas(height, width, colour, 1000, step_map)


def rms(x):
    return float(np.sqrt(np.mean(np.square(np.asarray(x)))))


def both_walks(networks, weights, planes, canvas, latents=Replayed):
    noted = Noted(planes, canvas)
    level, replayed = walk(networks, canvas, noted, Threads()), latents(noted)
    rough, state = context.walk(weights, networks.network, canvas, replayed)
    picture, ratios = picture_of(weights, networks.network, rough, state, canvas)
    error = (picture[0] - torch.from_numpy(planes / canvas.step)) / ratios[..., None]
    replayed.cost += ERROR_WEIGHT * error[..., : 3 if canvas.colour else 1].square().sum()
    return level, replayed, state[0], picture[0]


CASES = pytest.mark.parametrize(
    "arguments",
    [
        ("photo1", 45, 270, True),
        ("photo1", 38, 27, False),
        ("photo2", 75, 54, True, True),
        (PINNED / "user.safetensors", 21, 34, True),
    ],
    ids=["two tiles", "grey", "step map", "narrow network"],
)


@CASES
def test_the_two_walks_agree(arguments):
    level, replayed, state, picture = both_walks(*case(*arguments))
    siren = coded_siren(level.networks)
    assert rms(torch.cat(replayed.misses)) < 0.03
    assert (
        rms(level.grid.view(level.state)[..., : state.shape[2]] / UNIT - state.detach().numpy())
        < 0.03
    )
    for tile in (Tile(level, window) for window in windows(level)):
        drawn = np.concatenate([finish(x, siren) for x in tile.pieces()], 1)[..., : tile.size[1]]
        assert rms(drawn.transpose(1, 2, 0) - picture[tile.pixels].detach().numpy()) < 0.02


def round_as_the_kernels_do(monkeypatch, weights, limits_stop=False):
    """So that the same hidden units are open."""

    def rounded(function):
        return lambda *given: as_if(x := function(*given), (x * UNIT).round() / UNIT)

    def limited(x, low=-LIMIT / UNIT):
        whole = (x * UNIT).round().clamp(low * UNIT, LIMIT) / UNIT
        x = x * (whole.abs() < LIMIT / UNIT) if limits_stop or not low else x
        return as_if(x if low else x * (whole > 0), whole)

    def unlift(bands, real=context.unlift):
        real(bands)
        for band in bands:
            snap_to_grid(band.detach().numpy())

    monkeypatch.setattr(context, "_limited", limited)
    monkeypatch.setattr(context, "unlift", unlift)
    monkeypatch.setattr(context, "_squash", rounded(context._squash))
    monkeypatch.setattr(context._Level, "_dense", rounded(context._Level._dense))
    for name, weight in weights.items():
        if name.endswith("levels"):
            weight.mul_(UNIT).round_().div_(UNIT)
        if name.startswith(("context", "coarse")) and name.endswith(("weight", "cross")):
            bias = weights.get(name.removesuffix("weight") + "bias", 0 * weight[:, :1])
            layer = quantise_rows(weight.numpy(), bias.numpy() * UNIT)
            weight[:], bias[:, 0] = torch.tensor(layer.matrix), torch.tensor(layer.bias / UNIT)


@CASES
def test_the_written_gradient_is_autograds(arguments, monkeypatch):
    networks, weights, planes, canvas = case(*arguments)
    round_as_the_kernels_do(monkeypatch, weights)
    _, replayed, _, _ = both_walks(networks, weights, planes, canvas)
    replayed.cost.backward()
    gradients = unseen_gradient(replayed.noted, planes, networks, coded_siren(networks))
    for bands, probes in list(zip(gradients, replayed.probes, strict=True))[:4]:
        for ours, probe in zip(bands, probes[1:], strict=True):
            assert rms(ours - probe.grad[0].numpy()) < 0.03 * rms(probe.grad)


@CASES
def test_the_gradient_by_every_weight_is_autograds(arguments, monkeypatch):
    networks, weights, planes, canvas = case(*arguments)
    round_as_the_kernels_do(monkeypatch, weights, limits_stop=True)
    learned = {x: weights[x].requires_grad_() for x in learned_tensors(networks.network)}
    _, replayed, _, _ = both_walks(networks, weights, planes, canvas, Learning)
    replayed.cost.backward()
    ours = weight_gradients(networks.network, networks.tensors, replayed.noted, planes)
    assert ours.keys() == learned.keys()
    for name, weight in learned.items():
        theirs = np.zeros(weight.shape) if weight.grad is None else weight.grad.numpy()
        assert rms(ours[name] - theirs) <= 0.05 * rms(theirs), name


def test_a_grown_prior_starts_as_the_equal_of_the_small_one():
    config, small = load_config("photo2"), bayesinr.load_prior("photo1")
    network = config.network.model_copy(update={"channels": 56, "siren_hidden": 32})
    tensors = grown(config.model_copy(update={"network": network}), small)
    lesson = Lesson.of(Picture(pixels=photo(96, 96)), 950)
    before = cost_of(networks_of(small), lesson)
    assert cost_of(Networks(network, tensors), lesson) == pytest.approx(before, 1e-3)
    for change in ({"synthesis_blocks": 2}, {"coarse_channels": 32}):
        network = config.network.model_copy(update=change)
        with pytest.raises(bayesinr.ConfigError, match="smaller"):
            grown(config.model_copy(update={"network": network}), small)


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
