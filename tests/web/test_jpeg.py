"""The viewer restores a lossless JPEG, lets Chromium show it, and saves the original."""

from pathlib import Path

import numpy as np
import pytest
from browsing import downloaded, drop, pixels_of, settled
from helpers import PINNED, photo, quick
from jpegs import jpeg_of, odd_jpeg, with_thumbnail
from PIL import Image
from playwright.sync_api import expect

import bayesinr

pytestmark = pytest.mark.slow


def write_compressed(path, jpeg, source_name="in.jpg"):
    """Write a JPEG's lossless file, and return its bytes."""
    Path(source_name).write_bytes(jpeg)
    data = quick(source_name, lossless=True)
    Path(path).write_bytes(data)
    return data


def test_an_album_shows_jpegs_and_their_own_thumbnails(cli, viewer):
    Path("album").mkdir()
    other_picture = jpeg_of(255 - photo(24, 32))
    turned = write_compressed("album/a.bin", with_thumbnail(jpeg_of(), other_picture, 6))
    wide = write_compressed("album/b.bin", jpeg_of(np.tile(photo(40, 64), (1, 10, 1))))
    unparsed = odd_jpeg("restarts").replace(b"\xff\xd1", b"\xff\xff\xd1", 1)
    kept_whole = write_compressed("album/c.bin", unparsed)
    assert "not draw" not in cli("viewer", "--embed", "album", "-o", "other.html").err

    page = viewer("--embed", "album")
    thumbnails = page.locator("#gallery img:visible")
    expect(thumbnails).to_have_count(3)
    assert np.abs(pixels_of(thumbnails.first) - np.asarray(bayesinr.thumbnail(turned))).max() <= 1
    assert pixels_of(thumbnails.nth(1)).shape == (20, 320, 3)
    thumbnails.first.click()
    for data in (turned, wide, kept_whole):
        expected = bayesinr.decompress_array(data)
        assert np.abs(pixels_of(settled(page)) - expected).max() <= 1
        page.keyboard.press("1")
        assert settled(page).bounding_box()["width"] == expected.shape[1]
        original = downloaded(page, "Save the JPEG").path().read_bytes()
        assert original == bayesinr.decompress_file(data)
        page.get_by_label("Next picture").click()


def test_a_jpeg_with_no_end_marker_has_a_thumbnail_and_is_saved_as_it_was(viewer):
    data = write_compressed("unended.bin", odd_jpeg("no end"))
    page = viewer()
    drop(page, "unended.bin")
    assert downloaded(page, "Save the JPEG").path().read_bytes() == odd_jpeg("no end")
    page.keyboard.press("Escape")
    thumbnail = page.locator("#gallery img:visible")
    expect(thumbnail).to_have_count(1)
    assert np.abs(pixels_of(thumbnail) - bayesinr.decompress_array(data)).max() <= 1


def test_an_album_names_each_jpeg_that_it_cannot_draw_with_the_cause(cli, viewer):
    Path("album").mkdir()
    write_compressed("album/deep.bin", odd_jpeg("12 bits"))
    write_compressed("album/arithmetic.bin", jpeg_of().replace(b"\xff\xc0", b"\xff\xc9", 1))
    Path("album/old.bin").write_bytes((PINNED / "small-source-jpeg.bin").read_bytes())
    arithmetic, deep, old = cli("viewer", "--embed", "album", "-o", "other.html").err.splitlines()
    assert arithmetic.endswith("not draw, a JPEG with arithmetic coding")
    assert deep.endswith("deep.bin: the page can hand out, but not draw, a JPEG of 12 bits")
    assert old.endswith("as JPEG XL; decompress it, and compress it again")
    message = viewer("--embed", "album").locator("#gallery .message").last
    expect(message).to_contain_text("as JPEG XL")
    expect(message).to_contain_text("compress it again")


def test_a_jpeg_is_saved_under_its_name_and_a_photo_after_it_as_a_png(viewer):
    exif = Image.Exif()
    exif[315] = "<b>Someone</b>"
    page = viewer()
    for name, source_name, saved_name in (
        ("IMG_1.bin", "in.JPG", "IMG_1.JPG"),
        ("b.jpeg.bin", "in.jpeg", "b.jpeg"),
        ("c.bin", "in.html", "c.html.jpg"),
    ):
        write_compressed(name, jpeg_of(exif=exif), source_name)
        drop(page, name)
        expect(page.locator("#name")).to_have_text(name)
        assert downloaded(page, "Save the JPEG").suggested_filename == saved_name
    expect(page.locator("#facts dd").last).to_have_text("<b>Someone</b>")
    expect(page.get_by_role("button", name="Save as PNG")).to_be_hidden()

    Path("d.bin").write_bytes(quick(photo()))
    drop(page, "d.bin")
    assert downloaded(page, "Save as PNG").suggested_filename == "d.png"
    expect(page.get_by_role("button", name="Save the JPEG")).to_be_hidden()


def test_a_jpeg_that_the_browser_cannot_show_is_still_saved(viewer):
    data = write_compressed("deep.bin", odd_jpeg("12 bits"))
    page = viewer()
    drop(page, "deep.bin")
    expect(page.locator("#status")).to_contain_text("this browser cannot show")
    expect(page.locator("#gallery .message")).to_contain_text("this browser cannot show")
    assert downloaded(page, "Save the JPEG").path().read_bytes() == odd_jpeg("12 bits")

    Path("cut.bin").write_bytes(data[:-9])
    drop(page, "cut.bin")
    expect(page.locator("#status")).to_contain_text("checksum is wrong")
    expect(page.get_by_role("button", name="Save the JPEG")).to_be_hidden()
