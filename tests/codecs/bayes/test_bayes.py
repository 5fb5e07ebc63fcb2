"""The `bayes` codec meets its targets, spends about its KL, and learns a prior."""

import gc
import math

import numpy as np
import pytest
import torch
from helpers import CPU, QUICK_BAYES, by_method, line_art, photo, psnr, quick, save, save_several
from PIL import Image
from torch.distributions import Normal, kl_divergence

import bayesinr
from bayesinr.codecs.bayes.coarse_field import CoarseField
from bayesinr.codecs.bayes.deblocking import deblock
from bayesinr.codecs.bayes.decode import decode_siren
from bayesinr.codecs.bayes.field_prior import field_prior_of, siren_prior_of
from bayesinr.codecs.bayes.fitting.shortlist import DeviceTileCosts
from bayesinr.codecs.bayes.hyperprior import code_tiles, unrounded_tables
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures
from bayesinr.codecs.bayes.search.gradient import gradient_by_kernels, gradient_by_torch
from bayesinr.codecs.bayes.search.mode_decision import choose_orientations, choose_side_information
from bayesinr.codecs.bayes.search.posterior import tempered_posterior
from bayesinr.codecs.bayes.search.rate_models import Choices
from bayesinr.codecs.bayes.search.refinement import refine_target, sample_field
from bayesinr.codecs.bayes.search.tile_costs import tile_costs_of
from bayesinr.codecs.bayes.synthesis import FieldWeights, synthesise
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.priors.store import read_prior
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads


def made(pixels, **options):
    """The file, and the PSNR of what it decodes to."""
    data = by_method(pixels, **{"prior": "bayes"} | options)
    peak = np.ptp(pixels) if pixels.dtype == np.uint16 else 255
    return data, psnr(pixels, bayesinr.decompress(data, prior=options.get("prior")), float(peak))


def test_faint_steps_are_evened_out_and_edges_are_not():
    step = np.float32(np.arange(300) >= 128)[:, None].repeat(40, 1)
    for height, low, high in ((0.1, 0, 0.2), (10, 0.99, 1.01)):
        deblock(plane := height * step)
        assert low < np.diff(plane, axis=0).max() / height < high


def test_the_prior_is_small():
    assert len(read_prior("bayes").data) < 3_000_000


@pytest.mark.parametrize("grid", [(1, 1), (1, 9), (8, 8), (13, 70), (65, 2)])
def test_the_coarse_field_inverts(grid):
    coarse, means = CoarseField(grid, 16, 3), np.random.default_rng(0).normal(size=(3, *grid))
    weights = coarse.analyse(means)
    assert len(weights) == coarse.size
    np.testing.assert_allclose(coarse.synthesise(weights), means, atol=1e-9)


def test_exact_weights_draw_the_exact_picture_though_the_means_are_off(monkeypatch):
    monkeypatch.setattr("bayesinr.codecs.bayes.synthesis.deblock", lambda plane: None)
    field, planes = (
        field_prior_of(bayesinr.load_prior("bayes")),
        planes_of(Picture(pixels=photo(70, 90))),
    )
    tiled = TiledPictures(tile_costs_of(field), planes.transpose(2, 0, 1)[None], Threads())
    noise = noise_of(120)
    choose_orientations(tiled, [120], noise)
    side = choose_side_information(tiled, 120)
    assert len(np.unique(side.turns)) > 4 and len(np.unique(side.tilts)) > 3
    for error, most in ((0, 0.01), (3, 1)):
        coarse = tiled.ideal_coarse_weights(120) + error * np.cos(np.arange(side.coarse.size))
        weights = FieldWeights(
            coarse, tiled.ideal_tile_weights(side, side.coarse.synthesise(coarse))
        )
        drawn = synthesise(field, side, side.log_variances(field), weights, (70, 90), Threads())
        assert np.abs(drawn.planes.transpose(1, 2, 0) - planes / noise).max() < most


@pytest.mark.parametrize(
    ("side", "budget", "effort"),
    [
        (512, 340, "fast"),
        (32, 132, "default"),
        (100, 41, "fast"),
        (128, 9000, "fast"),
        (160, 2501, "default"),
    ],
)
def test_a_budget_is_filled_to_the_byte(side, budget, effort):
    assert len(made(photo(side, side, 0, 0), bytes=budget, effort=effort)[0]) == budget


@pytest.mark.parametrize(("target", "effort"), [(25, "fast"), (36.5, "default"), (48, "fast")])
def test_a_psnr_is_met_from_just_above(target, effort):
    assert target <= made(photo(128, 128), psnr=target, effort=effort)[1] <= target + 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effort", "most_bytes"), [("fast", 1900), ("default", 1880), ("max", 1828)]
)
def test_the_encoder_gets_no_worse(effort, most_bytes):
    """The sizes when the prior was shipped, and 2% for noise."""
    data, reached = made(photo(192, 192, 40, 130), psnr=33, effort=effort)
    assert len(data) <= most_bytes and reached >= 33


@pytest.mark.parametrize("quality", [20, 50, 90])
def test_a_quality_gives_about_photo_s_psnr(quality):
    pixels = photo(192, 192, 40, 130)
    ours, theirs = (made(pixels, quality=quality, prior=x)[1] for x in ("bayes", "photo1"))
    assert ours == pytest.approx(theirs, abs=0.7)


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((70, 90, 3), (255, 0, 254), np.uint8),
        np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8),
        (255 * (np.indices((64, 64, 3)).sum(0) % 2)).astype(np.uint8),
        line_art(),
        photo(1, 1),
        photo(3, 200)[..., 1],
        photo().sum(2, dtype=np.uint16) * 77,
    ],
    ids=["flat", "noise", "checkerboard", "line art", "one pixel", "thin and grey", "16-bit"],
)
@pytest.mark.parametrize("target", [30, 55, 75])
def test_any_picture_reaches_its_psnr(pixels, target):
    assert made(pixels, psnr=target)[1] >= target


@pytest.mark.slow
def test_the_bits_written_are_about_the_kl_and_info_accounts_for_all(cli):
    (row,) = cli(
        "compress",
        save("a.png", np.vstack([line_art(), photo(160, 160)])),
        "--prior",
        "bayes",
        "--json",
    ).rows
    assert row["kl_bits"] == pytest.approx(row["posterior_bits"], rel=0.08)
    (info,) = cli("info", "a.bin", "--json").rows
    parts = [info[f"{x}_bytes"] for x in ("field", "weights", "side_information", "header")]
    assert sum(parts) == row["bytes"] and min(parts) > 0
    assert parts[0] + parts[1] == row["posterior_bits"] // 8


def test_the_predicted_deviation_follows_the_true_error(cli):
    from bayesinr.bitstream.reader import unpack
    from bayesinr.codecs.bayes.decode import BayesDecoder

    pixels = photo(256, 256, 0, 200)
    data, _ = made(pixels, quality=45)
    decoder = BayesDecoder(bayesinr.load_prior("bayes"))
    predicted = decoder.deviation_by_pixel(unpack(data, 10**6), Threads())
    error = np.mean((np.asarray(bayesinr.decompress(data), float) - pixels) ** 2, 2)
    for part in np.split(np.argsort(predicted, None), 4):
        assert math.sqrt(error.flat[part].mean()) == pytest.approx(
            predicted.flat[part].mean(), rel=0.35
        )
    for prior in ("bayes", "photo1"):
        cli("compress", save(f"{prior}.png"), "--prior", prior, "--effort", "fast")
    assert cli("info", "bayes.bin", "--uncertainty-map", "u.png").status == 0
    assert Image.open("u.png").size == (64, 48)
    assert cli("info", "photo1.bin", "--uncertainty-map", "v.png").refused("photo1.bin", "bayes")


def test_it_is_redrawn_on_any_grid_with_no_tile_edges():
    data, _ = made(photo(150, 80), quality=30)
    own = np.asarray(bayesinr.decompress(data), int)
    tripled = np.asarray(bayesinr.decompress(data, size=(240, 450)), int)
    assert np.abs(tripled[1::3, 1::3] - own).max() <= 1  # These pixels share their centres.
    original = Image.fromarray(photo(150, 80)).resize((240, 450), Image.Resampling.LANCZOS)
    for axis in (0, 1):  # An edge that the original lacks shows as a step in the error.
        steps = np.abs(np.diff(tripled - original, axis=axis)).mean((1 - axis, 2))
        assert steps[47::48].mean() < 1.25 * (steps[41::48].mean() + steps[53::48].mean()) / 2
    for size in ((1, 3), (900, 2), (40, 75)):
        assert bayesinr.decompress(data, size=size).size == size


def drawn_example(height, width):
    prior, planes = bayesinr.load_prior("bayes"), planes_of(Picture(pixels=photo(height, width)))
    field, planes = field_prior_of(prior), planes.transpose(2, 0, 1)
    tiled = TiledPictures(tile_costs_of(field), planes[None], Threads())
    choose_orientations(tiled, [130], noise_of(130))
    siren = decode_siren(siren_prior_of(field.network, prior.tensors), np.zeros(0, np.uint8))
    return tiled, choose_side_information(tiled, 130), planes, siren


def test_the_kernels_gradient_through_the_siren_is_autograds():
    tiled, side, planes, siren = drawn_example(45, 70)
    drawn, _ = sample_field(tiled, side, (45, 70), np.random.default_rng(0))
    ours, theirs = (
        way(drawn, siren, planes / np.float32(noise_of(130)), where)
        for way, where in ((gradient_by_kernels, Threads()), (gradient_by_torch, CPU))
    )
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3)
    assert ours[1] == pytest.approx(theirs[1], rel=1e-4)


def test_the_gradient_lowers_the_cost_of_the_closed_form():
    log, (tiled, side, planes, siren) = [], drawn_example(192, 192)
    refine_target(tiled, side, planes, siren, steps=12, machine=Machine("cpu"), log=log)
    assert np.mean([x.loss for x in log[-4:]]) < 0.997 * log[0].loss


@pytest.mark.parametrize(("share", "fills"), [(0.5, False), (2, False), (0.5, True), (1.5, True)])
def test_beta_holds_the_fields_kl_to_its_bits(share, fills):
    rng = np.random.default_rng(0)
    variance = rng.choice([1.5, 4.0, 60.0], 500)
    values = rng.normal(size=500) * variance**0.5

    def kl(mean, std):
        posterior = Normal(torch.tensor(mean), torch.tensor(std))
        return float(kl_divergence(posterior, Normal(0.0, 1.0)).sum())

    free = kl(values * (variance - 1) ** 0.5 / variance, variance**-0.5)
    found = kl(*tempered_posterior(values, variance, share * free, fills))
    assert found == pytest.approx(free * (share if fills else min(share, 1)), rel=1e-3)


def test_a_device_shortlists_as_the_kernels_do():
    tiled, *_ = drawn_example(96, 96)
    rows = tiled.vectors[:, 0] / np.float32(noise_of(130))
    both_costs = tiled.costs, DeviceTileCosts(tiled.prior, CPU)
    ours, theirs = (x.shortlist(rows, Threads()) for x in both_costs)
    assert np.mean(ours == theirs) > 0.98


def test_the_hyperprior_in_integers_takes_the_bits_that_its_floats_promise():
    tiled, side, *_ = drawn_example(256, 256)
    field, symbols = tiled.prior, side.symbols(tiled.prior)
    code_tiles(coder := RangeCoder(), field.hyperprior, field.activities, 130, symbols)
    data, back = coder.written(), np.zeros_like(symbols)
    code_tiles(RangeCoder(data), field.hyperprior, field.activities, 130, back)
    assert (back == symbols).all()
    last, each = Choices(symbols[:, None], np.array([130])), symbols.reshape(8, -1)
    luma = tiled.costs.rate_model.luma_nats(last, each[0, :, None], each[1, :, None])[:, 0]
    given = np.where(np.arange(field.network.chroma_profiles) == each[4:6].T[..., None], 0, 1e9)
    chroma = tiled.costs.rate_model.choose_chroma(last, each.copy(), given.astype(np.float32))
    nats = luma[np.arange(len(luma)), each[2]].sum() + chroma.sum()
    assert 8 * len(data) == pytest.approx(nats / math.log(2), rel=0.05)


def test_no_entry_of_the_hyperprior_s_table_is_near_a_tie():
    for name, table in unrounded_tables().items():
        assert (np.abs(table % 1 - 0.5) > 1e-12 * np.maximum(table, 1)).all(), name


@pytest.mark.slow
def test_a_fit_from_nothing_learns_and_a_tuned_prior_suits_its_collection(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_BAYES)
    (tmp_path / "none.toml").write_text(
        QUICK_BAYES.replace("steps = 20\nfield", "steps = 1\nfield")
    )
    folder, sizes = save_several(tmp_path / "in", 8, 128, 128), []
    for name in ("none", "c"):
        prior = bayesinr.fit_prior(folder, tmp_path / name, config=tmp_path / f"{name}.toml")
        sizes.append(len(made(photo(128, 128, 380, 380), psnr=33, prior=prior)[0]))
    assert sizes[1] < 0.97 * sizes[0]

    def woven(seed):
        rng = np.random.default_rng(seed)
        y, x = np.indices((128, 128))
        return (128 + rng.uniform(30, 60) * np.sin(1.9 * x + 0.7 * y + rng.uniform(0, 6))).astype(
            np.uint8
        )

    tuned = bayesinr.fit_prior([*map(woven, range(6))], tmp_path / "tuned", start=prior)
    before, after = (len(made(woven(9), psnr=35, prior=x)[0]) for x in (prior, tuned))
    assert after < 0.8 * before


def test_an_encoder_is_freed_without_the_cyclic_collector():
    gc.collect()
    gc.disable()
    try:
        quick(photo(), prior="bayes")
        assert not any(type(x) is TiledPictures for x in gc.get_objects())
    finally:
        gc.enable()
