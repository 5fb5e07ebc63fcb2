"""A batch gives its results in order, and reads only a little ahead."""

import itertools

import pytest
from helpers import PINNED, photo, quick, save
from PIL import Image

import bayesinr


def test_results_and_errors_come_in_order(tmp_path):
    images = [photo(), tmp_path / "gone.png", save(tmp_path / "a.png", photo(9, 7)), None, photo(5)]
    shares = []
    results = [*bayesinr.compress_many(images, effort="fast", progress=shares.append)]
    assert results[::2] == [quick(photo()), quick(photo(9, 7)), quick(photo(5))]
    assert [type(x) for x in results[1::2]] == [bayesinr.ImageError] * 2
    assert "gone.png" in str(results[1]) and shares[-1] == pytest.approx(1)
    back = [*bayesinr.decompress_many([results[0], b"junk", PINNED / "small-user.bin", "gone.bin"])]
    assert back[0] == bayesinr.decompress(results[0]) and isinstance(back[2], Image.Image)
    assert [type(x) for x in back[1::2]] == [bayesinr.FormatError] * 2


@pytest.mark.slow
def test_an_endless_source_is_read_only_a_little_ahead(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    taken, frame = itertools.count(), photo(16, 16)

    def camera():
        for number in taken:
            frame[:] = photo(16, 16, number)  # One buffer, used again and again.
            yield frame

    files = bayesinr.compress_many(camera(), effort="fast")
    pictures = [*itertools.islice(bayesinr.decompress_many(files), 20)]
    assert pictures == [bayesinr.decompress(quick(photo(16, 16, n))) for n in range(20)]
    assert next(taken) < 35


def test_small_pictures_of_a_siren_prior_each_meet_their_budget():
    images = [photo(16, 16, top) for top in (0, 99)] + [photo(64, 2000)]
    first, second, wide = bayesinr.compress_many(images, prior="siren", effort="fast", bytes=14)
    assert max(len(first), len(second)) <= 14 and isinstance(wide, bayesinr.TargetError)


@pytest.mark.parametrize("one", [photo(), "a.png", Image.fromarray(photo()), b"bytes"])
def test_one_item_is_not_taken_for_many(one):
    for function in (bayesinr.compress_many, bayesinr.decompress_many):
        with pytest.raises(bayesinr.ConfigError, match="in a list"):
            function(one)
