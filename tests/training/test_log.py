"""`--log` records a fit step by step, and changes nothing else."""

from pathlib import Path

import numpy as np
import pytest
from fits import log_rows
from helpers import QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, save, save_several
from PIL import Image


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "side", "stages"),
    [
        ("photo", 128, {"posterior", "refinement"}),
        ("bayes", 128, {"posterior", "field"}),
        ("siren", 32, {"posterior", "coding"}),
    ],
)
def test_the_log_follows_the_fit_to_the_file_and_changes_nothing(cli, prior, side, stages):
    given = "compress", save("=a.png", photo(side, side)), "--prior", prior, "--quality", 45
    (row,) = cli(*given, "--log", "log.csv", "--json").rows
    *steps, last = log_rows("log.csv")
    assert stages <= {x["stage"] for x in steps} and last["image"] == "'=a.png"
    assert [int(x["step"]) for x in steps] == [*range(len(steps))]
    assert float(last["psnr"]) == pytest.approx(row["psnr"], abs=1e-3)
    assert np.mean([float(x["psnr"]) for x in steps[-3:]]) == pytest.approx(row["psnr"], abs=1.2)
    layers = sum(float(x) for key, x in steps[5].items() if "layer" in key)
    assert layers == pytest.approx(float(steps[5]["kl_bits"]), rel=1e-4)
    cli(*given, "-o", "plain.bin")
    assert Path("plain.bin").read_bytes() == Path("=a.bin").read_bytes()


@pytest.mark.slow
def test_a_log_is_drawn_and_replaces_nothing(cli):
    given = "compress", save("$a$.png", photo(32, 32)), "--prior", "siren", "--effort", "fast"
    assert cli(*given, "--log", "$a$.png", "--force").refused("of its own")
    assert cli(*given, "--log", "none/log.csv").refused("folder")
    assert cli(*given, "--log", "log.png").status == 0
    assert len(Image.open("log.png").getcolors(2**24)) > 100
    assert cli(*given, "-o", "b.bin", "--log", "log.png").refused("log.png")
    assert not Path("b.bin").exists()


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_every_fit_is_logged_and_ends_with_figures_on_held_aside_images(cli, text):
    Path("c.toml").write_text(text)
    ran = cli("fit-prior", save_several("in", 4), "--config", "c.toml", "--log", "log.csv")
    *steps, last = log_rows("log.csv")
    assert (
        f"1 held-aside image, at --effort fast: {float(last['kl_bits']) / 32**2:.3f} bpp" in ran.out
    )
    assert f"{float(last['psnr']):.2f} dB" in ran.out
    assert len(steps) >= 3 and all(float(x[key]) > 0 for x in steps for key in ("loss", "beta"))


@pytest.mark.slow
def test_a_log_replaces_only_an_earlier_log(cli):
    given = "compress", save("a.png"), "--effort", "fast", "--force", "--log"
    mask = save("mask.png", photo()[..., 0]).read_bytes()
    assert cli(*given, "mask.png", "--focus", "mask.png").refused("mask.png", "no earlier log")
    assert cli("fit-prior", ".", "--force", "--log", "mask.png").refused("no earlier log")
    assert Path("mask.png").read_bytes() == mask
    for name in ("log.csv", "log.png") * 2:
        ran = cli(*given, name)
        assert ran.status == 0 and "it has no steps" in ran.err
