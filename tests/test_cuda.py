import pytest
import torch
from helpers import QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, psnr
from test_block_coding import small_fit

import bayesinr
from bayesinr.variational.coders import Candidates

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
    blocks = Candidates(blocks, beta.device)
    posteriors.step(beta)
    torch.cuda.set_sync_debug_mode("error")
    try:
        posteriors.step(beta)
        chosen = blocks.choose(0, *posteriors.whitened(), posteriors.generator)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert chosen.is_cuda


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_a_prior_fitted_on_a_gpu_works_on_a_cpu(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    images = [photo(130, 130, top) for top in (0, 100, 200)]
    prior = bayesinr.fit_prior(images, tmp_path / "p", config=tmp_path / "c.toml", device="cuda")
    data = bayesinr.compress(photo(), prior=prior, effort="fast", device="cpu")
    assert bayesinr.decompress(data, prior=prior).size == (64, 48)
