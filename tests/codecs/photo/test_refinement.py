"""With more effort, the `photo` codec refines a picture's latents and sends a posterior."""

from pathlib import Path

import numpy as np
import pytest
from helpers import by_method, decoded_psnr, line_art, photo, psnr, quick, save, save_several
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bayesinr
from bayesinr.bitstream import reader
from bayesinr.codecs.photo import refine
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.windows import parts_of


@pytest.mark.slow
def test_more_effort_gives_a_better_picture_in_the_same_bytes():
    pixels, psnrs = photo(160, 160), []
    for effort in ("fast", "max"):
        data = quick(pixels, bytes=2500, effort=effort)
        assert 0.97 * 2500 <= len(data) <= 2500
        psnrs.append(decoded_psnr(pixels, data))
    assert psnrs[1] > psnrs[0] + 0.03


@pytest.mark.slow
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
    assert decoded_psnr(pixels, by_method(pixels, psnr=target, effort="default")) >= target


@pytest.mark.slow
def test_the_posterior_is_sent_where_it_pays():
    pixels = line_art()
    fast, default = (by_method(pixels, psnr=33, effort=effort) for effort in ("fast", "default"))
    assert PhotoPayload.unpack(reader.unpack(default, 10**6).payload).blocks
    assert len(default) < len(fast) and decoded_psnr(pixels, default) >= 33


@pytest.mark.slow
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


@given(st.integers(1, 20000), st.sampled_from([256, 512, 1536]))
def test_a_picture_is_refined_in_the_fewest_parts_and_none_is_a_sliver(width, side):
    spans = [window[1] for window, _ in parts_of(Canvas(9, width, True, 1000), side)]
    assert [x.start for x in spans] == [0, *(x.stop for x in spans[:-1])]
    assert spans[-1].stop == width and len(spans) == -(-width // side)
    sizes = [x.stop - x.start for x in spans]
    assert 0 < min(sizes) <= max(sizes) <= min(side, min(sizes) + 256)
