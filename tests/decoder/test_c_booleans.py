"""The C decoder gives booleans as an array, or shows them as black and white."""

from pathlib import Path

import numpy as np
import pytest
from helpers import quick
from PIL import Image

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("shape", "axes"), [((17, 33), None), ((17, 33, 3), None), ((9, 9), "YX")])
def test_booleans_are_an_array_and_a_picture(program, shape, axes):
    array = np.random.default_rng(0).random(shape) < 0.3
    Path("a.bin").write_bytes(quick(array, axes=axes))
    for name in ("a.npy", "a.png"):
        ran = program("a.bin", name)
        assert ran.status == 0, ran.err
    assert np.load("a.npy").dtype == bool and np.array_equal(np.load("a.npy"), array)
    assert np.array_equal(Image.open("a.png"), array * 255)
