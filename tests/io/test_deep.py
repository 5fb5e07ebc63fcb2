"""Deep samples, pixel shapes and profiles are read right, and are written again."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import (
    FAST,
    deep,
    photo,
    psnr,
    quick,
    read_array,
    save,
    swapped_profile,
)
from PIL import Image

import bayesinr
from bayesinr.io.reading import read_picture


@pytest.mark.parametrize(
    ("stored", "options", "right"),
    [
        (65535 - deep(1)[..., 0], {"photometric": "miniswhite"}, deep(1)[..., 0]),
        (deep().transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, deep()),
        (
            deep(),
            {"byteorder": ">", "bigtiff": True, "tile": (16, 16), "compression": "lzw"},
            deep(),
        ),
        (
            deep(1)[..., 0] // 2,
            {"bitspersample": 12},
            np.rint(deep(1)[..., 0] // 2 * (65535 / 4095)),
        ),
        (deep(4), {"photometric": "rgb", "extrasamples": [0]}, deep(4)),
        (deep(), {"extratags": [(274, "H", 1, 6, True)]}, np.rot90(deep(), -1)),
        (
            np.uint8([[[50, 100]]]),
            {"photometric": 1, "planarconfig": 1, "extrasamples": [1]},
            [[[127, 100]]],
        ),
    ],
    ids=["white is zero", "planar", "big", "12 bits", "a fourth band", "turned", "premultiplied"],
)
def test_kinds_of_tiff(tmp_path, stored, options, right):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_allclose(read_array(tmp_path / "a.tif"), right, atol=stored.size < 3)


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "ppm"])
def test_deep_colour_is_written_and_read_again(cli, suffix):
    Path("a.bin").write_bytes(quick(deep(), lossless=True))
    assert cli("decompress", "a.bin", "-o", f"a.{suffix}").err.strip() == ""
    np.testing.assert_equal(read_array(f"a.{suffix}"), deep())
    np.testing.assert_equal(
        bayesinr.decompress_array(quick(Image.open(f"a.{suffix}"), lossless=True)), deep()
    )


def test_ten_bit_avif_is_deep(tmp_path):
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(deep() // 8, 100, bitspersample=10))
    assert psnr(read_array(tmp_path / "a.avif"), deep() // 8 * (65535 / 1023), 65535) > 58


@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {}), ("a.png", {}), ("a.jpg", {}), ("a.bmp", {})]
)
def test_the_shape_of_pixels_is_kept(cli, name, options):
    assert cli("compress", save(name, dpi=(204, 98)), *FAST).status == 0
    assert cli("decompress", "a.bin", "-o", f"b{name}").status == 0
    assert Image.open(f"b{name}").info["dpi"] == pytest.approx((204, 98), abs=0.1)


@pytest.mark.parametrize("suffix", ["jp2", "bmp", "tif", "jpg"])
def test_a_profile_is_written_and_read_again(cli, suffix):
    cli("compress", save("a.png", icc_profile=swapped_profile()), "--lossless")
    assert cli("decompress", "a.bin", "-o", f"b.{suffix}").status == 0
    assert read_picture(Path(f"b.{suffix}")).profile == swapped_profile()
    assert psnr(Image.open(f"b.{suffix}"), photo()) > 38


def test_a_grey_profile_is_never_written_on_colours(cli):
    grey = swapped_profile().replace(b"RGB ", b"GRAY", 1)
    cli("compress", save("a.png", photo()[..., 0], icc_profile=grey), *FAST)
    assert "profile" in cli("decompress", "a.bin", "-o", "a.webp").err
    assert not Image.open("a.webp").info.get("icc_profile")
    assert "ignored" in cli("compress", save("b.png", icc_profile=grey), *FAST).err
