"""However samples come to be coded exactly, a fault in coding them is caught."""

import numpy as np
import pytest
from helpers import photo, quick, save
from PIL import Image

import bayesinr
from bayesinr.codecs.exact.encode import ExactEncoder


@pytest.fixture(autouse=True)
def faulty_encoder(monkeypatch):
    """Make the exact encoder code one sample wrongly."""
    encode = ExactEncoder.encode

    def encode_wrongly(self, samples, *arguments, **options):
        wrong = samples.copy()
        wrong.flat[0] ^= 16
        return encode(self, wrong, *arguments, **options)

    monkeypatch.setattr(ExactEncoder, "encode", encode_wrongly)


WITH_ALPHA = np.dstack([photo(), np.tri(48, 64, dtype=np.uint8) * 200 + 55])
CASES = {
    "a source file": (lambda folder: save(folder / "photo.png"), {"lossless": True}),
    "a picture within a bound": (lambda _: Image.fromarray(photo()), {"max_error": 2}),
    "exact samples that fit a budget": (lambda _: Image.fromarray(photo()), {"bytes": 10**6}),
    "the alpha of a 16-bit picture": (lambda _: WITH_ALPHA.astype(np.uint16) * 257, {"psnr": 30}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_wrong_sample_fails_the_check(case, tmp_path):
    make_image, options = CASES[case]
    with pytest.raises(bayesinr.TargetError, match="fails its check"):
        quick(make_image(tmp_path), **options)
