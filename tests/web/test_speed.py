"""The viewer's ways to show a picture sooner give the same picture."""

from pathlib import Path

import numpy as np
import pytest
from browsing import downloaded, pixels_of, saved, settled
from helpers import photo, quick
from jpegs import jpeg_of
from PIL import Image
from playwright.sync_api import expect

import bayesinr
from bayesinr.codecs.jpeg import strips
from bayesinr.codecs.photo.front_end import PhotoEncoder

pytestmark = pytest.mark.slow

# This gives the page three cores, and records what each message to or from a worker is.
RECORD_MESSAGES = """
    Object.defineProperty(navigator, "hardwareConcurrency", {value: 3});
    window.requests = [];
    window.previews = [];
    window.spanReplies = 0;
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (request) {
        requests.push({
            step: request.plan?.step ?? null,
            hasFile: Boolean(request.data),
            hasPrior: "prior" in request,
            hasCandidates: "candidates" in request,
        });
        if (request.module) this.addEventListener("message", ({data}) => {
            if (data.preview) previews.push(data.preview);
            if (data.spans) spanReplies++;
        });
        post.call(this, request);
    };
"""
LAST_PREVIEW = """async () => {
    const image = new Image();
    image.src = URL.createObjectURL(previews.at(-1));
    return image;
}"""


@pytest.fixture
def shown(viewer, page):
    """Return a function that gives a file to a viewer that has been idle, and returns its <img>."""

    def show(data):
        Path("picture.bin").write_bytes(data)
        page.add_init_script(RECORD_MESSAGES)
        viewer()
        page.wait_for_function("() => requests.length === 3")
        page.locator("#files").set_input_files("picture.bin")
        return settled(page)

    return show


def count_requests(page, name):
    """Return how many requests to workers had the thing that this name is for."""
    return sum(request[name] for request in page.evaluate("requests"))


def assert_was_shared(page):
    """Assert that several workers decoded pieces, and that the picture was made of those."""
    assert page.evaluate("spanReplies") >= 2
    assert "finish" in [request["step"] for request in page.evaluate("requests")]


def test_a_lone_photo_finds_its_prior_loaded_and_is_decoded_once(shown, page):
    data = quick(photo())
    assert np.abs(pixels_of(shown(data)) - bayesinr.decompress_array(data)).max() <= 1
    page.keyboard.press("Escape")
    expect(page.locator("#gallery img")).to_be_visible()
    assert count_requests(page, "hasPrior") == 3
    assert count_requests(page, "hasCandidates") == 0
    assert count_requests(page, "hasFile") == 1
    assert page.evaluate("previews.length") == 0


def test_workers_share_the_tiles_of_a_lossless_picture(shown, page):
    pixels = np.tile(photo(100, 200)[..., 0], (9, 4))
    pixels = pixels + np.random.default_rng(0).integers(0, 4, pixels.shape, np.uint8)
    image = shown(quick(pixels, lossless=True, effort="default"))
    np.testing.assert_array_equal(pixels_of(image)[..., 0], pixels)
    assert_was_shared(page)


def test_workers_share_the_strips_of_a_jpeg(shown, page, monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_BLOCKS", 2**10)
    jpeg = jpeg_of(np.tile(photo(256, 256), (3, 2, 1)), quality=100)
    Path("in.jpg").write_bytes(jpeg)
    shown(quick("in.jpg", lossless=True))
    assert downloaded(page, "Save the JPEG").path().read_bytes() == jpeg
    assert_was_shared(page)


def test_workers_share_the_tiles_of_a_lossy_photo(shown, page, monkeypatch):
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", 256**2)
    monkeypatch.setattr(PhotoEncoder, "tile_side", 256)
    data = quick(np.tile(photo(300, 256), (2, 2, 1)))
    assert np.abs(pixels_of(shown(data)) - bayesinr.decompress_array(data)).max() <= 1
    assert_was_shared(page)


def test_a_large_photo_has_previews_and_is_saved_compressed(shown, page):
    large = Image.fromarray(photo(64, 64)).resize((1024, 1024))
    data = quick(np.asarray(large))
    pixels = pixels_of(shown(data))
    assert page.evaluate("previews.length") == 3
    preview = pixels_of(page.evaluate_handle(LAST_PREVIEW))
    assert np.abs(preview - pixels[::2, ::2]).mean() < 1
    expect(page.locator("#stage")).to_have_css("background-image", "none")

    np.testing.assert_array_equal(saved(page), pixels)
    assert downloaded(page, "Save as PNG").path().stat().st_size < pixels.size / 2
