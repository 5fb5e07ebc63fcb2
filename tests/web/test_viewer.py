"""The viewer shows the Python decoder's pixels in headless Chromium."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import downloaded, drop, pixels_of, saved, settled, slider
from conformance import FILES, JPEG_FILES, LEFT_OUT, samples_of
from helpers import PINNED, ROOT, deep, film, photo, quick, save
from PIL import PngImagePlugin
from playwright.sync_api import expect

import bayesinr

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")]

MARKUP = "<img src=x onerror=\"document.title='run'\">$script&amp;"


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
    expect(page.locator("#gallery button")).to_have_count(len(FILES) + len(JPEG_FILES))
    page.locator("#gallery button").first.click()
    paths = {path.relative_to(PINNED).as_posix(): path for path in FILES + JPEG_FILES}
    checked = 0
    while paths:
        settled(page)
        path = paths.pop(page.locator("#name").inner_text())
        expected = None if path in JPEG_FILES else samples_of(path)
        if expected is None:
            jpeg = downloaded(page, "Save the JPEG").path().read_bytes()
            assert jpeg == path.with_suffix(".jpg").read_bytes()
        elif path.stem in LEFT_OUT:
            expect(page.locator("#status")).to_contain_text("bayesinr decompress")
        elif expected.dtype.str in ("|u1", "<u2"):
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
    frames = film(3)
    names = ["folder/9.bin", "folder/10.bin", "folder/inner/11.bin"]
    files = [*bayesinr.compress_many([*frames], sequence=True, effort="fast")]
    for name, data in zip(names, files, strict=True):
        Path(name).write_bytes(data)
    page = viewer()
    drop(page, "folder")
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
    page = viewer()
    drop(page, "a.bin", "b.bin")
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
    page = viewer()
    page.set_viewport_size({"width": 320, "height": 600})
    page.locator("#files").set_input_files("stack.bin")
    usual = pixels_of(settled(page))
    assert (usual.min(), usual.max()) == (0, 255)
    assert page.evaluate("[document.body, detail].every(x => x.scrollWidth <= 320)")
    page.keyboard.press("PageDown")
    expect(page.get_by_label("Page", exact=True)).to_have_value("2")
    assert (saved(page) == stack[1, ..., 0]).all()
    slider(page, "Black").fill("0")
    settled(page)
    slider(page, "White").fill("500")
    samples = stack[1, ..., 0].astype(float)
    expected = ((samples - samples.min()) * 510 / np.ptp(samples)).clip(0, 255)
    assert np.abs(pixels_of(settled(page))[..., 0] - expected).max() <= 0.51
    assert np.abs(saved(page, "Save with this contrast") - expected).max() <= 0.51
    slider(page, "White").press("PageDown")
    box = page.get_by_label("Page", exact=True)
    expect(box).to_have_value("3")
    settled(page)
    box.fill("2")
    settled(page)
    box.fill("99")
    page.get_by_label("Band", exact=True).focus()
    expect(box).to_have_value("2")
    page.get_by_label("Band", exact=True).fill("2")
    band = pixels_of(settled(page))[..., 0]
    assert np.corrcoef(band.ravel(), stack[1, ..., 1].ravel())[0, 1] > 0.999


def test_what_is_missing_or_damaged_gets_a_plain_message(viewer):
    page = viewer()
    status = page.locator("#status")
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
        name = f"{len(data)}-{len(words)}.bin"
        Path(name).write_bytes(data)
        drop(page, name)
        expect(page.locator("#name")).to_have_text(name)
        assert settled(page).is_visible() == is_drawn and words in status.inner_text()


def test_the_automatic_contrast_passes_over_a_no_data_value(viewer):
    values = np.tile(np.arange(200, 1000, 10, "u2"), (40, 1))
    values[:10] = 65535
    Path("map.bin").write_bytes(quick(values, lossless=True))
    page = viewer()
    drop(page, "map.bin")
    expect(page.locator("#picture")).to_be_visible()
    assert np.abs(pixels_of(settled(page))[20, :, 0] - np.linspace(0, 255, 80)).max() <= 0.51


def test_an_album_draws_cut_files_and_hands_out_those_that_it_cannot_draw(cli, viewer):
    Path("folder").mkdir()
    data = quick(save("in.webp"), lossless=True)
    Path("folder/camera.bin").write_bytes(data)
    siren = Path(shutil.copy(PINNED / "small-siren.bin", "folder"))
    warned = cli("viewer", "--embed", "folder", "-o", "other.html").err
    assert "camera.bin" in warned and siren.name in warned
    siren.write_bytes((PINNED / "arrays/tiles.bin").read_bytes()[:-1])
    assert cli("viewer", "--embed", "folder").refused(siren.name, "cut or damaged")
    siren.unlink()
    page = viewer("--embed", "folder")
    assert downloaded(page, "Save the .bin").path().read_bytes() == data
    Path("cut.bin").write_bytes(quick(photo())[:200])
    drop(page, "cut.bin", "in.webp")
    expect(page.locator("#gallery img:visible")).to_have_count(1)
    expect(page.locator("#gallery button").last).to_contain_text("Cut or damaged")


def test_names_and_metadata_stay_text(viewer):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", f"</script>{MARKUP}")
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
    options = "--embed", "folder", "--reference", PINNED / "sequence"
    assert cli("viewer", *options).refused("small-user.bin", "prior")
    assert not Path("viewer.html").exists()
    page = viewer(*options, "--prior", PINNED / "user.safetensors")
    expect(page.locator("#gallery img:visible")).to_have_count(2)
    assert cli("viewer").refused("--force") and not Path("viewer.html").stat().st_mode & 0o77


ODD_NAMES = ["scans/10:30.bin", "scans/plain.bin", "scans/what?/next.bin"]


def write_oddly_named_files():
    for name in ODD_NAMES:
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(PINNED / "small-photo.bin", name)


def test_a_viewer_on_disk_says_how_to_get_the_names_that_a_dropped_folder_lacks(viewer):
    write_oddly_named_files()
    page = viewer()
    drop(page, "scans")
    notice = page.locator("#notice")
    expect(notice).to_contain_text("Added")
    if page.locator("#gallery .name").all_inner_texts() != ODD_NAMES:
        expect(notice).to_contain_text("Some files may be missing")
    expect(page.locator("#detail")).to_be_hidden()
    page.locator("#folder").set_input_files("scans")
    for name in ODD_NAMES:
        expect(page.locator("#gallery .name", has_text=name)).to_have_count(1)
    expect(notice).not_to_contain_text("missing")


def test_a_served_viewer_takes_every_name_in_a_dropped_folder(cli, page, server):
    write_oddly_named_files()
    assert cli("viewer").status == 0
    page.goto(f"{server.url}viewer.html")
    drop(page, "scans")
    expect(page.locator("#gallery .name")).to_have_text(ODD_NAMES)
    expect(page.locator("#notice")).to_have_text("Added 3 pictures.")


def test_a_bound_in_units_of_noise_is_among_the_facts(viewer):
    page = viewer("--embed", PINNED / "arrays/noise-bound.bin")
    expect(page.locator("#facts")).to_contain_text("within 1 × its noise's standard deviation")
