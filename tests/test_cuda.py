import pytest
import torch
from helpers import QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, psnr

from tests.inr.test_block_coding import small_fit  # isort: skip
from tests.test_engines import EXAMPLES, trainer_on  # isort: skip

import bayesinr
from bayesinr.inr.coders.blocks import BlockCoder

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
    trainer = trainer_on(torch.device("cuda"), True)
    trainer.learn(EXAMPLES, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.learn(EXAMPLES, 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.optimiser.count == 2


@pytest.mark.parametrize("prior", ["photo", "bayes"])
def test_a_batch_on_the_gpu_is_as_small_as_on_the_cpu(prior):
    images, costs = [photo(256, 256, top) for top in (0, 120, 240)], []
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
