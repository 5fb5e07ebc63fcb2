"""Setting a posterior's KL, and seeing it."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, psnr, quick, save, save_several
from PIL import Image

import bayesinr
from bayesinr.inr import coding


def table(path):
    with open(path, newline="") as file:
        return [*csv.DictReader(file)]


@pytest.mark.parametrize(
    ("prior", "side", "bits"), [("bayes", 64, 500), ("bayes", 160, 9000), ("siren", 64, 1600)]
)
def test_a_kl_budget_is_met_and_info_shares_it_out(cli, prior, side, bits):
    given = save("a.png", photo(side, side)), "--prior", prior, "--kl-bits", bits, "--json"
    (row,) = cli("compress", *given).rows
    assert bits <= row["posterior_bits"] < bits + 8
    assert row["kl_bits"] == pytest.approx(bits, rel=0.05)
    (info,) = cli("info", "a.bin", "--json").rows
    parts = [x for key, x in info.items() if key.startswith("kl_budget_")]
    assert parts[0] == row["posterior_bits"] == pytest.approx(sum(parts[1:]), abs=1)
    assert prior == "bayes" or info["kl_budget_siren_layer_4_bits"] > 0


def test_pages_share_a_kl_budget_and_more_bits_give_a_better_picture():
    pages = np.stack([photo(64, 64), photo(64, 64, 300)])
    files = [quick(pages, layout="pages", prior="bayes", kl_bits=x) for x in (2000, 6000)]
    assert 8 * (len(files[1]) - len(files[0])) == pytest.approx(4000, rel=0.2)
    low, high = (psnr(bayesinr.decompress_array(x), pages) for x in files)
    assert high > low + 3


def test_a_kl_budget_is_refused_where_it_would_mislead(cli):
    assert cli("compress", save("a.png"), "--kl-bits", 500).refused("bayes or siren")
    assert cli("compress", "a.png", "--kl-bits", 500, "--bytes", 90).status == 2
    assert cli("compress", "a.png", "--kl-bits", 0, "--prior", "bayes").status == 2


def slow_prior():
    """The published recipe's posterior, which starts far from its prior, with too few steps."""
    changes = {"steps": 60, "refine_steps": 1, "learning_rate": 1e-4, "relative": False}
    changes |= {"std_init": -10.0, "coder": "blocks", "selection": "sample"}
    prior = bayesinr.load_prior("siren")
    config = prior.entry["config"] | {"posterior": changes}
    return replace(prior, entry=prior.entry | {"config": config})


def test_a_posterior_is_annealed_into_its_blocks_or_it_is_said(monkeypatch, recwarn):
    bayesinr.compress(photo(32, 32), prior=slow_prior(), kl_bits=48)
    assert not recwarn
    monkeypatch.setattr(coding, "_ANNEALING_ROUNDS", 0)
    with pytest.warns(bayesinr.LossWarning, match="overran the 48"):
        bayesinr.compress(photo(32, 32), prior=slow_prior(), kl_bits=48)


def test_a_plain_posterior_starts_with_the_deviations_that_the_prior_expects(tmp_path):
    """From `std_init`, each of its 1,123 weights would take several bits."""
    bayesinr.compress(photo(32, 32), prior=slow_prior(), kl_bits=160, log=tmp_path / "log.csv")
    assert float(table(tmp_path / "log.csv")[0]["kl_bits"]) < 320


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
    *steps, last = table("log.csv")
    assert stages <= {x["stage"] for x in steps} and last["image"] == "'=a.png"
    assert [int(x["step"]) for x in steps] == [*range(len(steps))]
    assert float(last["psnr"]) == pytest.approx(row["psnr"], abs=1e-3)
    assert np.mean([float(x["psnr"]) for x in steps[-3:]]) == pytest.approx(row["psnr"], abs=1.2)
    layers = sum(float(x) for key, x in steps[5].items() if "layer" in key)
    assert layers == pytest.approx(float(steps[5]["kl_bits"]), rel=1e-4)
    cli(*given, "-o", "plain.bin")
    assert Path("plain.bin").read_bytes() == Path("=a.bin").read_bytes()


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
    *steps, last = table("log.csv")
    assert (
        f"1 held-aside image, at --effort fast: {float(last['kl_bits']) / 32**2:.3f} bpp" in ran.out
    )
    assert f"{float(last['psnr']):.2f} dB" in ran.out
    assert len(steps) >= 3 and all(float(x[key]) > 0 for x in steps for key in ("loss", "beta"))


def test_a_log_replaces_only_an_earlier_log(cli):
    given = "compress", save("a.png"), "--effort", "fast", "--force", "--log"
    mask = save("mask.png", photo()[..., 0]).read_bytes()
    assert cli(*given, "mask.png", "--focus", "mask.png").refused("mask.png", "no earlier log")
    assert cli("fit-prior", ".", "--force", "--log", "mask.png").refused("no earlier log")
    assert Path("mask.png").read_bytes() == mask
    for name in ("log.csv", "log.png") * 2:
        ran = cli(*given, name)
        assert ran.status == 0 and "it has no steps" in ran.err


def test_a_kl_that_falls_short_is_said_and_gets_fewer_bits(cli):
    given = "compress", "--prior", "siren", "--effort", "fast", "--json", "--kl-bits"
    assert "reached only" in cli(*given, 3000, save("a.png", photo(32, 32))).err
    assert "reached only" not in cli(*given, 800, "a.png", "--force").err
    (row,) = cli(*given, 5000, save("b.png", photo(1, 1))).rows
    assert row["posterior_bits"] < 400


def test_a_siren_fit_that_ends_far_above_its_rate_says_so(cli):
    plain = "relative = false\nstd_init = -10.0\nlearning_rate = 1e-4\n[fit]"
    Path("c.toml").write_text(QUICK_SIREN.replace("[fit]", plain))
    assert "for a rate of 0.5" in cli("fit-prior", save_several("in", 3), "--config", "c.toml").err
