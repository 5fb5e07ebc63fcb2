"""Every decoder is held to the files in `pinned/`, and to the samples beside them."""

import numpy as np
from helpers import PINNED
from PIL import Image

from bayesinr.bitstream.container import Section
from bayesinr.bitstream.reader import unpack

JPEG_FILES = sorted(PINNED.glob("jpeg/*.bin"))  # Each has the JPEG that it restores beside it.
FILES = sorted(set(PINNED.rglob("*.bin")) - set(JPEG_FILES))
# What the C decoder leaves to the Python one: siren files, and sources that hold no samples.
LEFT_OUT = {
    **dict.fromkeys(["small-siren", "small-siren-tiles", "small-siren-trellis", "whole"], "siren"),
    "small-source-deflated": ".pgm",
    "small-source-jpeg": "as JPEG XL",
    "small-source-stored": ".webp",
}


def samples_of(path):
    """Return the samples that a pinned file must decode to."""
    array = path.with_suffix(".npy")
    return np.load(array) if array.exists() else np.asarray(Image.open(path.with_suffix(".png")))


def assert_conforms(data, samples, expected):
    """Assert that a file's decoded samples are as near the expected ones as its kind demands."""
    assert (samples.shape, samples.dtype) == (expected.shape, expected.dtype)
    parts = unpack(data, 10**9).parts()
    if all(part.exact or part.source for part in parts):
        assert samples.tobytes() == expected.tobytes()
    elif expected.dtype.kind == "f":
        span = np.ptp(expected[np.isfinite(expected)].astype(float))
        np.testing.assert_allclose(samples, expected, rtol=0, atol=span / 60000)
    else:
        moved = np.abs(samples.astype(int) - expected)
        # Only a value within float32's error of a tie may move. 16 bits have 257 times as many.
        share = 0.02 if Section.RANGE in parts[0].sections else 0.001
        assert moved.max() <= 1 and moved.sum() <= np.ceil(share * moved.size)
