"""A posterior is held to a budget of KL, and a budget that it misses is reported."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fits import log_rows
from helpers import QUICK_SIREN, photo, psnr, quick, save, save_several

import bayesinr
from bayesinr.inr import coding


@pytest.mark.slow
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
    ran = cli("compress", save("a.png"), "--kl-bits", 500, "--prior", "photo")
    assert ran.refused("bayes or siren")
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
    assert float(log_rows(tmp_path / "log.csv")[0]["kl_bits"]) < 320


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
