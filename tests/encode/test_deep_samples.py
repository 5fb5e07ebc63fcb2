"""Deep samples, bands and pages keep their levels and meet a target together."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import (
    FAST,
    QUICK_PHOTO,
    deep,
    photo,
    psnr,
    quick,
)

import bayesinr


@pytest.mark.parametrize("prior", ["photo", "bayes"])
def test_twelve_bit_colour_keeps_its_levels_and_its_alpha(cli, prior):
    Path("a.png").write_bytes(imagecodecs.png_encode(deep(4)))
    (row,) = cli("compress", "a.png", "--psnr", 48, "--prior", prior, *FAST, "--json").rows
    back = bayesinr.decompress_array(Path("a.bin").read_bytes())
    error = back[..., :3].astype(int) - deep()
    assert (back[..., 3] == deep(4)[..., 3]).all() and len(np.unique(back[..., :3])) > 1000
    assert 48 <= psnr(back[..., :3], deep(), int(np.ptp(deep()))) == pytest.approx(row["psnr"])
    assert (row["rms_error"], row["max_error"]) == pytest.approx(
        (np.sqrt(np.mean(error**2)), np.abs(error).max())
    )
    assert "8 bits" in cli("decompress", "a.bin", "-o", "a.webp").err


@pytest.mark.parametrize(
    "target", [{"psnr": 40}, {"bytes": 1500}, {"max_error": 9}, {"bytes": 1500, "prior": "bayes"}]
)
@pytest.mark.parametrize("layout", ["bands", "pages"])
def test_bands_and_pages_meet_a_target_together(layout, target):
    array = deep(5) if layout == "bands" else np.stack([deep(), deep()[::-1] // 2])
    data = quick(array, layout=layout, **target)
    back = bayesinr.decompress_array(data)
    assert back.shape == array.shape and psnr(back, array, int(np.ptp(array))) >= target.get(
        "psnr", 30
    )
    assert 0.9 * target.get("bytes", 0) <= len(data) <= target.get("bytes", 10**6)
    assert np.abs(back.astype(int) - array).max() <= target.get("max_error", 10**4)
    with pytest.warns(bayesinr.LossWarning) as said:
        assert bayesinr.decompress(data).size == (48, 40)
    assert f"first {layout[:-1]} of" in str(said[0].message)


def test_unlike_pages_and_the_limits(cli):
    pages = [photo(20, 30), deep(1)[..., 0], deep(5)]
    with tifffile.TiffWriter("a.tif") as tiff:
        for page in pages:
            tiff.write(page, photometric=2 if page is pages[0] else 1, planarconfig=1)
        tiff.write(photo(4, 4), subfiletype=1)  # A thumbnail.
    assert cli("compress", "a.tif", "--max-pixels", 9000).refused("bands and pages", "--max-pixels")
    assert cli("compress", "a.tif", "--bytes", 40).refused("smallest")
    assert cli("compress", "a.tif", "--lossless").status == 0
    assert cli("decompress", "a.bin", "--max-pixels", 9000).refused("bands and pages")
    assert "first page of 3" in cli("decompress", "a.bin", "-o", "b.png").err
    assert cli("decompress", "a.bin", "-o", "b.tif").status == 0
    back = [page.asarray() for page in tifffile.TiffFile("b.tif").pages]
    np.testing.assert_equal(back, [*pages, photo(4, 4)])
    Path("cut.tif").write_bytes(
        Path("b.tif").read_bytes()[: tifffile.TiffFile("b.tif").pages[2].offset]
    )
    assert cli("compress", "cut.tif").refused("truncated")


@pytest.mark.slow
def test_fit_prior_and_eval_take_every_page(cli):
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", np.stack([deep(), deep()[::-1]]), photometric="rgb")
    Path("c.toml").write_text(QUICK_PHOTO)
    assert cli("fit-prior", "in", "--config", "c.toml").status == 0
    assert cli("eval", "in", "-o", "report", *FAST, "--quality", 40).status == 0
    assert "a.tif #2" in Path("report/points.csv").read_text("utf-8")


@pytest.mark.parametrize("prior", ["photo", "bayes"])
@pytest.mark.parametrize("rows", [50, slice(None)], ids=["a pixel", "a column"])
def test_hot_pixels_are_kept_and_change_nothing_else(prior, rows):
    clean = deep(1, 96, 96)[..., 0]
    hot = clean.copy()
    hot[rows, 50] = 65535
    a, b = (bayesinr.decompress_array(quick(x, prior=prior)) for x in (clean, hot))
    assert b[50, 50] == 65535 and psnr(b, hot) == pytest.approx(psnr(a, clean), abs=0.3)
