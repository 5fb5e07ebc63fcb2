"""A lossy file meets its target of size, PSNR or quality, or the nearest one is named."""

import re

import numpy as np
import pytest
from helpers import by_method, decoded_psnr, line_art, photo, quick

import bayesinr


@pytest.mark.parametrize(("side", "budget"), [(512, 340), (128, 150), (128, 1500), (128, 8192)])
def test_a_budget_is_filled_and_never_passed(side, budget):
    assert 0.97 * budget <= len(quick(photo(side, side, 0, 0), bytes=budget)) <= budget


def test_bpp_is_a_ceiling_on_the_whole_file():
    assert 0.97 * 0.7 <= 8 * len(quick(photo(100, 130), bpp=0.7)) / 13000 <= 0.7


@pytest.mark.parametrize("target", [25, 36.5, 48])
def test_a_psnr_is_met_from_just_above(target):
    pixels = photo(128, 128)
    assert target <= decoded_psnr(pixels, quick(pixels, psnr=target)) <= target + 0.1


def test_higher_quality_is_better():
    pixels = photo(128, 128)
    qualities = [0, 1, 20, 49, 50, 51, 80, 99, 100]
    psnrs = [decoded_psnr(pixels, quick(pixels, quality=quality)) for quality in qualities]
    assert psnrs == sorted(psnrs)


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((70, 90, 3), (255, 0, 254), np.uint8),
        np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8),
        (255 * (np.indices((64, 64, 3)).sum(0) % 2)).astype(np.uint8),
        line_art(),
    ],
    ids=["flat", "noise", "checkerboard", "line art"],
)
@pytest.mark.parametrize("target", [30, 55])
def test_pictures_unlike_photos_reach_their_psnr(pixels, target):
    assert decoded_psnr(pixels, by_method(pixels, psnr=target)) >= target


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_smallest_file_that_is_named_can_be_had(prior):
    with pytest.raises(bayesinr.TargetError, match="smallest") as refusal:
        quick(photo(), bytes=5, prior=prior)
    smallest = int(re.search(r", (\d+) bytes", str(refusal.value))[1])
    assert len(quick(photo(), bytes=smallest, prior=prior)) <= smallest


def test_photo_says_that_it_resamples():
    with pytest.warns(bayesinr.LossWarning, match="resampled"):
        assert bayesinr.decompress(quick(photo()), size=(100, 30)).size == (100, 30)


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_same_picture_gives_the_same_file(prior):
    assert len({quick(photo(32, 32), quality=30, prior=prior) for _ in range(2)}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("levels", [[255], [255, 0, None]])
def test_the_smallest_size_that_is_named_is_enough_beside_a_background(levels):
    pages = np.stack([photo() if x is None else 0 * photo() + x for x in levels])
    with pytest.raises(bayesinr.TargetError) as refusal:
        bayesinr.compress(pages, layout="pages", bytes=5, effort="fast")
    smallest = int(re.search(r"image, (\d+)", str(refusal.value))[1])
    for size in range(smallest, smallest + 12):
        assert len(bayesinr.compress(pages, layout="pages", bytes=size, effort="fast")) <= size


@pytest.mark.parametrize("prior", ["photo1", "siren"])
def test_only_the_newest_version_is_written(prior):
    assert quick(photo(32, 32), prior=prior, bytes=80)[2] >> 5 == 3
