"""The pool of training crops is bounded, and is fair to every image."""

import numpy as np
from helpers import (
    photo,
)

from bayesinr.image.picture import Picture
from bayesinr.training import pool
from bayesinr.training.pool import Pool


def test_the_pool_is_bounded_and_reaches_every_image(monkeypatch):
    monkeypatch.setattr(pool, "_POOL_PIXELS", 20 * 64**2)
    seen = set()

    def read(number):
        seen.add(number)
        return [Picture(pixels=np.zeros((64, 64, 3), np.uint8))]

    held = pool.Pool(list(range(2000)), read, np.random.default_rng(0))
    for _ in range(100):
        assert len(held.crops(64, 4 * 64**2, 8)) == 4 and len(held.pieces) <= 20
    assert len(seen) == 2000


def test_thumbnails_among_photos_do_not_set_the_size_of_a_large_crop():
    pictures = [Picture(pixels=photo(side, side)) for side in (200, *[16] * 30)]
    pool = Pool(pictures, lambda x: [x], np.random.default_rng(0))
    assert {pool.crops(256, 1, 1, least_area=128**2)[0].area for _ in range(20)} == {200**2}
    assert pool.crops(256, 1, 1, least_area=256**2)[0].area < 256**2
