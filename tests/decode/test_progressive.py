"""A thumbnail, or the start of a file, is decoded from the coarse levels alone."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import PINNED, photo, psnr, quick
from PIL import Image

import bayesinr
from bayesinr.codecs.photo import context_model


def test_a_thumbnail_stops_at_a_coarse_level(monkeypatch):
    pixels, seen, enter = photo(300, 411, 0, 0), [], context_model.enter_level
    data = quick(pixels)
    monkeypatch.setattr(
        context_model, "enter_level", lambda x, y: (seen.append(x.index), enter(x, y))
    )
    with pytest.warns(bayesinr.LossWarning, match="resampled"):
        small = bayesinr.decompress(data, size=40)
    right = Image.fromarray(pixels).resize((40, 29), Image.Resampling.LANCZOS)
    assert min(seen) == 3 and psnr(small, right) > 32
    bayesinr.register_pillow_plugin()
    (image := Image.open(io.BytesIO(data))).thumbnail((40, 30))
    assert min(seen) == 2 and psnr(image, right) > 32


@pytest.mark.slow
def test_more_bytes_give_a_better_picture(cli):
    pixels = np.dstack([photo(256, 256, 0, 100), np.tri(256, dtype=np.uint8) | 254])
    data, psnrs = quick(pixels, bytes=4000), []
    for length in range(340, len(data) - 200, 340):
        with pytest.warns(
            bayesinr.LossWarning, match=f"{length:,} bytes that arrived.*not be checked"
        ):
            cut, padded = (
                bayesinr.decompress(data[:length] + bytes(n), partial=True) for n in (0, 999)
            )
        assert cut == padded
        psnrs.append(psnr(cut, pixels[..., :3]))
    assert psnrs == sorted(psnrs) and psnrs[0] > 16 and psnrs[-1] > 29
    assert bayesinr.decompress(data + bytes(50), partial=True) == bayesinr.decompress(data)
    Path("a.bin").write_bytes((PINNED / "detailed.bin").read_bytes()[:3000])  # Release 1's.
    assert cli("decompress", "a.bin").refused("a.bin", "--partial")
    assert cli("decompress", "a.bin", "--partial").status == 0
    assert psnr(Image.open("a.decoded.png"), Image.open(PINNED / "detailed.png")) > 20
    Path("b.bin").write_bytes(quick(photo(), prior="bayes")[:-40])
    assert cli("decompress", "b.bin", "--partial").refused("b.bin", "whole")
