import numpy as np
import pytest
import torch
from helpers import PINNED, QUICK_PHOTO, QUICK_SIREN, photo, psnr
from PIL import Image
from test_block_coding import small_fit

import bayesinr
from bayesinr.prior.file import open_prior
from bayesinr.prior.store import find_prior

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("prior", ["photo", "siren"])
@pytest.mark.parametrize("writer", ["cpu", "cuda"])
def test_a_file_decodes_alike_on_both_devices(prior, writer):
    pixels = photo(150, 170)
    data = bayesinr.compress(
        pixels, bpp=1, prior=prior, effort="max" if prior == "photo" else "fast", device=writer
    )
    cpu, cuda = (np.asarray(bayesinr.decompress(data, device=x), int) for x in ("cpu", "cuda"))
    assert np.abs(cpu - cuda).max() <= 1 and psnr(cpu, pixels) > 26


@pytest.mark.parametrize("path", sorted(PINNED.glob("*.bin")), ids=lambda path: path.stem)
def test_pinned_files(path):
    prior = open_prior(find_prior(path.read_bytes(), PINNED))
    back = bayesinr.decompress(path.read_bytes(), prior=prior, device="cuda")
    assert np.abs(np.asarray(back, int) - Image.open(path.with_suffix(".png"))).max() <= 1


def test_a_step_and_a_choice_never_wait_for_the_gpu():
    posteriors, blocks = small_fit(torch.device("cuda"))
    beta = torch.ones((), device="cuda")
    posteriors.step(beta)
    torch.cuda.set_sync_debug_mode("error")
    try:
        posteriors.step(beta)
        chosen = blocks.choose(0, *posteriors.whitened(), posteriors.generator)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert chosen.is_cuda


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO])
def test_a_prior_fitted_on_a_gpu_works_on_a_cpu(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    images = [photo(130, 130, top) for top in (0, 100, 200)]
    prior = bayesinr.fit_prior(images, tmp_path / "p", config=tmp_path / "c.toml", device="cuda")
    data = bayesinr.compress(photo(), prior=prior, effort="fast", device="cpu")
    assert bayesinr.decompress(data, prior=prior, device="cpu").size == (64, 48)
