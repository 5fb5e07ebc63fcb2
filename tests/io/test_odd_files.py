"""A file that is odd, cut or mislabelled is read right, or is refused for what it is."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import (
    FAST,
    deep,
    kinds_lost,
    photo,
    picture_in,
    png,
    quick,
    read_array,
    save,
)
from PIL import Image

import bayesinr


@pytest.mark.slow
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


def test_no_metadata_refuses_good_pixels(tmp_path):
    tags = {"zTXt": b"a\0\0" + zlib.compress(bytes(2**25)), "eXIf": b"II*\0\xff\xff", "gAMA": b"x"}
    (tmp_path / "a.png").write_bytes(png(1, 1, 8, 2, [b"abc"], **tags))
    assert read_array(tmp_path / "a.png").tobytes() == b"abc"
    jpeg = save(tmp_path / "a.jpg").read_bytes()
    bad = b"\xff\xe1" + struct.pack(">H", 12) + b"Exif\0\0MM\0*"
    (tmp_path / "b.jpg").write_bytes(jpeg[:2] + bad + jpeg[2:-2])  # And no end marker.
    np.testing.assert_equal(read_array(tmp_path / "b.jpg"), read_array(tmp_path / "a.jpg"))
    with pytest.raises(bayesinr.ImageError, match="truncated"):
        picture_in(jpeg[:-30])


def test_no_cut_of_a_progressive_jpeg_passes_as_whole(tmp_path):
    whole = save(tmp_path / "a.jpg", progressive=True).read_bytes()
    assert (picture_in(whole[:-2]).pixels == read_array(tmp_path / "a.jpg")).all()
    for length in range(20, len(whole) - 4):
        with pytest.raises(bayesinr.ImageError):
            picture_in(whole[:length])


def test_pages_that_a_tiff_does_not_list_are_found(tmp_path):
    path, stack = tmp_path / "a.tif", deep(5).transpose(2, 0, 1)
    for options in ({"photometric": "minisblack"}, {"imagej": True}):
        tifffile.imwrite(path, stack, truncate=True, **options)
        np.testing.assert_equal(read_array(path), stack)
        with pytest.raises(bayesinr.ImageError, match="truncated"):
            picture_in(path.read_bytes()[:9000])
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(photo(8, 8), subfiletype=1, subifds=1)
        tiff.write(photo())
    np.testing.assert_equal(read_array(path), photo())
    tifffile.imwrite(path, stack[0], description="ImageJ=1.53\nimages=abc", metadata=None)
    np.testing.assert_equal(read_array(path), stack[0])


def test_what_a_caller_sets_on_an_unloaded_image_counts(tmp_path):
    image = Image.open(save(tmp_path / "a.png"))
    image.info["transparency"] = tuple(photo()[0, 0].tolist())
    assert bayesinr.decompress(quick(image)).mode == "RGBA"
    image = Image.open(save(tmp_path / "a.jpg"))
    image.getexif()[0x0112] = 6
    assert bayesinr.decompress(quick(image)).size == (48, 64)
    Image.fromarray(deep(1)[..., 0].astype(np.int32)).save(tmp_path / "a.tif")
    np.testing.assert_equal(read_array(tmp_path / "a.tif"), deep(1)[..., 0])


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
    np.testing.assert_equal(read_array(path), page)
    assert "frames" in kinds_lost(path)


def test_a_pnm_header_may_have_any_line_ends():
    assert picture_in(b"P5\r# note\r2 1\r255\rab").pixels.tobytes() == b"ab"
    with pytest.raises(bayesinr.ImageError, match="header is damaged"):
        picture_in(b"P5\n2 ")
