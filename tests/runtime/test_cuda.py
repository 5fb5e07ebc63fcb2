"""These tests need a real CUDA GPU. `test_engines.py` runs the same code on the CPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fits import EXAMPLES, photo_trainer, small_fit
from helpers import QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, psnr

import bayesinr
from bayesinr.inr.coders.blocks import BlockCoder
from bayesinr.runtime.graphs import Graphed
from bayesinr.training.log import FitLog
from bayesinr.training.ranks import Ranks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_a_posterior_is_fitted_on_the_gpu(prior):
    pixels = photo(150, 170)
    data = bayesinr.compress(
        pixels, bpp=1, prior=prior, effort="fast" if prior == "siren" else "max", device="cuda"
    )
    assert psnr(bayesinr.decompress(data), pixels) > 26


def test_the_eyes_measure_runs_on_the_gpu():
    pixels = photo(150, 170)
    data = bayesinr.compress(pixels, bpp=1, tune="eye", device="cuda")
    assert psnr(bayesinr.decompress(data, texture=False), pixels) > 26


def test_a_step_and_a_choice_never_wait_for_the_gpu():
    posteriors, blocks = small_fit(torch.device("cuda"))
    beta = torch.ones((), device="cuda")
    blocks = BlockCoder(blocks, beta.device)
    posteriors.step(beta)
    torch.cuda.set_sync_debug_mode("error")
    try:
        posteriors.step(beta)
        chosen = blocks.choose(0, *posteriors.whitened(), posteriors.generator)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert chosen.is_cuda


def test_a_step_of_training_never_waits_for_the_gpu():
    trainer = photo_trainer(Ranks(torch.device("cuda")), uses_torch=True, log=FitLog())
    for _ in range(2):  # The second is recorded, which does wait.
        trainer.learn(EXAMPLES, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.learn(EXAMPLES, 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.optimiser.count == 3


def test_a_graph_follows_its_arguments_and_what_changes_in_place():
    scale = torch.ones((), device="cuda")
    calls = []

    def function(pair, power):
        calls.append(power)
        return [scale * (pair[0] + pair[1]) ** power]

    graphed = Graphed(function)
    results, expected = [], []
    for length, power in [(3, 2), (5, 2), (3, 3)] * 4:
        pair = torch.rand(2, length, device="cuda").unbind()
        scale += 1
        results += graphed(pair, power)
        expected.append(scale * (pair[0] + pair[1]) ** power)
    torch.testing.assert_close(results, expected)
    assert len(calls) == 6  # Each of the three kinds is run once, and recorded once.


def test_a_replayed_step_of_training_gives_the_gradient_of_its_own_examples():
    trainer = photo_trainer(Ranks(torch.device("cuda")), uses_torch=True, log=FitLog())
    first, second = EXAMPLES[:2], EXAMPLES[2:]
    for _ in range(3):
        trainer.learn(first, 0)
    replayed, _ = trainer._by_torch(second)
    trainer._torch_gradient = trainer._torch_gradient.function
    launched, _ = trainer._by_torch(second)
    assert (replayed - launched).norm() < 1e-3 * launched.norm()


@pytest.mark.parametrize("colours", [1, 3])
def test_a_picture_with_a_reference_and_a_focus_is_refined_on_the_gpu(colours):
    first = photo(130, 140)[..., :colours].squeeze()
    second = first.copy()
    second[40:80, 50:100] = second[:40, :50]
    reference = bayesinr.compress(first, quality=60, effort="fast")
    options = {"quality": 60, "reference": reference, "focus": (8, 8, 40, 40)}
    data = bayesinr.compress(second, device="cuda", **options)
    assert len(data) < len(reference)
    assert psnr(bayesinr.decompress(data, reference=reference), second) > 32


def test_batches_of_several_sizes_overlap_on_the_gpu():
    images = [photo(130, 140), photo(140, 130), photo(130, 150), photo(130, 160)]
    files = list(bayesinr.compress_many(images, psnr=33, device="cuda"))
    assert min(map(psnr, images, map(bayesinr.decompress, files))) >= 33


def test_threads_can_share_the_gpu():
    images = [photo(130, 140 + extra) for extra in range(3)]
    with ThreadPoolExecutor(3) as pool:
        files = [*pool.map(lambda x: bayesinr.compress(x, psnr=33, device="cuda"), images)]
    assert min(map(psnr, images, map(bayesinr.decompress, files))) >= 33


FORKING = """
import os, numpy, torch, bayesinr
images = [numpy.zeros((32, 32, 3), "u1")] * 2
for options in ({"lossless": True}, {"quality": 50}, {"quality": 50, "prior": "bayes"}):
    assert all(type(x) is bytes for x in bayesinr.compress_many(images, **options))
if os.fork():
    os._exit(bool(os.wait()[1]))
torch.ones(1, device="cuda")
"""


def test_a_child_can_use_the_gpu_after_its_parent_has_compressed_on_the_cpu():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


@pytest.mark.parametrize("prior", ["photo", "bayes"])
def test_a_batch_on_the_gpu_is_as_small_as_on_the_cpu(prior):
    images = [photo(256, 256, top) for top in (0, 120, 240)]
    costs = []
    for device in ("cpu", "cuda:0"):
        files = [*bayesinr.compress_many(images, prior=prior, device=device)]
        mean = sum(map(psnr, images, map(bayesinr.decompress, files))) / len(files)
        costs.append(sum(map(len, files)) * 1.16**-mean)  # A decibel is about 16% of the bytes.
    assert costs[1] < 1.01 * costs[0]


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_a_prior_fitted_on_a_gpu_works_on_a_cpu(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    images = [photo(130, 130, top) for top in (0, 100, 200)]
    prior = bayesinr.fit_prior(images, tmp_path / "p", config=tmp_path / "c.toml", device="cuda")
    data = bayesinr.compress(photo(), prior=prior, effort="fast", device="cpu")
    assert bayesinr.decompress(data, prior=prior).size == (64, 48)
