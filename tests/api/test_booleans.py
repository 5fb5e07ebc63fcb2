"""Booleans in a picture's shape come back as booleans, and are shown as black and white."""

import io

import numpy as np
import pytest
from helpers import quick
from PIL import Image

import bayesinr

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")


def booleans(shape):
    """Return seeded random booleans."""
    return np.random.default_rng(0).random(shape) < 0.3


@pytest.mark.parametrize("target", [{}, {"lossless": True}, {"max_error": 3}])
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((17, 33), None),
        ((1, 1), None),
        ((17, 33, 1), None),
        ((17, 33, 2), None),
        ((17, 33, 3), None),
        ((1, 5, 3), None),
        ((17, 33, 4), None),
        ((9, 11, 6), "bands"),
        ((3, 9, 11), "pages"),
        ((2, 9, 11, 3), "pages"),
    ],
)
def test_they_come_back_with_their_shape_and_type(shape, layout, target):
    array = booleans(shape)
    data = quick(array, layout=layout, **target)
    for decoded in (bayesinr.decompress_array(data), bayesinr.open(data)[...]):
        assert decoded.dtype == bool and np.array_equal(decoded, array)


@pytest.mark.parametrize("shape", [(17, 33), (17, 33, 3)])
def test_they_are_still_a_picture(shape):
    array = booleans(shape)
    data = quick(array, lossless=True)
    png = Image.open(io.BytesIO(bayesinr.decompress_file(data)), formats=["PNG"])
    for image in (bayesinr.decompress(data), png):
        assert np.array_equal(image, array * 255)
    assert np.array_equal(bayesinr.decompress_array(data, region=(2, 3, 8, 9)), array[3:12, 2:10])
    assert np.array_equal(bayesinr.decompress_array(data, size=(11, 17)), array[:, 1::3])
    assert bayesinr.decompress_array(quick(array, quality=20)).dtype == np.uint8


def test_only_a_plain_picture_loses_its_byte_order():
    array = np.arange(400).reshape(20, 20).astype(">u2")
    for axes, dtype in ((None, "=u2"), ("YX", ">u2")):
        decoded = bayesinr.decompress_array(quick(array, axes=axes))
        assert decoded.dtype == dtype and np.array_equal(decoded, array)
