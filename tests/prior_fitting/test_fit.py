"""Fitting a prior helps, can be stopped and resumed, and reports what it gained."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    QUICK_PHOTO,
    QUICK_SIREN,
    photo,
    psnr,
    quick,
    save,
    save_several,
    write_config,
)

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.priors.prior import prior_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "steps", "size"), [(QUICK_SIREN, 25, 140), (QUICK_PHOTO, 40, 500)]
)
def test_fitting_helps(cli, text, steps, size):
    images, pixels, psnrs = save_several("in", 8), photo(32, 32), []
    for count in (1, steps):
        path = write_config(re.sub(r"\[fit\]\nsteps = \d+", f"[fit]\nsteps = {count}", text))
        prior = bayesinr.fit_prior(images, f"{count}.safetensors", config=path)
        psnrs.append(
            psnr(bayesinr.decompress(quick(pixels, prior=prior, bytes=size), prior=prior), pixels)
        )
    assert psnrs[1] > psnrs[0] + 0.3


@pytest.mark.slow
def test_ctrl_c_keeps_the_work_and_resume_goes_on(cli):
    calls = iter(range(3))

    def stop_soon(_):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bayesinr.fit_prior(
            save_several("in", 5), config=write_config(QUICK_SIREN), progress=stop_soon
        )
    stopped = bayesinr.load_prior("prior.safetensors")
    assert stopped.history.steps == 2 and stopped.history.seconds_left > 500
    Path("old.bin").write_bytes(quick(photo(8, 8), prior=stopped))
    assert cli("fit-prior", "in").refused("prior.safetensors", "--force")
    assert cli("fit-prior", "in", "--resume").status == 0
    assert bayesinr.load_prior("prior.safetensors").history.steps == 2 + 6
    assert cli("decompress", "old.bin").status == 0  # The prior that it needs was kept.
    assert cli("fit-prior", "in", "--resume", "--config", "photo").refused("another network")
    assert cli("fit-prior", "in", "--resume", "-o", "new").refused("nothing to resume")


@pytest.mark.slow
def test_fine_tuning_learns_a_collection_and_says_what_it_gained(cli):
    rng, shipped = np.random.default_rng(0), bayesinr.load_prior()
    for number in range(14):  # Green is noise, and red and blue are flat: nothing like a photo.
        pixels = np.full((32, 32, 3), 100, np.uint8)
        pixels[..., 1] = rng.integers(60, 200, (32, 32))
        save(f"in/{number}.png", pixels)
    fit = shipped.config.fit.model_copy(update={"steps": 30, "crop": 32, "crops": 2})
    short = shipped.config.model_copy(update={"fit": fit})
    Path("short").write_bytes(prior_bytes(short, shipped.history, shipped.tensors))
    ran = cli("fit-prior", "in", "--from", "short")
    saved, repay = re.search(r"(\d+\.\d)% smaller.* ([\d,]+) images repay", ran.out).groups()
    assert float(saved) > 2 and int(repay.replace(",", "")) > 100


@pytest.mark.slow
def test_the_default_is_to_fine_tune_photo_and_no_gain_is_said(cli):
    save_several(".", 14, 16, 16)
    ran = cli("fit-prior", "--minutes", 1e-6)
    assert "3 held-aside images" in ran.out and "95% interval" in ran.out
    assert "smaller" not in ran.out and "Keep to the prior that you started from" in ran.out
    assert (
        bayesinr.load_prior("prior.safetensors").history.parent == bayesinr.load_prior().hash.hex()
    )


@pytest.mark.slow
def test_no_gain_is_claimed_from_too_few_images(cli):
    ran = cli("fit-prior", save_several("in", 13, 16, 16), "--minutes", 1e-6)
    assert "2 held-aside images, there are too few to tell" in ran.out
    assert "at least 14 images" in ran.out and "%" not in ran.out


@pytest.mark.parametrize("decoded_pixels", [0, 2**25])
def test_copies_of_an_image_count_once(cli, monkeypatch, decoded_pixels):
    monkeypatch.setattr("bayesinr.prior_fitting.duplicates._MOST_DECODED_PIXELS", decoded_pixels)
    for number in range(14):
        save(f"in/{number}.png", photo(16, 16))
    if decoded_pixels:
        save("in/same.bmp", photo(16, 16))
    ran = cli("fit-prior", "in", "--config", write_config(QUICK_SIREN))
    assert "from 1 image in" in ran.out and "No image could be held aside" in ran.out


def test_a_short_run_does_not_wait_for_a_slow_recipe_to_code_images(cli):
    ran = cli("fit-prior", save_several("in", 5, 16, 16), "--config", "paper", "--minutes", 1e-6)
    assert "was not measured" in ran.out and "--minutes 9 or more" in ran.out


def test_even_a_short_fit_trains_the_head_for_its_error(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_PHOTO)
    prior = bayesinr.fit_prior([photo()], tmp_path / "p", config=tmp_path / "c.toml", minutes=1e-4)
    assert prior.tensors["synthesis.errors.project.bias"].all()


@pytest.mark.slow
def test_a_file_made_during_a_fit_still_opens(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_PHOTO)
    path, files = tmp_path / "p.safetensors", set()

    def watch(_):
        if path.exists():
            files.add(quick(photo(), prior=path))

    bayesinr.fit_prior(photo(), path, config=tmp_path / "c.toml", progress=watch)
    assert len(files) > 1
    for data in files:
        (tmp_path / "a.bin").write_bytes(data)
        assert bayesinr.decompress(data, prior=path) == next(
            bayesinr.decompress_many([tmp_path / "a.bin"])
        )


@pytest.mark.slow
def test_a_fit_that_diverges_fails_and_a_flipped_bit_is_found(cli):
    save_several("in", 1, 48, 48)
    Path("in/cut.png").write_bytes(Path("in/0.png").read_bytes()[:500])
    Path("c.toml").write_text(QUICK_PHOTO)
    Path("wild.toml").write_text(
        'kind = "photo"\n[fit]\nsteps = 30\ncrop = 24\ncrops = 1\nlearning_rate = 0.1\n'
        'grown_from = "photo1"'  # From random weights, a wild fit may end no worse by luck.
    )
    ran = cli("fit-prior", "in", "--config", "wild.toml", "-o", "wild.safetensors")
    assert ran.status == 1 and "diverged" in ran.err
    assert cli("fit-prior", "in", "--config", "c.toml").status == 0
    whole = Path("prior.safetensors").read_bytes()
    for place in [*range(0, 900, 7), *range(900, len(whole), 997)]:
        Path("bad").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(bayesinr.PriorError):
            bayesinr.load_prior("bad")


def test_fit_prior_reads_the_linked_folders_that_compress_does(cli):
    save("elsewhere/a.png"), save("in/b.png"), Path("in/link").symlink_to("../elsewhere")
    assert find_images([Path("in")]) == [Path("in/b.png"), Path("in/link/a.png")]
