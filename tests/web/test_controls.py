"""The controls of the viewer's open picture work in headless Chromium."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from browsing import pixels_of, settled, slider, slow_decoding
from helpers import PINNED, deep, photo, quick
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 640}
# This gives the point of the picture at the centre of the stage, in the picture's own pixels.
POINT_AT_CENTRE = """image => {
    const stage = image.parentElement;
    const outer = stage.getBoundingClientRect();
    const inner = image.getBoundingClientRect();
    const scale = image.naturalWidth / inner.width;
    return [
        (outer.left + stage.clientWidth / 2 - inner.left) * scale,
        (outer.top + stage.clientHeight / 2 - inner.top) * scale,
    ];
}"""


@pytest.fixture
def album(viewer):
    """Return a function that opens an album of these files, on its first picture."""

    def open_album(**files):
        Path("album").mkdir()
        for name, data in files.items():
            Path("album", f"{name}.bin").write_bytes(data)
        page = viewer("--embed", "album")
        if len(files) > 1:
            page.locator("#gallery button").first.click()
        settled(page)
        return page

    return open_album


def byte_stack():
    return np.stack([photo(40, 48, top)[..., 0] for top in (60, 140, 220)])


def stack_file(stack):
    return quick(stack, axes="ZYX", lossless=True)


def test_saving_while_a_page_decodes_saves_that_page(album):
    stack = byte_stack()
    page = album(ct=stack_file(stack), other=quick(photo()))
    with page.expect_download() as download, slow_decoding(page):
        page.keyboard.press("PageDown")
        page.get_by_role("button", name="Save as PNG").click()
        page.keyboard.press("ArrowRight")
    assert download.value.suggested_filename == "ct-page-2.png"
    assert (imagecodecs.png_decode(download.value.path().read_bytes()) == stack[1]).all()


def test_a_picture_that_decodes_has_none_of_the_last_ones_controls(album):
    stack = np.moveaxis(deep(3), 2, 0)
    page = album(a=stack_file(stack), b=quick(photo(48, 64)))
    assert slider(page, "Black").is_visible()
    with slow_decoding(page):
        page.keyboard.press("ArrowRight")
        assert page.locator("aside :is(button, input):visible").all_inner_texts() == [
            "Save the .bin"
        ]
        page.keyboard.press("PageDown")
    assert pixels_of(settled(page)).shape == (48, 64, 3)


def test_zooming_while_a_picture_decodes_leaves_it_whole(album):
    page = album(a=quick(photo(32, 32)), b=quick(photo(48, 64)))
    with slow_decoding(page):
        for key in ("ArrowRight", "+", "-", "1"):
            page.keyboard.press(key)
    assert settled(page).bounding_box()["width"] == 64


def test_zooming_keeps_the_point_at_the_centre(album):
    page = album(a=quick(photo(240, 300)))
    picture = page.locator("#picture")
    for _ in range(3):
        page.keyboard.press("+")
        assert picture.evaluate(POINT_AT_CENTRE) == pytest.approx([150, 120], abs=1)
    page.locator("#stage").evaluate("stage => stage.scrollBy(-80, 160)")
    for key in "+-":
        page.keyboard.press(key)
        assert picture.evaluate(POINT_AT_CENTRE) == pytest.approx([140, 140], abs=1)


@pytest.mark.parametrize(
    ("dtype", "no_data", "hot_pixel"),
    [("u2", None, 65535), ("i2", -32768, 30000), ("u2", 65535, 50000), ("f4", -9999, -3e38)],
)
def test_the_sliders_span_the_values_in_use(album, dtype, no_data, hot_pixel):
    values = np.tile(np.arange(200, 1001, 10).astype(dtype), (40, 1))
    if no_data is not None:
        values[:10] = no_data
    values[30, 30] = hot_pixel
    page = album(a=quick(values, lossless=True))
    slider(page, "Black").fill("250")
    slider(page, "White").fill("500")
    expected = np.interp(values[20], [400, 600], [0, 255])
    assert np.abs(pixels_of(settled(page))[20, :, 0] - expected).max() <= 0.51


@pytest.mark.parametrize("spot_rows", [1, 3])
def test_the_sliders_reach_a_small_bright_spot(album, spot_rows):
    values = np.tile(np.arange(100, 200, dtype="u2"), (50, 1))
    spot = np.linspace(3000, 4000, 5 * spot_rows).reshape(spot_rows, 5)
    values[20 : 20 + spot_rows, 40:45] = spot
    values[5, 5] = 65535
    page = album(a=quick(values, lossless=True))
    slider(page, "White").fill("1000")
    assert 3500 < float(page.get_by_label("Value shown as white").input_value()) <= 4000


def test_a_hot_pixel_does_not_darken_twelve_bit_colour(album):
    values = deep(3)
    values[5, 5] = 65535
    page = album(a=quick(values, lossless=True))
    assert np.percentile(pixels_of(settled(page)), 95) > 200


def test_levels_can_be_typed_even_beyond_the_sliders(album):
    values = np.tile(np.arange(200, 1001, 10, "u2"), (40, 1))
    page = album(a=quick(values, lossless=True))
    black = page.get_by_label("Value shown as black")
    white = page.get_by_label("Value shown as white")
    assert (black.input_value(), white.input_value()) == ("200", "1000")
    with slow_decoding(page):
        black.fill("-100.5")
        white.fill("20")
    settled(page)  # The picture for the new black arrives while white is half typed.
    page.keyboard.type("00\n")
    expected = np.interp(values[0], [-100.5, 2000], [0, 255])
    assert np.abs(pixels_of(settled(page))[0, :, 0] - expected).max() <= 0.51
    white.fill("")
    white.press("Enter")
    expect(white).to_have_value("2000")
    page.get_by_role("button", name="Automatic").click()
    expect(black).to_have_value("200")


def test_the_keys_work_after_a_file_that_cannot_be_shown(album):
    siren = (PINNED / "small-siren.bin").read_bytes()
    page = album(a=quick(photo()), b=siren, c=quick(photo(32, 32)))
    page.get_by_role("button", name="Fit", exact=True).click()
    page.keyboard.press("ArrowRight")
    assert not settled(page).is_visible()
    page.wait_for_function("() => document.activeElement.id !== 'fit'")
    page.keyboard.press("ArrowRight")
    assert page.locator("#name").inner_text() == "c.bin"
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("ArrowLeft")
    assert page.locator("#name").inner_text() == "b.bin"


def test_back_closes_the_picture_and_then_leaves_the_page(viewer):
    Path("album").mkdir()
    for name in ("small-photo.bin", "small-grey.bin"):
        shutil.copy(PINNED / name, "album")
    page = viewer("--embed", "album")
    page.set_viewport_size(PHONE)
    dialog = page.locator("#detail")
    page.locator("#gallery button").first.click()
    page.get_by_label("Next picture").click()
    page.go_back()
    assert page.url.endswith("viewer.html")
    expect(dialog).to_be_hidden()
    expect(page.locator("#gallery button").last).to_be_focused()
    page.go_forward()
    expect(dialog).to_be_visible()
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("() => history.state === null")
    page.go_back()
    assert page.url == "about:blank"


def test_a_stack_has_buttons_for_its_pages_on_a_phones_first_screen(album):
    stack = byte_stack()
    page = album(ct=stack_file(stack))
    page.set_viewport_size(PHONE)
    for label, index in (("Next", 1), ("Next", 2), ("Next", 2), ("Previous", 1)):
        button = page.get_by_role("button", name=f"{label} page")
        expect(button).to_be_in_viewport(ratio=1)
        button.click(force=True)
        assert (pixels_of(settled(page))[..., 0] == stack[index]).all()
        expect(page.get_by_label("Page", exact=True)).to_have_value(str(index + 1))
