"""Deep samples, bands and pages: read right, kept, and written again."""

import json
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import (
    QUICK_PHOTO,
    deep,
    kinds_lost,
    photo,
    picture_in,
    png,
    psnr,
    quick,
    save,
    swapped_profile,
)
from PIL import Image

import bayesinr
from bayesinr.io.arrays import array_of
from bayesinr.io.reading import read_picture

FAST = ("--effort", "fast")


def read(path):
    return array_of(read_picture(Path(path)))


def test_the_reported_files(cli, shared):
    folder = shared / "inputs" / "reported"
    for name, case in json.loads((folder / "cases.json").read_text()).items():
        ran = cli(
            "compress", folder / name, "-o", "x.bin", "--lossless", "--strip-metadata", "--force"
        )
        if case.get("says") in ("signed", "floating"):  # These are read since the list was made.
            back = bayesinr.decompress_array(Path("x.bin").read_bytes())
            np.testing.assert_array_equal(back, tifffile.imread(folder / name), strict=True)
            continue
        assert case.get("says", "") in ran.err.lower(), name
        if case["expect"] == "refusal":
            assert ran.refused(name)
            continue
        assert ran.status == cli("decompress", "x.bin", "-o", "x.tif", "--force").status == 0
        back, right = tifffile.imread("x.tif"), np.load(folder / "right" / f"{Path(name).stem}.npy")
        assert (back.shape, back.dtype) == (right.shape, right.dtype), name
        assert np.abs(back.astype(int) - right).max() <= 3 * name.endswith(("jpg", "avif")), name
        held = bayesinr.decompress_array(quick(folder / name, lossless=True))
        np.testing.assert_equal(held, back)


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
    np.testing.assert_allclose(read(tmp_path / "a.tif"), right, atol=stored.size < 3)


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "ppm"])
def test_deep_colour_is_written_and_read_again(cli, suffix):
    Path("a.bin").write_bytes(quick(deep(), lossless=True))
    assert cli("decompress", "a.bin", "-o", f"a.{suffix}").err.strip() == ""
    np.testing.assert_equal(read(f"a.{suffix}"), deep())
    np.testing.assert_equal(
        bayesinr.decompress_array(quick(Image.open(f"a.{suffix}"), lossless=True)), deep()
    )


def test_ten_bit_avif_is_deep(tmp_path):
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(deep() // 8, 100, bitspersample=10))
    assert psnr(read(tmp_path / "a.avif"), deep() // 8 * (65535 / 1023), 65535) > 58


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


def test_no_metadata_refuses_good_pixels(tmp_path):
    tags = {"zTXt": b"a\0\0" + zlib.compress(bytes(2**25)), "eXIf": b"II*\0\xff\xff", "gAMA": b"x"}
    (tmp_path / "a.png").write_bytes(png(1, 1, 8, 2, [b"abc"], **tags))
    assert read(tmp_path / "a.png").tobytes() == b"abc"
    jpeg = save(tmp_path / "a.jpg").read_bytes()
    bad = b"\xff\xe1" + struct.pack(">H", 12) + b"Exif\0\0MM\0*"
    (tmp_path / "b.jpg").write_bytes(jpeg[:2] + bad + jpeg[2:-2])  # And no end marker.
    np.testing.assert_equal(read(tmp_path / "b.jpg"), read(tmp_path / "a.jpg"))
    with pytest.raises(bayesinr.ImageError, match="truncated"):
        picture_in(jpeg[:-30])


def test_no_cut_of_a_progressive_jpeg_passes_as_whole(tmp_path):
    whole = save(tmp_path / "a.jpg", progressive=True).read_bytes()
    assert (picture_in(whole[:-2]).pixels == read(tmp_path / "a.jpg")).all()
    for length in range(20, len(whole) - 4):
        with pytest.raises(bayesinr.ImageError):
            picture_in(whole[:length])


def test_pages_that_a_tiff_does_not_list_are_found(tmp_path):
    path, stack = tmp_path / "a.tif", deep(5).transpose(2, 0, 1)
    for options in ({"photometric": "minisblack"}, {"imagej": True}):
        tifffile.imwrite(path, stack, truncate=True, **options)
        np.testing.assert_equal(read(path), stack)
        with pytest.raises(bayesinr.ImageError, match="truncated"):
            picture_in(path.read_bytes()[:9000])
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(photo(8, 8), subfiletype=1, subifds=1)
        tiff.write(photo())
    np.testing.assert_equal(read(path), photo())
    tifffile.imwrite(path, stack[0], description="ImageJ=1.53\nimages=abc", metadata=None)
    np.testing.assert_equal(read(path), stack[0])


def test_what_a_caller_sets_on_an_unloaded_image_counts(tmp_path):
    image = Image.open(save(tmp_path / "a.png"))
    image.info["transparency"] = tuple(photo()[0, 0].tolist())
    assert bayesinr.decompress(quick(image)).mode == "RGBA"
    image = Image.open(save(tmp_path / "a.jpg"))
    image.getexif()[0x0112] = 6
    assert bayesinr.decompress(quick(image)).size == (48, 64)
    Image.fromarray(deep(1)[..., 0].astype(np.int32)).save(tmp_path / "a.tif")
    np.testing.assert_equal(read(tmp_path / "a.tif"), deep(1)[..., 0])


def test_raw_files_and_gain_maps_are_called_what_they_are(cli):
    save("in/IMG_1.JPG", format="MPO", save_all=True, append_images=[Image.new("L", (8, 8))])
    Path("in/IMG_1.CR2").write_bytes(save("thumbnail.tif").read_bytes())
    ran = cli("compress", "in", "-o", "out", *FAST)
    assert ran.status == 0 and "IMG_1.CR2: skipped" in ran.err and "raw" in ran.err
    assert "gain map" in ran.err and "frame" not in ran.err
    tifffile.imwrite("a.tif", np.ones((4, 4), np.complex64))
    assert cli("compress", "a.tif", "--quality", 60).refused("a.tif", "complex", "--lossless")


def test_what_a_jpeg_holds_besides_its_picture_is_named(tmp_path):
    data, more = (
        save(tmp_path / "a.jpg").read_bytes(),
        b"http://ns.adobe.com/xmp/extension/\0" + bytes(49),
    )
    extended = data[:2] + b"\xff\xe1" + (len(more) + 2).to_bytes(2) + more + data[2:]
    for given, words in ((extended, "XMP"), (data + b"\0\0\0\x18ftypmp42" + bytes(99), "video")):
        (loss,) = picture_in(given).losses
        assert words in loss.text
    assert not picture_in(data + bytes(5000)).losses


def test_a_page_saved_with_its_stacks_description_is_read(tmp_path):
    page, path = photo()[..., 0], tmp_path / "a.tif"
    Image.fromarray(page).save(path, description="ImageJ=1.53\nimages=20\n")
    np.testing.assert_equal(read(path), page)
    assert "frames" in kinds_lost(path)


def test_a_pnm_header_may_have_any_line_ends():
    assert picture_in(b"P5\r# note\r2 1\r255\rab").pixels.tobytes() == b"ab"
    with pytest.raises(bayesinr.ImageError, match="header is damaged"):
        picture_in(b"P5\n2 ")
