"""libpng reads back what the PNG writer makes, in each depth and with each count of channels."""

import imagecodecs
import numpy as np
import pytest

from bayesinr.image.picture import Picture
from bayesinr.io.writing import image_file


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (70, 1), (130, 67)])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_holds_the_samples(size, channels, dtype):
    peak = np.iinfo(dtype).max
    # Few values make many ties between the filter's predictions, and the ends make it wrap round.
    values = np.array([0, 1, 2, 3, peak // 2, peak - 1, peak], dtype)
    samples = np.random.default_rng(channels).choice(values, (*size, channels))
    has_alpha = channels % 2 == 0
    picture = Picture(
        pixels=samples[..., :-1] if has_alpha else samples,
        alpha=samples[..., -1] if has_alpha else None,
        used=(0, peak) if dtype == np.uint16 else None,
    )
    data, losses = image_file(picture, "PNG")
    assert not losses
    np.testing.assert_array_equal(np.atleast_3d(imagecodecs.png_decode(data)), samples, strict=True)
