"""A prior is found again by the files that need it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PINNED,
    QUICK_PHOTO,
    QUICK_SIREN,
    ROOT,
    photo,
    psnr,
    save,
    save_several,
    write_config,
)
from PIL import Image

import bayesinr
from bayesinr.priors.store import write_prior


def few_steps_of_paper():
    text = (ROOT / "configs" / "paper.toml").read_text().replace("steps = 25000", "steps = 20")
    return text.replace("minutes = 60.0", "steps = 2")


@pytest.mark.slow
@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, few_steps_of_paper()])
def test_a_fitted_prior_is_ready_and_is_found_by_its_id(cli, data_folder, text):
    save_several("in", 3)
    save("in/deep/er/grey.png", photo(40, 9)[..., 0])
    save("in/deep/16.png", photo().sum(2).astype(np.uint16))
    Path("in/bad.jpg").write_text("no image")
    ran = cli("fit-prior", "in", "--config", write_config(text))
    assert ran.status == 0 and "cannot be opened without it" in ran.err
    assert ran.err.count("bad.jpg") == 1 and "from 5 images" in ran.out
    options = (
        "--prior",
        "prior.safetensors",
        "--bytes",
        600 if text == QUICK_PHOTO else 40,
        "-o",
        "a.bin",
        "--json",
    )
    (row,) = cli("compress", "in/0.png", *options).rows
    assert cli("decompress", "a.bin", "-o", "beside.png").status == 0
    assert psnr(Image.open("beside.png"), Image.open("in/0.png")) == pytest.approx(row["psnr"])
    identity = bayesinr.load_prior("prior.safetensors").id
    Path("prior.safetensors").rename("in/prior")
    (copy,) = Path().glob("prior-*.safetensors")
    copy.unlink()
    assert cli("decompress", "a.bin").refused("a.bin", identity)
    shutil.move("in/prior", data_folder / "mine.safetensors")
    assert cli("decompress", "a.bin").status == 0


def test_a_prior_that_is_named_from_the_data_folder_has_its_earlier_versions(data_folder):
    path = data_folder / "mine.safetensors"
    write_prior(path, (PINNED / "user.safetensors").read_bytes())
    write_prior(path, (PINNED / "user-mapped.safetensors").read_bytes())
    data = (PINNED / "small-user.bin").read_bytes()
    assert (
        bayesinr.decompress(data, prior="mine").size == Image.open(PINNED / "small-user.png").size
    )
