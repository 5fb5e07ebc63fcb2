"""The viewer and <bayesinr-img> in headless Chromium, against the Python decoder's pixels."""

import base64
import hashlib
import io
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from conformance import FILES, LEFT_OUT, samples_of
from helpers import PINNED, ROOT, deep, film, photo, psnr, quick, save
from PIL import Image, PngImagePlugin
from playwright.sync_api import expect, sync_playwright

import bayesinr

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=\"document.title='run'\">$script&amp;"
PIXELS = """async image => {
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"), {
        width: image.naturalWidth, height: image.naturalHeight });
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    context, faults = browser.new_context(), []
    (page := context.new_page()).on("pageerror", lambda error: faults.append(error))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def viewer(cli, page):
    """Writes a viewer, and opens it from disk with the network off."""

    def opened(*options):
        assert cli("viewer", *options).status == 0
        page.context.set_offline(True)
        page.on("request", lambda x: requests.append(x.url.partition(":")[0]))
        page.goto(Path("viewer.html").absolute().as_uri())
        return page

    requests = []
    yield opened
    assert {*requests} <= {"file", "blob", "data"} and requests.count("file") == 1


def pixels_of(image):
    data = base64.b64decode(image.evaluate(PIXELS).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)


def settled(page):
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    return page.locator("#picture")


def saved(page, button="Save as PNG"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return imagecodecs.png_decode(download.value.path().read_bytes())


def drop(page, *paths):
    """As a file manager does."""
    data = {"items": [], "files": [str(Path(x).absolute()) for x in paths], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})


def test_the_module_is_built_from_todays_sources():
    decoder = ROOT / "decoder"
    paths = [ROOT / "scripts/build-wasm", decoder / "bayesinr.h", decoder / "cli/png.h"]
    paths += [*sorted(decoder.glob("src/*.h")), *sorted(decoder.glob("src/*.c"))]
    paths += [decoder / "cli/png.c", decoder / "wasm.c"]
    digest = hashlib.sha256(b"".join(x.read_bytes() for x in paths)).hexdigest()
    module = (ROOT / "bayesinr/web/decoder.wasm").read_bytes()
    assert module.endswith(b"sources" + digest.encode()), "run scripts/build-wasm"


def test_the_conformance_files_are_saved_with_their_samples(viewer):
    page = viewer("--embed", PINNED)
    expect(page.locator("#gallery button")).to_have_count(len(FILES))
    page.locator("#gallery button").first.click()
    paths, checked = {x.relative_to(PINNED).as_posix(): x for x in FILES}, 0
    while paths:
        settled(page)
        path = paths.pop(page.locator("#name").inner_text())
        if path.stem in LEFT_OUT:
            expect(page.locator("#status")).to_contain_text("bayesinr decompress")
        elif (expected := samples_of(path)).dtype.str in ("|u1", "<u2"):
            back = saved(page)
            if back.shape == expected.shape:
                is_exact = "Lossy" not in page.locator("#facts").inner_text()
                assert np.abs(back.astype(int) - expected).max() <= 1 - is_exact, path.name
                checked += 1
        else:
            expect(page.locator("#picture")).to_be_visible()
        page.get_by_label("Next picture").click()
    assert checked > 50


def test_a_dropped_folder_becomes_a_gallery_that_works_by_keyboard(viewer):
    Path("folder/inner").mkdir(parents=True)
    Path("folder/notes.txt").write_text("other")
    frames, names = film(3), ["folder/9.bin", "folder/10.bin", "folder/inner/11.bin"]
    files = [*bayesinr.compress_many([*frames], sequence=True, effort="fast")]
    for name, data in zip(names, files, strict=True):
        Path(name).write_bytes(data)
    drop(page := viewer(), "folder")
    expect(page.locator("#gallery .name")).to_have_text(names)
    expect(page.locator("#notice")).to_contain_text("notes.txt")
    expect(page.locator("#gallery img:visible")).to_have_count(3)
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    expected = bayesinr.decompress_array(files[2], reference=files[:2])
    assert np.abs(pixels_of(settled(page)) - expected).max() <= 1
    for key, width in (("+", 256), ("+", 512), ("-", 256), ("1", 128)):
        page.keyboard.press(key)
        assert settled(page).bounding_box()["width"] == width
    page.keyboard.press("Escape")
    expect(page.locator("#gallery button").last).to_be_focused()


def test_a_file_that_is_dropped_again_opens_and_gets_no_second_tile(viewer):
    Path("a.bin").write_bytes(quick(photo()))
    Path("b.bin").write_bytes(quick(photo(32, 32)))
    drop(page := viewer(), "a.bin", "b.bin")
    expect(page.locator("#gallery img:visible")).to_have_count(2)
    drop(page, "a.bin")
    expect(page.locator("#picture")).to_be_visible()
    assert pixels_of(settled(page)).shape == photo().shape
    expect(page.locator("#gallery .name")).to_have_text(["a.bin", "b.bin"])
    Path("a.bin").write_bytes(quick(photo(20, 20)))
    drop(page, "a.bin")
    expect(page.locator("#gallery .name")).to_have_count(3)


def test_deep_pages_have_a_contrast_control_at_a_phones_width(viewer):
    stack = np.stack([deep(2, 300, 340) + 500 * n for n in range(3)])
    Path("stack.bin").write_bytes(quick(stack, axes="ZYXC", lossless=True))
    (page := viewer()).set_viewport_size({"width": 320, "height": 600})
    page.locator("#files").set_input_files("stack.bin")
    usual = pixels_of(settled(page))
    assert (usual.min(), usual.max()) == (0, 255)
    assert page.evaluate("[document.body, detail].every(x => x.scrollWidth <= 320)")
    page.keyboard.press("PageDown")
    expect(page.get_by_label("Page", exact=True)).to_have_value("2")
    assert (saved(page) == stack[1, ..., 0]).all()
    page.get_by_label("Black").fill("0")
    settled(page)
    page.get_by_label("White").fill("500")
    own = stack[1, ..., 0].astype(float)
    expected = ((own - own.min()) * 510 / np.ptp(own)).clip(0, 255)
    assert np.abs(pixels_of(settled(page))[..., 0] - expected).max() <= 0.51
    assert np.abs(saved(page, "Save with this contrast") - expected).max() <= 0.51
    page.get_by_label("White").press("PageDown")
    expect(box := page.get_by_label("Page", exact=True)).to_have_value("3")
    settled(page), box.fill("2"), settled(page), box.fill("99")
    page.get_by_label("Band").focus()
    expect(box).to_have_value("2")
    page.get_by_label("Band").fill("2")
    band = pixels_of(settled(page))[..., 0]
    assert np.corrcoef(band.ravel(), stack[1, ..., 1].ravel())[0, 1] > 0.999


def test_what_is_missing_or_damaged_gets_a_plain_message(viewer):
    page, status = (own := viewer()), own.locator("#status")
    for name, needed, word in (
        ("small-user.bin", "user.safetensors", "prior"),
        ("sequence/film-1.bin", "sequence/film-0.bin", "reference"),
    ):
        drop(page, PINNED / name)
        expect(status).to_contain_text(f"Drop that {word} on this page")
        drop(page, PINNED / needed)
        expect(page.locator("#picture")).to_be_visible()
        assert np.abs(pixels_of(settled(page)) - samples_of(PINNED / name)).max() <= 1
    for data, words, is_drawn in (
        (quick(photo())[:200], "cut or damaged", True),
        (quick(photo(), lossless=True)[:200], "checksum is wrong", False),
        (b"words", "Not a bayesinr file", False),
        (quick(photo()), "", True),
    ):
        Path(name := f"{len(data)}-{len(words)}.bin").write_bytes(data)
        drop(page, name)
        expect(page.locator("#name")).to_have_text(name)
        assert settled(page).is_visible() == is_drawn and words in status.inner_text()


def test_the_automatic_contrast_passes_over_a_no_data_value(viewer):
    (values := np.tile(np.arange(200, 1000, 10, "u2"), (40, 1)))[:10] = 65535
    Path("map.bin").write_bytes(quick(values, lossless=True))
    drop(page := viewer(), "map.bin")
    expect(page.locator("#picture")).to_be_visible()
    assert np.abs(pixels_of(settled(page))[20, :, 0] - np.linspace(0, 255, 80)).max() <= 0.51


def test_an_album_draws_cut_files_and_hands_out_those_that_it_cannot_draw(cli, viewer):
    Path("folder").mkdir()
    Path("folder/camera.bin").write_bytes(data := quick(save("in.jpg"), lossless=True))
    siren = Path(shutil.copy(PINNED / "small-siren.bin", "folder"))
    warned = cli("viewer", "--embed", "folder", "-o", "other.html").err
    assert "camera.bin" in warned and siren.name in warned
    siren.write_bytes((PINNED / "arrays/tiles.bin").read_bytes()[:-1])
    assert cli("viewer", "--embed", "folder").refused(siren.name, "cut or damaged")
    siren.unlink()
    page = viewer("--embed", "folder")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the .bin").click()
    assert download.value.path().read_bytes() == data
    Path("cut.bin").write_bytes(quick(photo())[:200])
    drop(page, "cut.bin", "in.jpg")
    expect(page.locator("#gallery img:visible")).to_have_count(1)
    expect(page.locator("#gallery button").last).to_contain_text("Cut or damaged")


def test_names_and_metadata_stay_text(viewer):
    (text := PngImagePlugin.PngInfo()).add_text("Title", f"</script>{MARKUP}")
    Path("folder").mkdir()
    Path("folder", f"{MARKUP}.bin").write_bytes(quick(save("in.png", pnginfo=text)))
    page = viewer("--embed", "folder")
    settled(page)
    expect(page.locator("#name")).to_have_text(f"{MARKUP}.bin")
    expect(page.locator("#facts dd").last).to_have_text(f"</script>{MARKUP}")
    assert page.title() == "bayesinr viewer" and page.locator("img").count() == 2


def test_a_page_gets_what_its_files_need_or_is_not_written(cli, viewer):
    Path("folder").mkdir()
    for name in ("small-user.bin", "sequence/film-2.bin"):
        shutil.copy(PINNED / name, "folder")
    Path("folder/film-2.bin").chmod(0o600)
    assert cli("viewer", "--embed", "folder").refused("film-2.bin", "reference")
    given = "--embed", "folder", "--reference", PINNED / "sequence"
    assert cli("viewer", *given).refused("small-user.bin", "prior")
    assert not Path("viewer.html").exists()
    page = viewer(*given, "--prior", PINNED / "user.safetensors")
    expect(page.locator("#gallery img:visible")).to_have_count(2)
    assert cli("viewer").refused("--force") and not Path("viewer.html").stat().st_mode & 0o77


class Site(SimpleHTTPRequestHandler):
    """It holds back the end of `slow.bin` until it is let go."""

    def copyfile(self, source, target):
        if self.path == "/slow.bin":
            for length, gate in zip((400, 1500), self.server.gates, strict=True):
                target.write(source.read(length))
                gate.wait(60)
        super().copyfile(source, target)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(cli, page, tmp_path):
    assert cli("viewer", "--site", "bayesinr").status == 0
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=tmp_path))
    server.gates = threading.Event(), threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def opened(body, doctype="<!doctype html>"):
        notes = "".join(
            f"document.addEventListener('{x}', ({{target: {{dataset: d}}}}) => "
            f"d.{x} = ++d.{x} || 1, true);"
            for x in ("progress", "load", "error")
        )
        script = '<script type="module" src="bayesinr/bayesinr-img.js"></script>'
        Path("index.html").write_text(f"{doctype}<script>{notes}</script>{body}{script}")
        page.goto(f"http://127.0.0.1:{server.server_port}/", wait_until="domcontentloaded")
        return page.locator("bayesinr-img"), server.gates

    yield opened
    for gate in server.gates:
        gate.set()
    server.shutdown()
    server.server_close()


def test_the_element_draws_a_photo_coarse_to_fine_as_it_arrives(site):
    Path("slow.bin").write_bytes(data := quick(original := photo(160, 200), quality=70))
    element, gates = site('<bayesinr-img src="slow.bin" alt="A portrait"></bayesinr-img>')
    image, steps = element.get_by_role("img", name="A portrait"), []
    for number, gate in enumerate(gates, 1):
        expect(element).to_have_attribute("data-progress", str(number))
        steps.append(psnr(original, pixels_of(image)))
        gate.set()
    expect(element).to_have_attribute("data-load", "1")
    assert 15 < steps[0] < steps[1] - 3 < psnr(original, pixels_of(image)) - 6
    assert np.abs(pixels_of(image) - bayesinr.decompress_array(data)).max() <= 1


@pytest.mark.parametrize("doctype", ["<!doctype html>", ""])
def test_the_element_is_sized_as_an_image_is(site, doctype):
    Path("a.bin").write_bytes(quick(photo(40, 60)))
    styles = {"": (60, 40), "width: 600px": (600, 400), "width: 90px; height: 20px": (90, 20)}
    tags = (f'<bayesinr-img src="a.bin" style="{x}"></bayesinr-img>' for x in styles)
    elements, _ = site("".join(tags), doctype)
    for number, size in enumerate(styles.values()):
        expect(element := elements.nth(number)).to_have_attribute("data-load", "1")
        for box in (element.bounding_box(), element.locator("img").bounding_box()):
            assert (box["width"], box["height"]) == size


def test_the_element_takes_priors_and_references_and_tells_of_errors(site):
    shutil.copytree(PINNED, "p")
    elements, _ = site(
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
