"""The cases of the two readers that need no Python: the C decoder and the viewer."""

import base64
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from command_line import AVIFENC, FAST, bayesinr, compress
from inputs import Inputs
from playwright.sync_api import Page, sync_playwright
from timing import Case, process

DECODER = Path(__file__).parents[2] / "decoder"
# This sets `window.shown` to a promise that is kept when the viewer shows a picture.
WATCH_VIEWER = """() => { window.shown = new Promise(done => {
    const picture = document.getElementById("picture");
    const isShown = () => picture.complete && picture.naturalWidth;
    const frame = () => isShown() ? done() : requestAnimationFrame(frame);
    requestAnimationFrame(frame);
}); }"""
KEEP_FILE = "async text => { window.file = await (await fetch('data:;base64,' + text)).blob(); }"
# This has the browser decode the kept file by itself, and waits for a frame as the viewer does.
DECODE_KEPT_FILE = """async () => {
    await createImageBitmap(window.file);
    await new Promise(requestAnimationFrame);
}"""


class Files(NamedTuple):
    """One picture in our format and in its peer's."""

    ours: Path
    theirs: Path


def lossy_photo(inputs: Inputs) -> Files:
    """Write the photo at `fast` and as an AVIF."""
    files = Files(inputs.work / "reader.bin", inputs.work / "reader.avif")
    compress(inputs.png, files.ours, *FAST)()
    process(*AVIFENC, inputs.png, files.theirs)()
    return files


def lossless(source: Path, name: str, *options: object) -> Files:
    """Write a PNG or a JPEG without loss, by us and by JPEG XL, under a name in its folder."""
    files = Files(source.with_name(f"{name}.bin"), source.with_name(f"{name}.jxl"))
    compress(source, files.ours, "--lossless", *options)()
    jxl_option = "--lossless_jpeg=1" if source.suffix == ".jpg" else "--distance=0"
    process("cjxl", source, files.theirs, jxl_option)()
    return files


def c_decoder_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of `bayesinr-decode`, as whole processes."""
    process("make", "-sC", DECODER)()
    decode = partial(process, DECODER / "build/bayesinr-decode", "--force")
    png = inputs.work / "decoded.png"
    jpeg = inputs.work / "restored.jpg"
    photo = lossy_photo(inputs)
    avifdec = process("avifdec", "--jobs", "all", photo.theirs, png)
    yield Case("A photo to PNG", decode(photo.ours, png), "`avifdec`", avifdec)
    lossless_jobs = (
        ("A lossless photo, `fast`", lossless(inputs.png, "quick", *FAST), png),
        ("A lossless photo", lossless(inputs.png, "exact"), png),
        ("A lossless JPEG", lossless(inputs.jpeg, "coefficients"), jpeg),
    )
    for job, files, output in lossless_jobs:
        djxl = process("djxl", files.theirs, output)
        yield Case(job, decode(files.ours, output), "`djxl`", djxl)


def viewer_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of showing a file in an open viewer, beside Chromium's own decoders."""
    viewer = inputs.work / "viewer.html"
    bayesinr("viewer", "-o", viewer, "--force")()
    quick = lossless(inputs.png, "quick", *FAST)
    coefficients = lossless(inputs.jpeg, "coefficients")
    jobs = (
        ("A photo", lossy_photo(inputs), "AVIF"),
        ("A lossless photo, `fast`", Files(quick.ours, inputs.png), "PNG"),
        ("A lossless JPEG", Files(coefficients.ours, inputs.jpeg), "JPEG"),
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for job, files, peer in jobs:
            viewer_page = browser.new_page()
            reopen = partial(viewer_page.goto, viewer.as_uri())  # It then holds no picture.
            plain_page = browser.new_page()
            plain_page.evaluate(KEEP_FILE, base64.b64encode(files.theirs.read_bytes()).decode())
            ours = partial(show_in_viewer, viewer_page, files.ours)
            theirs = partial(plain_page.evaluate, DECODE_KEPT_FILE)
            yield Case(job, ours, peer, theirs, reopen)


def show_in_viewer(page: Page, file: Path) -> None:
    """Give a file to the viewer, and wait until it is on show."""
    page.evaluate(WATCH_VIEWER)
    page.locator("#files").set_input_files(file)
    page.evaluate("shown")
