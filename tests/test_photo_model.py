"""The kernels against the model in torch, and their gradients against autograd."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, PINNED, photo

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
from bayesinr.codecs.photo.model import context, cost, synthesis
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
from bayesinr.kernels.learning import LearningNetwork
from bayesinr.kernels.network import LIMIT
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


class Noted(TrellisSearch):
    """Keeps the kernels' means and choices, band by band."""

    def __init__(self, planes, canvas):
        super().__init__(analyse(planes), canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
        self.notes = [[np.zeros((4, *x.shape), "f4") for x in bands] for bands in self.pyramid]

    def code(self, slot, coded):
        super().code(slot, coded)
        notes = self.notes[slot.level][slot.band].reshape(4, -1, 3)
        notes[:, slot.band_indices, slot.colours] = (
            coded.mean,
            coded.offsets,
            coded.quantisers,
            coded.targets,
        )


def as_if(x, value):
    """With the gradient of `x`."""
    return x + (value - x).detach()


def replaying(kind, noted):
    """A quantiser of the model's that takes the kernels' choices in place of its own search."""

    class Replayed(kind):
        def noted_at(self, slot):
            return [*map(slot.of, torch.from_numpy(noted.notes[slot.level][slot.band])[:, None])]

        def targets(self, slot, *given):
            own, theirs = super().targets(slot, *given), self.noted_at(slot)[3]
            self.strays.append((own - theirs)[:, slot.valid[0] > 0].flatten())
            return torch.where(slot.valid > 0, theirs, own)

        def choose(self, slot, wanted, mean, parameters):
            exact, offset, quantiser, _ = self.noted_at(slot)
            misses = (mean - exact) / context.scale_of(parameters[0])
            self.misses.append(misses[:, slot.valid[0] > 0].flatten())
            return context.Decoded(exact + offset, offset, quantiser)

    pyramid = [[torch.tensor(x)[None] for x in bands] for bands in noted.pyramid]
    quantiser = Replayed(pyramid, Batch.of([noted.canvas], CPU))
    quantiser.noted, quantiser.misses, quantiser.strays = noted, [], []
    return quantiser


def case(prior, height, width, colour, is_mapped=False, refers=False):
    prior = bayesinr.load_prior(prior)
    planes = planes_of(Picture(pixels=photo(height, width)[..., : 3 if colour else 1]))
    weights = {name: torch.tensor(x) for name, x in prior.tensors.items()}
    rng = np.random.default_rng(0)
    cells, levels = rng.integers(-3, 4, cells_of(height, width, 3)), rng.integers(-6, 7, (6, 2))
    step_map = StepMap(3, cells, levels) if is_mapped else FLAT
    canvas = Canvas(height, width, colour, 1000, step_map)
    if prior.network.skip_blocks:
        planes[:, : width // 2] *= 0.05
    if refers:
        earlier = planes + rng.normal(0, 2, planes.shape).astype("f4")
        earlier[height // 2 :] = np.roll(earlier[height // 2 :], 3, 1)
        canvas = canvas._replace(reference=reference_of(earlier, 1000, colour=colour))
    return networks_of(prior), weights, planes, canvas


def rms(x):
    return float(np.sqrt(np.mean(np.square(np.asarray(x)))))


def both_walks(networks, weights, planes, canvas, kind=Refining):
    noted = Noted(planes, canvas)
    level, replayed = run_context_model(networks, canvas, noted, Threads()), replaying(kind, noted)
    rough, state = context.walk(weights, networks.network, replayed.batch, replayed)
    picture = picture_of(weights, networks.network, rough, state, replayed.batch)
    error = error_nats(picture * canvas.step, torch.from_numpy(planes), replayed.batch)
    replayed.cost = (replayed.cost + error).sum()
    return level, replayed, state[0], picture[0]


CASES = pytest.mark.parametrize(
    "arguments",
    [
        ("photo1", 45, 270, True),
        ("photo1", 38, 27, False),
        ("photo2", 75, 54, True, True),
        (PINNED / "user.safetensors", 21, 34, True),
        ("photo3", 53, 141, True),
        ("photo3", 91, 78, True, True, True),
        ("photo3", 70, 85, False, False, True),
    ],
    ids=["two tiles", "grey", "step map", "narrow network", "skips", "reference", "grey reference"],
)


@CASES
def test_the_two_walks_agree(arguments):
    level, replayed, state, picture = both_walks(*case(*arguments))
    siren = coded_siren(level.networks)
    assert rms(torch.cat(replayed.misses)) < 0.03
    assert rms(torch.cat(replayed.strays)) < 0.01
    assert (
        rms(level.grid.view(level.state)[..., : state.shape[2]] / UNIT - state.detach().numpy())
        < 0.03
    )
    for tile in (Tile(level, window) for window in tile_windows(level)):
        drawn = tile.reconstruct(siren) / level.canvas.step
        assert rms(drawn.transpose(1, 2, 0) - picture[tile.pixels].detach().numpy()) < 0.02


def round_synthesis(weights, networks):
    def put(name, matrix, bias=None):
        weights[f"{name}.weight"].flatten(1)[:] = torch.tensor(matrix)
        if bias is not None:
            weights[f"{name}.bias"][:] = torch.tensor(bias / UNIT)

    (stem,), channels = networks.stem.layers, networks.network.channels
    put("synthesis.from_state", stem.matrix[:, :channels], stem.bias)
    patches = stem.matrix[:, channels:].reshape(-1, 4, 4, 3).transpose(0, 3, 1, 2)
    put("synthesis.from_picture", patches.reshape(channels, -1))
    put("synthesis.head", networks.head.layers[0].matrix, networks.head.layers[0].bias)
    for number, block in enumerate(networks.blocks):
        put(f"synthesis.blocks.{number}.mix", block.mix.T)
        for name, layer in zip(("expand", "project"), block.layers, strict=True):
            put(f"synthesis.blocks.{number}.{name}", layer.matrix, layer.bias)


def round_as_the_kernels_do(monkeypatch, weights, networks, limits_stop=False):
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

    def probability(logit):
        table = torch.tensor(TABLES.yes / CERTAIN, dtype=logit.dtype)
        return table[((logit.detach() * UNIT).round().long() + 2048) // 8]

    def sigmoid(x):
        return as_if(x * probability(x) * (1 - probability(x)), probability(x))

    def index_nats(parameters, *indices, real=cost.index_nats):
        logits = as_if(parameters[1:], probability(parameters[1:]).logit())
        return real(torch.cat([parameters[:1], logits]), *indices)

    def scale_of(x, real=context.scale_of):
        rows = (x.detach() * UNIT).round().long() + LIMIT
        return as_if(real(x), torch.tensor(SCALES, dtype=x.dtype)[rows])

    monkeypatch.setattr(context, "scale_of", scale_of)
    monkeypatch.setattr(cost, "scale_of", scale_of)
    monkeypatch.setattr(cost, "index_nats", index_nats)
    monkeypatch.setattr(torch.Tensor, "sigmoid", sigmoid)
    monkeypatch.setattr(context, "limited", limited)
    monkeypatch.setattr(synthesis, "limited", limited)
    monkeypatch.setattr(context, "unlift", unlift)
    monkeypatch.setattr(context, "squash", rounded(context.squash))
    monkeypatch.setattr(context.Level, "_dense", rounded(context.Level._dense))
    if networks.network.integer_synthesis:
        round_synthesis(weights, networks)
        projections = [x for name, x in weights.items() if name.endswith("project.weight")]

        def linear(x, weight, bias, real=synthesis.F.linear):
            is_added = any(weight is other for other in projections)
            return (rounded(real) if is_added else real)(x, weight, bias)

        def pooled(x, side, *rest, real=synthesis.F.avg_pool2d, **options):
            means = real(x, side, *rest, **options)
            if side != 3:
                return means
            sums = box_sums(x.detach().numpy().transpose(2, 3, 0, 1))
            return as_if(means, torch.tensor(sums / 9).permute(2, 3, 0, 1))

        monkeypatch.setattr(synthesis.F, "linear", linear)
        monkeypatch.setattr(synthesis.F, "avg_pool2d", pooled)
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
    round_as_the_kernels_do(monkeypatch, weights, networks)
    _, replayed, _, _ = both_walks(networks, weights, planes, canvas)
    replayed.cost.backward()
    gradients = unseen_gradient(replayed.noted, planes, networks, coded_siren(networks))
    for bands, probes in list(zip(gradients, replayed.probes, strict=True))[:4]:
        for ours, probe in zip(bands, probes[1:], strict=True):
            assert rms(ours - probe.grad[0].numpy()) < 0.03 * rms(probe.grad)


@CASES
def test_the_gradient_by_every_weight_is_autograds(arguments, monkeypatch):
    networks, weights, planes, canvas = case(*arguments)
    round_as_the_kernels_do(monkeypatch, weights, networks, limits_stop=True)
    learned = {x: weights[x].requires_grad_() for x in learned_tensors(networks.network)}
    _, replayed, _, _ = both_walks(networks, weights, planes, canvas, Learning)
    replayed.cost.backward()
    ours = weight_gradients(networks.network, networks.tensors, replayed.noted, planes)
    assert ours.keys() == learned.keys()
    for name, weight in learned.items():
        theirs = np.zeros(weight.shape) if weight.grad is None else weight.grad.numpy()
        assert rms(ours[name] - theirs) <= 0.05 * rms(theirs), name


def batch_costs(networks, weights, cases):
    batch = Batch.of([canvas for _, canvas in cases], CPU)
    planes = torch.tensor(np.array([x for x, _ in cases]))
    picture = forward(weights, networks.network, quantiser := Quantiser(analyse(planes), batch))
    return (quantiser.nats + error_nats(picture, planes, batch)).numpy()


def test_the_models_own_search_costs_what_the_kernels_does_for_each_of_a_batch():
    networks, weights, _, canvas = case("photo2", 150, 131, True)
    cases = [
        (planes_of(Picture(pixels=photo(150, 131, top))), canvas._replace(step_index=index))
        for top, index in ((0, 900), (150, 1100), (300, 1000))
    ]
    real = [
        sum(measure_rate_distortion(networks, search_of(*x), coded_siren(networks), x[0])[:2])
        for x in cases
    ]
    np.testing.assert_allclose(batch_costs(networks, weights, cases), real, rtol=0.015)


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


def test_a_training_step_leaves_nothing_for_the_collector():
    """The program collects seldom, and each step's networks take tens of megabytes."""
    networks, _, planes, canvas = case("photo3", 32, 32, True)
    given = networks.network, networks.tensors, search_of(planes, canvas), planes
    weight_gradients(*given)
    gc.collect()
    gc.disable()
    try:
        weight_gradients(*given)
        assert not any(type(x) is LearningNetwork for x in gc.get_objects())
    finally:
        gc.enable()


def test_a_lookahead_learns_refinements_moves_on_a_picture_that_it_never_saw():
    config = load_config("photo3")
    tensors = grown(config, bayesinr.load_prior("photo2"))
    seen, unseen, rng = Samples(list), Samples(list), np.random.default_rng(0)
    for samples, top, left in ((seen, 0, 0), (seen, 0, 256), (seen, 256, 0), (unseen, 256, 256)):
        example = Example.of(Picture(pixels=photo(256, 256, top, left)), 1000)
        add_samples(samples, Networks(config.network, tensors), example, rng)
    weights = {k: torch.tensor(x) for k, x in fitted_lookahead(tensors, seen, 12, rng).items()}
    pairs = [
        (shifts_of(weights, name, torch.tensor(features.T / np.float32(UNIT))).T.numpy(), moves)
        for name, own in unseen.items()
        for features, moves in own
    ]
    shifts, moves = (np.concatenate(x, None) for x in zip(*pairs, strict=True))
    assert rms(shifts - moves) ** 2 < 0.9 * rms(moves) ** 2


def test_the_shipped_lookahead_saves_a_percent_of_the_bytes():
    own = networks_of(bayesinr.load_prior("photo3"))
    plain = Networks(own.network.model_copy(update={"lookahead_hidden": 0}), own.tensors)
    examples = [Example.of(Picture(pixels=photo(512, 512, 0, 0)), x) for x in (1000, 1150)]
    before, after = (
        np.sum(
            [measure_rate_distortion(x, search_of(*y), coded_siren(x), y.planes) for y in examples],
            0,
        )
        for x in (plain, own)
    )
    assert (before - after)[:2].sum() > 0.01 * before[0]
