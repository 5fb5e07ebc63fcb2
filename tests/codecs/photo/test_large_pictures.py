"""A large picture's refinement is rationed, and its posterior is fitted on patches of it."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import by_method, decoded_psnr, photo, psnr, python, save
from PIL import Image

import bayesinr
from bayesinr.codecs.photo import encode, job_encoder, points, refine, refinement_budget
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.front_end import PhotoEncoder
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.recipes import RECIPES
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime import devices
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort
from bayesinr.step_size import ERROR_WEIGHT

SIDE = 128  # Of a window, in these tests.


@pytest.fixture
def rationed(monkeypatch):
    """The default effort has work for three steps in one small window, and fits no posterior."""
    recipe = replace(RECIPES[Effort.DEFAULT], posterior=0, most_work=3 * SIDE**2)
    monkeypatch.setitem(RECIPES, Effort.DEFAULT, recipe)
    monkeypatch.setattr(refinement_budget, "_SIDE", SIDE)


@pytest.mark.usefixtures("rationed")
@pytest.mark.parametrize(
    ("windows_of_work", "expected"),
    [(0.9, {}), (1, {2: 1}), (4, {2: 3, 0: 1}), (100, {2: 3, 0: 3})],
)
def test_the_busiest_window_gets_the_most_steps_and_a_flat_one_none(windows_of_work, expected):
    canvas = Canvas(SIDE, 4 * SIDE, True, 1000)
    planes = np.zeros((SIDE, 4 * SIDE, 3), np.float32)
    noise = np.random.default_rng(0).normal(0, canvas.step, (SIDE, SIDE // 4, 3))
    planes[:, 48:80] = 1.5 * noise
    planes[:, 2 * SIDE + 48 : 2 * SIDE + 80] = 40 * noise
    allotments = refinement_budget.allot_steps(
        analyse(planes), canvas, work=windows_of_work * SIDE**2, most_steps=3
    )
    steps = [(columns.start // SIDE, count) for (_, columns), _, count in allotments]
    assert steps == list(expected.items())


@pytest.mark.slow
@pytest.mark.usefixtures("rationed")
def test_a_rationed_picture_takes_one_pass_and_beats_the_fast_effort(monkeypatch):
    pixels = photo(SIDE, 2 * SIDE)
    fast = by_method(pixels, quality=60)
    passes = []

    def counted(*arguments):
        passes.append(arguments)
        return run_context_model(*arguments)

    monkeypatch.setattr(job_encoder, "run_context_model", counted)
    default = by_method(pixels, quality=60, effort="default")
    assert len(passes) == 1
    # A decibel is worth about 16% of the bytes.
    psnr_gain = decoded_psnr(pixels, default) - decoded_psnr(pixels, fast)
    assert len(default) / 1.16**psnr_gain < 0.99 * len(fast)


@pytest.mark.slow
@pytest.mark.usefixtures("rationed")
@pytest.mark.parametrize("target", [{"bytes": 3000}, {"psnr": 35}, {"bytes": 3000, "tune": "eye"}])
def test_a_rationed_picture_meets_its_target_alike_on_any_threads(target, monkeypatch):
    pixels = photo(SIDE, 2 * SIDE)
    files = set()
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        files.add(bayesinr.compress(pixels, device="cpu", **target))
    for data in files:
        assert len(data) <= target.get("bytes", len(data))
        assert decoded_psnr(pixels, data) >= target.get("psnr", 28)
    # The eye's metric runs in torch, whose sums depend on its threads.
    assert len(files) == 1 or "tune" in target


@pytest.mark.usefixtures("rationed")
def test_a_rationed_refinement_that_does_harm_is_given_up(monkeypatch):
    def harm(refiner, pictures, *arguments):
        for target, *_ in pictures:
            target += np.random.default_rng(0).normal(0, 30, target.shape).astype(np.float32)

    pixels = photo(SIDE, 2 * SIDE)
    refined = by_method(pixels, quality=60, effort="default")
    monkeypatch.setattr(refine.Refiner, "refine", lambda *arguments: None)
    plain = by_method(pixels, quality=60, effort="default")
    monkeypatch.setattr(refine.Refiner, "refine", harm)
    assert by_method(pixels, quality=60, effort="default") == plain != refined


@pytest.mark.usefixtures("rationed")
def test_the_tiles_of_a_picture_share_its_work(monkeypatch):
    works = []
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", SIDE**2)
    monkeypatch.setattr(PhotoEncoder, "tile_side", SIDE)
    monkeypatch.setattr(encode, "allot_steps", lambda *_, work, **__: works.append(work) or [])
    by_method(photo(SIDE, 3 * SIDE, left=0), quality=50, effort="default")
    assert len(works) > 1
    assert sum(works) == pytest.approx(3 * SIDE**2, rel=0.1)  # The tiles overlap a little.


@pytest.mark.parametrize("size", [(255, 301), (21, 2999), (2999, 21)])
def test_the_points_of_patches_stand_for_the_whole_picture(size, monkeypatch):
    planes = np.random.default_rng(0).normal(0, 20, (*size, 3)).astype(np.float32)
    canvas = Canvas(*size, True, 1000)
    search = TrellisSearch(analyse(planes), canvas, Threads(), states=8, error_weight=ERROR_WEIGHT)
    networks = networks_of(bayesinr.load_prior("photo"))
    level = run_context_model(networks, canvas, search, Threads())

    def error_nats():
        pixels = points.pixels_of(level, planes.__getitem__, Threads())
        return (pixels.nats * pixels.targets**2).sum(), len(pixels.targets)

    whole_nats, whole_count = error_nats()
    monkeypatch.setattr(points, "_PATCH_PIXELS", 2**14)
    monkeypatch.setattr(points, "_PATCH_POINTS", 2**12)
    monkeypatch.setattr(points, "_PATCH_SIDE", 16)
    nats, count = error_nats()
    assert whole_count == planes[..., 0].size
    assert count == pytest.approx(2**12, rel=0.01)
    assert nats == pytest.approx(whole_nats, rel=0.05)


TORCH_AT_EACH_PASS = """
import dataclasses, sys, bayesinr
from bayesinr.codecs.photo import job_encoder, recipes
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime import devices
recipes.RECIPES["default"] = dataclasses.replace(recipes.RECIPES["default"], most_work=1)
devices._device_files = lambda: []
def noted(*arguments, real=job_encoder.run_context_model):
    print("torch" in sys.modules)
    return real(*arguments)
job_encoder.run_context_model = noted
bayesinr.compress(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Only torch can tell of a GPU there.")
def test_torch_takes_no_memory_during_the_pass_of_a_large_picture():
    assert python("-c", TORCH_AT_EACH_PASS, save("photo.png")).stdout.split() == [b"False"]


@pytest.mark.parametrize(
    ("files", "lacks"),
    [(["null", "nvme0"], True), (["null", "nvidiactl"], False), (["kfd"], False), (["dxg"], False)],
)
def test_torch_is_asked_for_a_gpu_wherever_linux_shows_one(files, lacks, monkeypatch):
    monkeypatch.setattr(devices.sys, "platform", "linux")
    monkeypatch.setattr(devices, "_device_files", lambda: files)
    assert devices._lacks_gpu_driver() == lacks


def test_a_coarse_step_goes_roughly_the_way_of_a_whole_one():
    planes = planes_of(Picture(pixels=photo(SIDE, SIDE)))
    pyramid = analyse(planes)
    canvas = Canvas(SIDE, SIDE, True, 1050)
    search = TrellisSearch(pyramid, canvas, Threads(), states=32, error_weight=ERROR_WEIGHT)
    networks = networks_of(bayesinr.load_prior("photo"))
    whole = refine.unseen_gradient(search, planes, networks, coded_siren(networks))
    coarse = refine.coarse_gradient(search, pyramid[0][0], networks)
    assert not np.any(coarse[0])
    for level in (1, 2, 3):
        assert np.corrcoef(np.ravel(whole[level]), np.ravel(coarse[level]))[0, 1] > 0.3


@pytest.mark.slow
@pytest.mark.usefixtures("rationed")
@pytest.mark.parametrize("shape", [(2, 260), (260, 2), (129, 131)])
def test_a_thin_or_odd_grey_picture_can_be_rationed(shape, monkeypatch):
    recipe = replace(RECIPES[Effort.DEFAULT], most_work=2 * shape[0] * shape[1])
    monkeypatch.setitem(RECIPES, Effort.DEFAULT, recipe)
    pixels = np.resize(photo(SIDE, SIDE)[..., 0], shape)
    assert decoded_psnr(pixels, by_method(pixels, psnr=35, effort="default")) >= 35


@pytest.mark.slow
@pytest.mark.usefixtures("rationed")
@pytest.mark.parametrize("options", [(), ("--focus", "20,20,60,60")])
def test_rationed_frames_are_predicted_from_each_other(cli, options):
    frames = [photo(SIDE, 2 * SIDE), photo(SIDE, 2 * SIDE)]
    frames[1][32:96, 150:214] = photo(64, 64, 0, 0)
    for number, frame in enumerate(frames):
        save(f"in/{number}.png", frame)
    arguments = ("--sequence", "--quality", 50, "--device", "cpu", "--json", *options)
    first, second = cli("compress", "in", "-o", "out", *arguments).rows
    assert second["bytes"] < 0.5 * first["bytes"]
    assert cli("decompress", "out", "-o", "back").status == 0
    assert psnr(frames[1], Image.open("back/1.png")) == pytest.approx(second["psnr"], abs=0.01)
