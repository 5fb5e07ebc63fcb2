import re
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from helpers import by_method, line_art, photo, psnr, quick, save, save_several
from PIL import Image

import bayesinr
from bayesinr.bitstream import reader
from bayesinr.codecs.photo import refine
from bayesinr.codecs.photo.payload import PhotoPayload


def measured(pixels, data):
    return psnr(pixels, bayesinr.decompress(data))


@pytest.mark.parametrize(("side", "budget"), [(512, 340), (128, 150), (128, 1500), (128, 8192)])
def test_a_budget_is_filled_and_never_passed(side, budget):
    assert 0.97 * budget <= len(quick(photo(side, side, 0, 0), bytes=budget)) <= budget


def test_bpp_is_a_ceiling_on_the_whole_file():
    assert 0.97 * 0.7 <= 8 * len(quick(photo(100, 130), bpp=0.7)) / 13000 <= 0.7


@pytest.mark.parametrize("target", [25, 36.5, 48])
def test_a_psnr_is_met_from_just_above(target):
    pixels = photo(128, 128)
    assert target <= measured(pixels, quick(pixels, psnr=target)) <= target + 0.1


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
    assert len(data) <= most_bytes and measured(pixels, data) >= target


def test_the_newest_prior_keeps_its_gain_on_the_one_before():
    """At one step, which has no search's noise. A decibel is worth 16% of the bytes there."""

    def bytes_at_34_db(prior):
        logs = []
        for name in ("astronaut", "chelsea", "coffee"):
            pixels = getattr(skimage.data, name)()[:256, 128:384]
            data = quick(pixels, quality=50, prior=prior)
            logs.append(np.log(len(data)) + 0.16 * (34 - measured(pixels, data)))
        return np.exp(np.mean(logs))

    assert bytes_at_34_db("photo") <= 2455 < bytes_at_34_db("photo2")


def test_higher_quality_is_better():
    pixels = photo(128, 128)
    qualities = [0, 1, 20, 49, 50, 51, 80, 99, 100]
    psnrs = [measured(pixels, quick(pixels, quality=quality)) for quality in qualities]
    assert psnrs == sorted(psnrs)


def test_more_effort_gives_a_better_picture_in_the_same_bytes():
    pixels, psnrs = photo(160, 160), []
    for effort in ("fast", "max"):
        data = quick(pixels, bytes=2500, effort=effort)
        assert 0.97 * 2500 <= len(data) <= 2500
        psnrs.append(measured(pixels, data))
    assert psnrs[1] > psnrs[0] + 0.03


def test_small_pictures_are_refined_and_each_meets_its_target(cli):
    save_several("in", 3)
    save("in/grey.png", photo(32, 32)[..., 0])
    rows = cli("compress", "in", "-o", "out", "--psnr", 33, "--json").rows
    assert len(rows) == 4 and cli("decompress", "out", "-o", "back").status == 0
    for row in rows:
        pair = (Image.open(Path(folder, Path(row["input"]).name)) for folder in ("in", "back"))
        assert 33 <= psnr(*pair) == pytest.approx(row["psnr"])


@pytest.mark.parametrize("target", [24, 33, 45])
def test_improving_a_nearly_flat_picture_keeps_its_target_in_reach(target):
    pixels = photo(32, 32, 57, 73)
    assert measured(pixels, by_method(pixels, psnr=target, effort="default")) >= target


def test_the_posterior_is_sent_where_it_pays():
    pixels = line_art()
    fast, default = (by_method(pixels, psnr=33, effort=effort) for effort in ("fast", "default"))
    assert PhotoPayload.unpack(reader.unpack(default, 10**6).payload).blocks
    assert len(default) < len(fast) and measured(pixels, default) >= 33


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
    assert measured(pixels, by_method(pixels, psnr=target)) >= target


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_smallest_file_that_is_named_can_be_had(prior):
    with pytest.raises(bayesinr.TargetError, match="smallest") as refusal:
        quick(photo(), bytes=5, prior=prior)
    smallest = int(re.search(r", (\d+) bytes", str(refusal.value))[1])
    assert len(quick(photo(), bytes=smallest, prior=prior)) <= smallest


def test_siren_fills_its_budget_and_beats_a_flat_colour():
    pixels = photo(50, 70)
    data = quick(pixels, bytes=300, prior="siren")
    assert 0.98 * 300 <= len(data) <= 300
    assert measured(pixels, data) > psnr(pixels, pixels.mean((0, 1))) + 6


def test_siren_meets_a_psnr_or_says_what_it_reaches():
    pixels = photo(32, 32)
    assert measured(pixels, quick(pixels, psnr=25, prior="siren")) >= 25
    with pytest.raises(bayesinr.TargetError, match=r"reach \d\d\.\d\d dB"):
        quick(pixels, psnr=70, prior="siren")


def test_siren_is_redrawn_on_another_grid():
    data = quick(photo(40, 70), bytes=250, prior="siren")
    own = np.asarray(bayesinr.decompress(data), int)
    tripled = np.asarray(bayesinr.decompress(data, size=(210, 120)), int)
    assert np.abs(tripled[1::3, 1::3] - own).max() <= 1  # These pixels share their centres.
    assert (tripled[0::3, 0::3] != tripled[1::3, 1::3]).mean() > 0.3
    assert bayesinr.decompress(data, size=(1, 3)).size == (1, 3)


def test_photo_says_that_it_resamples():
    with pytest.warns(bayesinr.LossWarning, match="resampled"):
        assert bayesinr.decompress(quick(photo()), size=(100, 30)).size == (100, 30)


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_same_picture_gives_the_same_file(prior):
    assert len({quick(photo(32, 32), quality=30, prior=prior) for _ in range(2)}) == 1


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


@pytest.mark.parametrize("tune", ["psnr", "eye"])
def test_a_refinement_that_does_harm_is_given_up(monkeypatch, tune):
    def harm(refiner, pictures, *given):
        for target, *_ in pictures:
            target += np.random.default_rng(0).normal(0, 30, target.shape).astype(np.float32)

    def written():
        return bayesinr.compress(photo(96, 96), quality=60, tune=tune, device="cpu")

    refined = written()
    monkeypatch.setattr(refine.Refiner, "refine", lambda *given: None)
    plain = written()
    monkeypatch.setattr(refine.Refiner, "refine", harm)
    assert written() == plain != refined
