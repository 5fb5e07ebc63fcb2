"""An error bound holds, graphics are copied exactly, and a pure background stays pure."""

import io
import re
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from helpers import by_method, line_art, photo, psnr, quick, save
from PIL import Image

import bayesinr
from bayesinr.codecs.exact.encode import ExactEncoder, as_deflate


@pytest.mark.parametrize("bound", [0, 3])
def test_a_photo_is_well_below_jpeg_ls(cli, bound):
    pixels = photo(300, 300, 0, 100)
    (row,) = cli("compress", save("a.png", pixels), "--max-error", bound, "--json").rows
    back = bayesinr.decompress_array(Path("a.bin").read_bytes())
    assert np.abs(back.astype(int) - pixels).max() == row["max_error"] == bound
    assert row["bytes"] <= 0.85 * len(imagecodecs.jpegls_encode(pixels, level=bound))
    assert row["lossless"] == cli("info", "a.bin", "--json").rows[0]["lossless"] == (not bound)


def test_lossless_keeps_what_is_hidden_and_a_bound_keeps_alpha():
    pixels = np.dstack([photo(), photo()[..., 0] // 100 * 90])
    np.testing.assert_equal(bayesinr.decompress_array(quick(pixels, lossless=True)), pixels)
    assert (bayesinr.decompress_array(quick(pixels, max_error=9))[..., 3] == pixels[..., 3]).all()


def test_a_bound_is_checked_on_the_decoded_file(monkeypatch):
    monkeypatch.setattr(ExactEncoder, "encode", lambda self, x, *_, **__: as_deflate(x[0] ^ 1))
    with pytest.raises(bayesinr.TargetError, match="fails its check"):
        quick(photo(), lossless=True)


def test_a_bound_goes_with_no_other_target_or_method(cli):
    for options in (
        ("--lossless", "--bytes", 99),
        ("--max-error", -1),
        ("--max-error", 1, "--psnr", 30),
    ):
        assert cli("compress", save("a.png"), *options).status == 2
    assert cli("compress", "a.png", "--lossless", "--prior", "bayes").refused("bayes", "bound")


def webp_bytes(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", lossless=True, method=6, quality=100)
    return len(file.getvalue())


@pytest.mark.slow
def test_graphics_are_copied_unless_a_method_is_measured(cli):
    stripes = np.uint8(255) * (np.indices((200, 200))[1] % 2).astype(np.uint8)
    for pixels in (stripes, line_art(), np.dstack([line_art(), line_art()[..., 0] | 1])):
        for target in ({}, {"bytes": 9000}, {"psnr": 99}):
            data = quick(pixels, **target)
            np.testing.assert_equal(bayesinr.decompress_array(data), pixels)
            assert len(data) <= webp_bytes(pixels) + 16
    assert "lossless" in cli("compress", save("a.png", stripes), "--effort", "fast").out
    with pytest.warns(RuntimeWarning, match="a lossless copy was smaller"):
        assert len(quick(stripes, prior="bayes", quality=60)) <= webp_bytes(stripes) + 16
    for prior in ("photo", "bayes"):
        assert len(by_method(stripes, prior)) > 10 * webp_bytes(stripes)


def test_a_photo_is_not_even_tried(monkeypatch):
    monkeypatch.setattr(ExactEncoder, "encode", None)
    assert quick(photo(256, 256, 0, 100)) == by_method(photo(256, 256, 0, 100))


@pytest.mark.parametrize("background", [0, 255])
@pytest.mark.parametrize("is_framed", [False, True])
def test_a_pure_background_stays_pure(background, is_framed):
    pixels, outside = photo(200, 200, 20, 130), np.hypot(*np.indices((200, 200)) - 100) > 80
    outside[[0, -1]] = outside[:, [0, -1]] = not is_framed
    pixels[outside] = background
    data = quick(pixels)
    back = bayesinr.decompress_array(data)
    assert (back[outside] == background).all() and psnr(back, pixels) < 60
    mask = Image.fromarray((pixels == background).all(2))
    assert len(data) < len(by_method(pixels)) + webp_bytes(np.asarray(mask.convert("L")))


@pytest.mark.parametrize(
    ("prior", "pixels"),
    [("photo", photo(16, 16).sum(2, dtype=np.uint16) * 85), ("siren", photo(16, 16))],
)
def test_the_psnr_that_is_named_can_be_had(prior, pixels):
    with pytest.raises(bayesinr.TargetError) as refusal:
        by_method(pixels, prior, psnr=150)
    reach = float(re.search(r"reach (\d+\.\d+) dB", str(refusal.value))[1])
    back = bayesinr.decompress_array(by_method(pixels, prior, psnr=reach))
    assert psnr(back, pixels, 255 if pixels.ndim == 3 else int(np.ptp(pixels))) >= reach
