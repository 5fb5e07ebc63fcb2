"""The shipped priors and encoders give files as small as when they were shipped."""

import numpy as np
import pytest
import skimage.data
from helpers import decoded_psnr, photo, quick


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "effort", "most_bytes"),
    [
        *(("photo1", "fast", 1595), ("photo1", "default", 1525)),
        *(("photo2", "fast", 1517), ("photo2", "default", 1448)),
        *(("photo", "fast", 1495), ("photo", "default", 1419), ("photo", "max", 1397)),
        *(("siren", "fast", 320), ("siren", "default", 146), ("siren", "max", 130)),
    ],
)
def test_the_encoder_gets_no_worse(prior, effort, most_bytes):
    """The sizes as shipped, and their noise: 2% for photo, and 7% for siren's small files."""
    pixels, target = (photo(32, 64), 27) if prior == "siren" else (photo(192, 192, 40, 130), 33)
    data = quick(pixels, psnr=target, prior=prior, effort=effort)
    assert len(data) <= most_bytes and decoded_psnr(pixels, data) >= target


@pytest.mark.slow
def test_the_newest_prior_keeps_its_gain_on_the_one_before():
    """At one step, which has no search's noise. A decibel is worth 16% of the bytes there."""

    def bytes_at_34_db(prior):
        logs = []
        for name in ("astronaut", "chelsea", "coffee"):
            pixels = getattr(skimage.data, name)()[:256, 128:384]
            data = quick(pixels, quality=50, prior=prior)
            logs.append(np.log(len(data)) + 0.16 * (34 - decoded_psnr(pixels, data)))
        return np.exp(np.mean(logs))

    assert bytes_at_34_db("photo") <= 2455 < bytes_at_34_db("photo2")
