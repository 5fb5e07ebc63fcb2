"""The kernels against the torch model that training uses, and their gradient against autograd."""

import numpy as np
import pytest
import torch
from helpers import PINNED, photo

import bayesinr
from bayesinr.codecs.photo.arithmetic import UNIT, quantise_rows, snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.latents import Search, Writer
from bayesinr.codecs.photo.model import context
from bayesinr.codecs.photo.model.objective import costs, index_nats, misfit_nats
from bayesinr.codecs.photo.model.synthesis import picture_of
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.refinement.refine import unseen_gradient
from bayesinr.codecs.photo.synthesis import Tile, finish, windows
from bayesinr.codecs.photo.walk import walk
from bayesinr.images.picture import Picture
from bayesinr.images.planes import planes_of
from bayesinr.kernels.network import LIMIT
from bayesinr.kernels.threads import Threads
from bayesinr.settings import ERROR_WEIGHT


class Noted(Search):
    """Keeps the kernels' means and choices, band by band."""

    def __init__(self, planes, canvas):
        super().__init__(analyse(planes), canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
        self.notes = [[np.zeros((4, *x.shape), "f4") for x in bands] for bands in self.pyramid]

    def code(self, slot, coded):
        super().code(slot, coded)
        wanted = self.wanted(slot.level, slot.band, slot.cells)[:, slot.colours]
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

    def code(self, slot, mean, parameters):
        notes = torch.from_numpy(self.noted.notes[slot.level][slot.band])[:, None]
        exact, offset, quantiser, wanted, probe = (
            slot.lattice.split(x)[slot.phase][slot.colours]
            for x in (*notes, self.probes[slot.level][slot.band])
        )
        parameters, value = parameters.transpose(0, 1), exact + offset
        scale = context.scale_of(parameters[0].detach())
        nats = index_nats(parameters, offset, quantiser) + misfit_nats(
            wanted - as_if(mean, exact), scale
        )
        self.cost += (slot.valid * (nats - 2 * ERROR_WEIGHT * probe * (value - wanted))).sum()
        self.misses.append(((mean.detach() - exact) / scale)[:, slot.valid[0] > 0].flatten())
        return context.Decoded(value + probe, offset + probe, quantiser)


def case(prior, height, width, colour):
    prior = bayesinr.load_prior(prior)
    planes = planes_of(Picture(pixels=photo(height, width)[..., : 3 if colour else 1]))
    weights = {name: torch.tensor(x) for name, x in prior.tensors.items()}
    return networks_of(prior), weights, planes, Canvas(height, width, colour, 1000)


def rms(x):
    return float(np.sqrt(np.mean(np.square(np.asarray(x)))))


def both_walks(networks, weights, planes, canvas):
    noted = Noted(planes, canvas)
    level, replayed = walk(networks, canvas, noted, Threads()), Replayed(noted)
    rough, state = context.walk(weights, [canvas], replayed)
    picture = picture_of(weights, networks.network, rough, state, torch.tensor([canvas.step]))
    return level, replayed, state[0], picture[0]


CASES = pytest.mark.parametrize(
    "arguments",
    [
        ("photo1", 45, 270, True),
        ("photo1", 38, 27, False),
        (PINNED / "user.safetensors", 21, 34, True),
    ],
    ids=["two tiles", "grey", "narrow network"],
)


@CASES
def test_the_two_walks_agree(arguments):
    level, replayed, state, picture = both_walks(*case(*arguments))
    siren = coded_siren(level.networks.siren, b"")
    assert rms(torch.cat(replayed.misses)) < 0.03
    assert (
        rms(level.grid.view(level.state)[..., : state.shape[2]] / UNIT - state.detach().numpy())
        < 0.03
    )
    for tile in (Tile(level, window) for window in windows(level)):
        drawn = np.concatenate([finish(x, siren) for x in tile.pieces()], 1)[..., : tile.size[1]]
        assert rms(drawn.transpose(1, 2, 0) - picture[tile.pixels].detach().numpy()) < 0.02


def round_as_the_kernels_do(monkeypatch, weights):
    """So that the same hidden units are open."""

    def rounded(function):
        return lambda *given: as_if(x := function(*given), (x * UNIT).round() / UNIT)

    def limited(x, low=-LIMIT / UNIT):
        whole = (x * UNIT).round().clamp(low * UNIT, LIMIT) / UNIT
        return as_if(x if low else x * (whole > 0), whole)

    def unlift(bands, real=context.unlift):
        real(bands)
        for band in bands:
            snap_to_grid(band.detach().numpy())

    monkeypatch.setattr(context, "_limited", limited)
    monkeypatch.setattr(context, "unlift", unlift)
    monkeypatch.setattr(context, "_squash", rounded(context._squash))
    monkeypatch.setattr(context._Level, "_dense", rounded(context._Level._dense))
    weights["context.levels"].mul_(UNIT).round_().div_(UNIT)
    for name, weight in weights.items():
        if name.startswith("context") and name.endswith(("weight", "cross")):
            bias = weights.get(name.removesuffix("weight") + "bias", 0 * weight[:, :1])
            layer = quantise_rows(weight.numpy(), bias.numpy() * UNIT)
            weight[:], bias[:, 0] = torch.tensor(layer.matrix), torch.tensor(layer.bias / UNIT)


@CASES
def test_the_written_gradient_is_autograds(arguments, monkeypatch):
    networks, weights, planes, canvas = case(*arguments)
    round_as_the_kernels_do(monkeypatch, weights)
    _, replayed, _, picture = both_walks(networks, weights, planes, canvas)
    error = (picture - torch.from_numpy(planes / canvas.step))[..., : 3 if canvas.colour else 1]
    (replayed.cost + ERROR_WEIGHT * error.square().sum()).backward()
    gradients = unseen_gradient(replayed.noted, planes, networks, coded_siren(networks.siren, b""))
    for bands, probes in list(zip(gradients, replayed.probes, strict=True))[:4]:
        for ours, probe in zip(bands, probes[1:], strict=True):
            assert rms(ours - probe.grad[0].numpy()) < 0.03 * rms(probe.grad)


def test_training_counts_the_bits_that_are_written():
    networks, weights, planes, canvas = case("photo1", 120, 120, True)
    writer = Writer(Noted(planes, canvas))
    walk(networks, canvas, writer, Threads())
    cost = costs(weights, networks.network, [canvas] * 2, np.stack([planes] * 2))
    assert (cost.rate / np.log(256)).tolist() == pytest.approx(
        [len(writer.coder.written())] * 2, 0.03
    )
