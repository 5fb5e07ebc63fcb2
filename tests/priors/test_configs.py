"""A config is found by its name, and a wrong key or value in one is named."""

import pytest
from helpers import (
    QUICK_SIREN,
    ROOT,
    write_config,
)

import bayesinr
from bayesinr.codecs.loading import load_config
from bayesinr.priors.families import stems_by_name


@pytest.mark.parametrize(
    "name",
    ["photo1", "photo2", "photo3", "bayes1", "bayes-cifar10", "siren", "siren-cifar10", "paper"],
)
def test_shipped_configs_are_found_by_name(name):
    assert load_config(name) == load_config(ROOT / "configs" / f"{name}.toml")


@pytest.mark.parametrize(("family", "newest"), [("photo", "photo3"), ("bayes", "bayes2")])
def test_a_family_means_its_newest_config_as_it_does_its_newest_prior(family, newest):
    assert load_config(family) == load_config(newest) != load_config(f"{family}1")
    assert load_config(family).network == bayesinr.load_prior(family).network


@pytest.mark.parametrize("path", sorted((ROOT / "bayesinr/priors/shipped").iterdir()))
def test_each_shipped_prior_has_a_config_of_its_name(path):
    assert load_config(path.stem).kind == bayesinr.load_prior(path.stem).kind


def test_versions_are_ordered_by_number_and_a_data_sets_number_is_no_version():
    names = stems_by_name(["photo10", "photo9", "siren", "siren-cifar10"])
    assert names.pop("photo") == "photo10"
    assert names == {stem: stem for stem in ("photo10", "photo9", "siren", "siren-cifar10")}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('kind = "siren"\n[network]\nhiden = 3', "network.hiden"),
        ('kind = "siren"\n[network]\nembedding = 30', "network.embedding"),
        ('kind = "photo"\n[posterior]\nselection = "best"', "posterior.selection"),
        ('kind = "bayes"\n[posterior]\nselection = "sample"', "no sample"),
        (
            'kind = "photo"\n[network]\nweight_trellis = true\n[posterior]\nselection = "sample"',
            "no sample",
        ),
        ('kind = "photo"\n[fit]\nminutes = "ten"', "fit.minutes"),
        ('kind = "photo"\n[fit]\nlearning_rate = nan', "fit.learning_rate"),
        ("[network]", "kind"),
        ("kind = ", "TOML"),
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(cli, text, named):
    assert cli("fit-prior", "--config", write_config(text)).refused("quick.toml", named)


def test_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_text(QUICK_SIREN)
    (tmp_path / "b.toml").write_text(QUICK_SIREN, encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "a.toml") == load_config(tmp_path / "b.toml")
