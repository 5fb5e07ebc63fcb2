"""The public functions take arrays and images, and raise typed errors."""

import numpy as np
import pytest
from helpers import QUICK_SIREN, photo, python, quick
from PIL import Image

import bayesinr


def test_every_public_name_exists_and_importing_loads_no_torch():
    assert all(getattr(bayesinr, name) for name in bayesinr.__all__)
    assert python("-c", "import sys, bayesinr; sys.exit('torch' in sys.modules)").returncode == 0


def test_arrays_and_images_give_the_same_file_and_are_left_alone():
    pixels = photo()
    image = Image.fromarray(pixels)
    assert quick(pixels) == quick(image) == quick(np.asfortranarray(pixels))
    assert (pixels == photo()).all() and (np.asarray(image) == photo()).all()
    deep = pixels.sum(2)
    assert quick(deep.astype(">u2")) == quick(deep.astype("<u2")[..., None])


@pytest.mark.parametrize(
    ("image", "options", "error"),
    [
        (photo() * 1j, {}, bayesinr.ImageError),
        ("a.png", {}, bayesinr.ImageError),
        (b"a", {}, bayesinr.ImageError),
        (photo(0, 4), {"quality": 50}, bayesinr.LimitError),
        (photo(), {"quality": 50, "bytes": 900}, bayesinr.ConfigError),
        (photo(), {"effort": "huge"}, bayesinr.ConfigError),
        (photo(), {"device": "tpu"}, bayesinr.ConfigError),
        (photo(), {"prior": "nope"}, bayesinr.PriorError),
    ],
)
def test_errors_are_typed(image, options, error):
    with pytest.raises(error):
        bayesinr.compress(image, **options)


@pytest.mark.slow
def test_a_prior_is_fitted_to_arrays_and_images(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_SIREN)
    images = [photo(), Image.fromarray(photo(top=200))]
    prior = bayesinr.fit_prior(images, tmp_path / "p", config=tmp_path / "c.toml")
    assert (prior.kind, prior.id) == ("siren", bayesinr.load_prior(tmp_path / "p").id)
