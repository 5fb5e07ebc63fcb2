"""The cases of the two readers that need no Python: the C decoder and the viewer."""

import base64
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from command_line import AVIFENC, FAST, bayesinr, compress
from inputs import Inputs
from playwright.sync_api import Page, sync_playwright
from timing import Case, process

DECODER = Path(__file__).parents[2] / "decoder"
KEEP_FILE = "text => { window.file = new Blob([Uint8Array.fromBase64(text)]); }"
# This gives the kept file to the viewer, and waits for a frame with the whole picture on show.
SHOW_KEPT_FILE = """async () => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([window.file], "picture.bin"));
    const chooser = document.getElementById("files");
    const stage = document.getElementById("stage");
    await new Promise(done => {
        const observer = new MutationObserver(() => stage.ariaBusy === "false" && done());
        observer.observe(stage, {attributeFilter: ["aria-busy"]});
        chooser.files = transfer.files;
        chooser.dispatchEvent(new Event("change"));
    });
    if (!document.getElementById("picture").naturalWidth) throw new Error("nothing is on show");
    await new Promise(requestAnimationFrame);
}"""
# This has the browser decode the kept file by itself, and waits for a frame as the viewer does.
DECODE_KEPT_FILE = """async () => {
    await createImageBitmap(window.file);
    await new Promise(requestAnimationFrame);
}"""
CHOOSING_SECONDS = 1.0  # A user takes at least this long to choose a file in a fresh viewer.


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
            plain_page = browser.new_page()
            keep_file(plain_page, files.theirs)
            reopen = partial(open_viewer, viewer_page, viewer, files.ours)
            ours = partial(viewer_page.evaluate, SHOW_KEPT_FILE)
            theirs = partial(plain_page.evaluate, DECODE_KEPT_FILE)
            yield Case(job, ours, peer, theirs, reopen)
            viewer_page.close()
            plain_page.close()


def keep_file(page: Page, file: Path) -> None:
    """Give a page a file's bytes as `window.file`."""
    page.evaluate(KEEP_FILE, base64.b64encode(file.read_bytes()).decode())


def open_viewer(page: Page, viewer: Path, file: Path) -> None:
    """Open the viewer afresh, so that it holds no picture, and wait as a user would."""
    page.goto(viewer.as_uri())
    keep_file(page, file)
    time.sleep(CHOOSING_SECONDS)
