"""<bayesinr-img> draws its pictures in headless Chromium, on a site that the tests serve."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import pixels_of
from conformance import samples_of
from helpers import PINNED, photo, psnr, quick
from jpegs import jpeg_of, odd_jpeg
from playwright.sync_api import expect

import bayesinr

pytestmark = pytest.mark.slow

# Each element counts its events in its attributes data-progress, data-load and data-error.
COUNT_EVENTS = """
for (const type of ["progress", "load", "error"]) {
    document.addEventListener(type, ({ target }) => {
        target.dataset[type] = Number(target.dataset[type] ?? 0) + 1;
    }, true);
}"""


@pytest.fixture
def site(cli, page, server):
    """Return a function that serves and opens a page with some markup, and gives its elements."""
    assert cli("viewer", "--site", "bayesinr").status == 0

    def open_page(body, doctype="<!doctype html>"):
        script = '<script type="module" src="bayesinr/bayesinr-img.js"></script>'
        Path("index.html").write_text(f"{doctype}<script>{COUNT_EVENTS}</script>{body}{script}")
        page.goto(server.url, wait_until="domcontentloaded")
        return page.locator("bayesinr-img")

    return open_page


def test_the_element_draws_a_photo_coarse_to_fine_as_it_arrives(site, server):
    original = photo(160, 200)
    data = quick(original, quality=70)
    Path("slow.bin").write_bytes(data)
    element = site('<bayesinr-img src="slow.bin" alt="A portrait"></bayesinr-img>')
    image = element.get_by_role("img", name="A portrait")
    steps = []
    for number, gate in enumerate(server.gates, 1):
        expect(element).to_have_attribute("data-progress", str(number))
        steps.append(psnr(original, pixels_of(image)))
        gate.set()
    expect(element).to_have_attribute("data-load", "1")
    assert 15 < steps[0] < steps[1] - 3 < psnr(original, pixels_of(image)) - 6
    assert np.abs(pixels_of(image) - bayesinr.decompress_array(data)).max() <= 1


@pytest.mark.parametrize("kind", ["4:2:0", "no end"])
def test_the_element_shows_a_jpeg_or_says_that_the_browser_cannot(site, kind):
    Path("whole.jpg").write_bytes(jpeg_of())
    for name, jpeg in (("usual", odd_jpeg(kind)), ("deep", odd_jpeg("12 bits"))):
        Path(f"{name}.jpg").write_bytes(jpeg)
        Path(f"{name}.bin").write_bytes(quick(f"{name}.jpg", lossless=True))
    elements = site(
        '<bayesinr-img src="usual.bin"></bayesinr-img><bayesinr-img src="deep.bin"></bayesinr-img>'
        '<img id="original" src="whole.jpg">'
    )
    expect(elements.first).to_have_attribute("data-load", "1")
    original = pixels_of(elements.page.locator("#original"))
    assert np.array_equal(pixels_of(elements.first.locator("img")), original)
    expect(elements.last).to_have_attribute("data-error", "1")
    cause = "deep.bin: it holds a JPEG that this browser cannot show"
    expect(elements.last).to_contain_text(cause)
    assert elements.last.evaluate("element => element.error") == cause


@pytest.mark.parametrize("doctype", ["<!doctype html>", ""])
def test_the_element_is_sized_as_an_image_is(site, doctype):
    Path("a.bin").write_bytes(quick(photo(40, 60)))
    styles = {"": (60, 40), "width: 600px": (600, 400), "width: 90px; height: 20px": (90, 20)}
    tags = (f'<bayesinr-img src="a.bin" style="{x}"></bayesinr-img>' for x in styles)
    elements = site("".join(tags), doctype)
    for number, size in enumerate(styles.values()):
        element = elements.nth(number)
        expect(element).to_have_attribute("data-load", "1")
        for box in (element.bounding_box(), element.locator("img").bounding_box()):
            assert (box["width"], box["height"]) == size


def test_the_element_takes_priors_and_references_and_tells_of_errors(site):
    shutil.copytree(PINNED, "p")
    elements = site(
        '<bayesinr-img src="p/small-user.bin" prior="p/user.safetensors"></bayesinr-img>'
        '<bayesinr-img src="p/sequence/film-2.bin" '
        'reference="p/sequence/film-0.bin p/sequence/film-1.bin"></bayesinr-img>'
        '<bayesinr-img src="p/sequence/film-1.bin" alt="Road"></bayesinr-img>'
        '<bayesinr-img src="p/small-photo.bin" page="0"></bayesinr-img>'
        '<bayesinr-img src="absent.bin"></bayesinr-img>'
    )
    for number, name in enumerate(["small-user.bin", "sequence/film-2.bin"]):
        expect(elements.nth(number)).to_have_attribute("data-load", "1")
        image = elements.nth(number).locator("img")
        assert np.abs(pixels_of(image) - samples_of(PINNED / name)).max() <= 1
    for number, words in ((2, "needs the reference"), (3, "a number from 1"), (4, "404")):
        expect(elements.nth(number)).to_have_attribute("data-error", "1")
        expect(elements.nth(number)).to_contain_text(words)
        assert elements.nth(number).bounding_box()["height"] > 10
    elements.last.evaluate("x => x.src = 'p/small-photo.bin'")
    expect(elements.last).to_have_attribute("data-load", "1")
    elements.last.evaluate("x => x.removeAttribute('src')")
    expect(elements.last.locator("img")).to_be_hidden()


@pytest.mark.parametrize("part", ["/priors/", "/worker.js", "/decoder.wasm", "/film-0.bin"])
def test_the_element_names_what_a_server_failed_to_deliver(site, server, part):
    shutil.copytree(PINNED / "sequence", ".", dirs_exist_ok=True)
    element = site('<bayesinr-img reference="/film-0.bin"></bayesinr-img>')
    # With a status of 200, the server sends a page of its own in place of the file.
    causes = {503: "503", 404: "404", 200: "the server sent a web page in its place"}
    for count, (status, cause) in enumerate(causes.items(), 1):
        server.statuses[part] = status
        element.evaluate("element => element.src = 'film-1.bin'")
        expect(element).to_have_attribute("data-error", str(count))
        error = element.evaluate("element => element.error")
        assert part in error
        assert f"could not be fetched ({cause})" in error
    server.statuses.clear()
    element.evaluate("element => element.src = 'film-1.bin'")
    expect(element).to_have_attribute("data-load", "1")


def test_the_element_keeps_its_rough_picture_when_the_connection_is_cut(site, server):
    original = photo(160, 200)
    Path("slow.bin").write_bytes(quick(original, quality=70))
    server.cuts_slow_file = True
    element = site('<bayesinr-img src="slow.bin" alt="A portrait"></bayesinr-img>')
    image = element.get_by_role("img", name="A portrait")
    for number, gate in enumerate(server.gates, 1):
        expect(element).to_have_attribute("data-progress", str(number))
        rough_picture = pixels_of(image)
        gate.set()
    expect(element).to_have_attribute("data-error", "1")
    assert image.is_visible()
    assert (pixels_of(image) == rough_picture).all()
    assert "the connection was cut" in element.evaluate("element => element.error")
    assert element.get_attribute("data-load") is None
    element.evaluate("element => element.src = 'absent.bin'")
    expect(element).to_have_attribute("data-error", "2")
    assert not image.is_visible()


def test_every_element_reports_a_decoder_that_cannot_start(site):
    shutil.copy(PINNED / "small-photo.bin", "a.bin")
    Path("bayesinr/decoder.wasm").write_bytes(b"\0asm")
    # With more elements than workers, some worker is asked again after it has failed.
    elements = site('<bayesinr-img src="a.bin"></bayesinr-img>' * 5)
    for element in elements.all():
        expect(element).to_have_attribute("data-error", "1")
        expect(element).to_contain_text("did not start")
